"""The two places that a certificate comes from."""

import time
from pathlib import Path
from typing import Protocol

import msgspec
import structlog

from plumb_admission.flags import DEFAULT_CERT_FILE, AdmissionFlags
from plumb_admission.tls.certificates import Identity, renewed
from plumb_common.kube.client import Client
from plumb_common.objects.meta import ObjectMeta, Resource, Wire
from plumb_common.runtime.common_flags import own_namespace

log = structlog.get_logger()

_SECRETS = Resource("v1", "secrets", "Secret")
# A stored format, in the order of Identity's fields. The names are upstream's.
_SECRET_KEYS = ("serverCert.pem", "serverKey.pem", "caCert.pem")


class Source(Protocol):
    poll_interval: float
    # Whether Plumb alone knows the CA, so that nobody else can put it in a caBundle.
    self_made: bool

    async def read(self) -> Identity:
        """Return what should be served now. May raise OSError, ValueError or ApiError."""


class MountedFiles:
    """Compares contents, so it sees writes in place and swapped symlinks alike."""

    poll_interval = 2.0
    self_made = False

    def __init__(self, flags: AdmissionFlags) -> None:
        self._flags = flags
        self._last: Identity | None = None

    async def read(self) -> Identity:
        flags = self._flags
        if self._last is None or flags.reload_cert:
            ca = Path(flags.client_ca_file)
            found = Identity(
                Path(flags.tls_cert_file).read_bytes(),
                Path(flags.tls_private_key).read_bytes(),
                ca.read_bytes() if ca.is_file() else b"",
            )
            if found != self._last:
                found.validate()
            self._last = found
        return self._last


class _Secret(Wire):
    metadata: ObjectMeta
    data: dict[str, bytes] | None = None


class SharedSecret:
    """Any replica may renew the certificate; the Secret's version lets only one succeed."""

    self_made = True

    def __init__(self, client: Client, flags: AdmissionFlags) -> None:
        self.poll_interval = min(30.0, flags.tls_certificate_lifetime / 20)
        self._client = client
        self._flags = flags
        self._path = _SECRETS.path(own_namespace(), flags.tls_secret_name)

    async def read(self) -> Identity:
        flags = self._flags
        body = await self._client.get_if_exists(self._path, retries=0, urgent=True, timeout=10)
        body = body or await self._client.apply(_SECRETS, own_namespace(), flags.tls_secret_name)
        secret = msgspec.json.decode(body, type=_Secret)
        stored = Identity(*((secret.data or {}).get(key, b"") for key in _SECRET_KEYS))
        wanted = renewed(stored, flags.host_names, time.time(), flags.tls_certificate_lifetime)
        if wanted != stored:
            parts = (wanted.certificate, wanted.key, wanted.ca_bundle)
            patch = {
                "metadata": {"resourceVersion": secret.metadata.resource_version},
                "data": dict(zip(_SECRET_KEYS, parts, strict=True)),
            }
            await self._client.merge_patch(self._path, patch, urgent=True)
            log.info("Issued a certificate", secret=flags.tls_secret_name)
        return wanted


def choose_source(client: Client, flags: AdmissionFlags) -> Source:
    """Files that were asked for by name are waited for, never replaced by a made certificate."""
    asked_for = flags.tls_cert_file != DEFAULT_CERT_FILE or not flags.tls_secret_name
    if asked_for or Path(flags.tls_cert_file).exists():
        return MountedFiles(flags)
    return SharedSecret(client, flags)
