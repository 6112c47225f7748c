"""Certificates change while pods are created, and none of those may go unsized."""

import asyncio
import contextlib
import itertools
import ssl
import time
from base64 import b64decode

import pytest

from plumb_admission.tls.certificates import Identity, issue, split_bundle
from plumb_common.times import DAY
from plumb_sandbox import ADMISSION, ApiError, eventually
from tests.support import webhook

EXPIRY = "plumb_admission_certificate_expiry_timestamp_seconds"
ERRORS = "plumb_admission_errors_total"
FILES = {"tls.crt": "--tls-cert-file", "tls.key": "--tls-private-key", "ca.crt": "--client-ca-file"}
QUICK_LEASE = "--status-lease-update-interval=200ms"
WITHHOLDING = "Withholding the status Lease"


@pytest.fixture(autouse=True)
async def _start_unregistered(api):
    for leftover in (webhook.CONFIGURATION, webhook.SECRET, webhook.LEASE):
        await api.delete(*leftover)


def make(days):
    return issue(["127.0.0.1"], time.time(), days * DAY)


class Mount:
    """A folder laid out, and updated, as the kubelet does a Secret volume."""

    def __init__(self, folder, identity):
        self.folder = folder
        self.flags = [f"{flag}={folder / name}" for name, flag in FILES.items()]
        self._versions = itertools.count()
        self.swap(identity)
        for name in FILES:
            (folder / name).symlink_to(f"..data/{name}")

    def swap(self, identity):
        version = self.folder / f"..{next(self._versions)}"
        version.mkdir()
        parts = (identity.certificate, identity.key, identity.ca_bundle)
        for name, content in zip(FILES, parts, strict=True):
            (version / name).write_bytes(content)
        (self.folder / "..data_tmp").symlink_to(version.name)
        (self.folder / "..data_tmp").rename(self.folder / "..data")


@contextlib.asynccontextmanager
async def no_pod_missed(api, manifest):
    await webhook.until_sized(api, manifest)
    outcomes, done = [], asyncio.Event()

    async def create():
        while not done.is_set():
            outcomes.append(await webhook.is_sized(api, manifest))
            await asyncio.sleep(0.02)

    creating = asyncio.create_task(create())
    try:
        yield
        goal = len(outcomes) + 10
        await eventually(lambda: len(outcomes) >= goal or creating.done())
    finally:
        done.set()
        await creating
    assert outcomes.count(False) == 0


@contextlib.asynccontextmanager
async def balancer(port, backends):
    """Stands in for the Service: each new connection goes to the next replica."""
    turns = itertools.cycle(backends)

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def forward(caller_reader, caller):
        reader, writer = await asyncio.open_connection("127.0.0.1", next(turns).webhook_port)
        await asyncio.gather(copy(caller_reader, writer), copy(reader, caller))

    with contextlib.closing(await asyncio.start_server(forward, "127.0.0.1", port)):
        yield


async def accepted_by(service, context):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", service.webhook_port, ssl=context)
    except (ssl.SSLError, ConnectionError):
        return False
    writer.close()
    return True


async def serves(service, identity):
    trusting = ssl.create_default_context(cadata=identity.ca_bundle.decode())
    return await accepted_by(service, trusting)


async def test_N50_two_replicas_rotate_their_own_certificate_with_no_gap(
    sandbox, api, namespace, launch
):
    manifest, port = await webhook.sizable_pod(api, namespace), sandbox.host.free_port()
    flags = (f"--webhook-port={port}", "--tls-certificate-lifetime=36s")
    replicas = await asyncio.gather(launch(ADMISSION, *flags), launch(ADMISSION, *flags))
    first, handshakes = await replicas[0].metric(EXPIRY), []

    async def all_rotated():
        # Each replica must be able to take a new connection at every moment.
        for replica in replicas:
            handshakes.append(await accepted_by(replica, await webhook.trusting_context(api)))
        return all([await replica.metric(EXPIRY) > first for replica in replicas])

    async with balancer(port, replicas), no_pod_missed(api, manifest):
        await eventually(all_rotated)
    assert all(handshakes)

    data = {key: b64decode(v) for key, v in (await api.get(*webhook.SECRET))["data"].items()}
    assert set(data) == {"caCert.pem", "serverCert.pem", "serverKey.pem"}
    assert len(split_bundle(data["caCert.pem"])) == 2
    for replica in replicas:
        assert await replica.metric(ERRORS) == 0


async def test_A25_N50_mounted_files_are_reloaded_with_no_gap(api, namespace, launch, tmp_path):
    first, second = make(1), make(2)
    mount, manifest = Mount(tmp_path, first), await webhook.sizable_pod(api, namespace)
    service = await launch(ADMISSION, *mount.flags)
    async with no_pod_missed(api, manifest):
        (tmp_path / "whole").write_bytes(second.certificate)  # Half a file is another complaint.
        (tmp_path / "whole").replace((tmp_path / "tls.crt").resolve())
        await eventually(lambda: service.metric(ERRORS, cause="certificate"))
        assert await serves(service, first)
        mount.swap(second)
        await eventually(lambda: serves(service, second))

    [complaint] = service.logs(msg="Cannot load the certificate")
    assert complaint["error"] == "the key does not belong to the certificate"
    assert service.logs(msg="New certificate found, reloading")
    assert service.logs(msg="New client CA found, reloading and patching webhook")
    assert service.logs(msg="Successfully patched webhook with new client CA")
    assert await api.find(*webhook.SECRET) is None
    with pytest.raises(ApiError, match="denied the request"):
        await webhook.create_vpa_with_nested_bound(api, namespace)


async def test_N50_the_lease_stops_while_someone_elses_ca_bundle_is_wrong(api, launch, tmp_path):
    first, second = make(1), make(2)
    mount = Mount(tmp_path, first)
    service = await launch(
        ADMISSION, *mount.flags, QUICK_LEASE, "--register-webhook=false", "--min-tls-version=tls1_3"
    )

    async def withheld(words):
        def said():
            return any(words in line["why"] for line in service.logs(msg=WITHHOLDING))

        await eventually(said)

    async def inject(identity):
        return await api.apply(webhook.configuration(service.webhook_port, identity.ca_bundle))

    await withheld("vpa-webhook-config is missing")
    assert await api.find(*webhook.LEASE) is None
    await inject(first)
    await webhook.renewals(api)

    injected = await inject(second)
    await withheld("does not accept the certificate")
    renewed = (await api.get(*webhook.LEASE))["spec"]["renewTime"]
    assert renewed < service.logs(msg=WITHHOLDING)[-1]["time"]
    mount.swap(Identity(second.certificate, second.key, b""))
    await webhook.renewals(api)
    assert await serves(service, second)
    assert await api.get(*webhook.CONFIGURATION) == injected

    outdated = await webhook.trusting_context(api)
    outdated.maximum_version = ssl.TLSVersion.TLSv1_2
    assert not await accepted_by(service, outdated)
