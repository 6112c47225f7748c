"""The API server takes Plumb for the same user as kubectl, given the same kubeconfig."""

import asyncio
import contextlib
import json
import os
import pty
import re
import ssl
import subprocess
import sysconfig
import time
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from pathlib import Path
from subprocess import PIPE
from urllib.parse import urlsplit

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from kubernetes_asyncio.config import incluster_config

from plumb_common.kube import access, credentials
from plumb_common.kube.access import Access
from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError, CredentialsError
from plumb_common.times import format_time
from plumb_sandbox import UPDATER, Sandbox, eventually

REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
EXEC_V1 = "client.authentication.k8s.io/v1"
ROBOT = "system:serviceaccount:default:robot"
# Answers with the file `status` beside it, and adds what it was asked to the file `asked`.
PLUGIN = f"""#!/bin/sh
cd "$(dirname "$0")"
echo $KUBERNETES_EXEC_INFO >> asked
echo '{{"apiVersion": "{EXEC_V1}", "kind": "ExecCredential", "status":'; cat status; echo '}}'
"""


@pytest.fixture(scope="module")
def client_ca(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client-ca")
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=ca")

    def signed(subject, public_key, *, ca):
        now = datetime.now(UTC)
        period = now - timedelta(hours=1), now + timedelta(days=1)
        builder = x509.CertificateBuilder(name, subject, public_key, 1 + ca, *period)
        builder = builder.add_extension(x509.BasicConstraints(ca, None), critical=True)
        return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()

    def issue(user):
        own = rsa.generate_private_key(65537, 2048)  # As kubeadm's are.
        pem = own.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        subject = x509.Name.from_rfc4514_string(f"CN={user}")
        return signed(subject, own.public_key(), ca=False), pem.decode()

    (folder / "ca.crt").write_text(signed(name, key.public_key(), ca=True))
    return folder / "ca.crt", issue


@pytest.fixture(scope="module")
async def plane(client_ca):
    async with Sandbox(nodes=(), api_server_flags=[f"--client-ca-file={client_ca[0]}"]) as own:
        yield own


class Home:
    """A folder of kubeconfigs, which is not the working directory."""

    def __init__(self, sandbox, folder, issue, robot):
        self.sandbox, self.folder, self.issue = sandbox, folder, issue
        self.admin, self.robot = sandbox.control_plane.token, robot
        self.cluster = yaml.safe_load(sandbox.kubeconfig.read_text())["clusters"][0]["cluster"]

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def config(self, user, **cluster):
        cluster = self.cluster | {key.replace("_", "-"): value for key, value in cluster.items()}
        return {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": user}],
        }

    def kubeconfig(self, user, **cluster):
        return str(self.write("config", yaml.safe_dump(self.config(user, **cluster))))

    def plugin(self, status, **fields):
        self.write("bin/login", PLUGIN).chmod(0o700)
        self.write("bin/status", status)
        plugin = {"apiVersion": EXEC_V1, "command": "bin/login", "interactiveMode": "IfAvailable"}
        return {"exec": plugin | {"args": None, "env": None} | fields}

    def asked(self):
        return list(map(json.loads, (self.folder / "bin/asked").read_text().splitlines()))

    def certificate_files(self, user):
        for name, pem in zip(("tls.crt", "tls.key"), self.issue(user), strict=True):
            self.write(name, pem)
        return {"client-certificate": "tls.crt", "client-key": "tls.key"}

    async def agreed_user(self, kubeconfig):
        env = {"KUBECONFIG": kubeconfig}
        whoami = await self.sandbox.run("kubectl", "auth", "whoami", "-o=json", env=env)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("KUBECONFIG", kubeconfig)
            async with Client.connect() as client:
                user = await user_of(client)
        assert user == json.loads(whoami.stdout)["status"]["userInfo"]
        return user


@pytest.fixture
async def home(plane, tmp_path, client_ca):
    return Home(
        plane, tmp_path, client_ca[1], await plane.service_account_token("default", "robot")
    )


async def user_of(client):
    return json.loads(await client.request("POST", REVIEWS, {}))["status"]["userInfo"]


def encoded(text):
    return b64encode(text.encode()).decode()


def certificate_status(home, user):
    return dict(zip(("clientCertificateData", "clientKeyData"), home.issue(user), strict=True))


async def test_each_way_to_log_in_and_which_wins(home):
    home.write("token", f"{home.robot}\r\n")
    certificate, key = map(encoded, home.issue("dana"))
    admin = {"token": home.admin}
    for user, name in [
        ({"tokenFile": "token"}, ROBOT),
        ({"tokenFile": "token"} | admin, ROBOT),
        ({"tokenFile": "missing"} | admin, "admin"),
        (home.certificate_files("carol"), "carol"),
        ({"client-certificate-data": certificate, "client-key-data": key}, "dana"),
        (home.plugin(admin), "admin"),
        (home.plugin(admin) | {"token": home.robot}, ROBOT),
        (home.plugin(admin) | home.certificate_files("carol"), "carol"),
    ]:
        assert (await home.agreed_user(home.kubeconfig(user)))["username"] == name
    plugin = home.plugin(certificate_status(home, "erin"))
    assert (await home.agreed_user(home.kubeconfig(plugin)))["username"] == "erin"


async def test_the_oidc_auth_provider_gives_its_id_token(home):
    config = {"id-token": home.robot, "client-id": "a", "idp-issuer-url": home.cluster["server"]}
    kubeconfig = home.kubeconfig({"auth-provider": {"name": "oidc", "config": config}})
    assert (await home.agreed_user(kubeconfig))["username"] == ROBOT


async def test_impersonation_gives_the_other_users_rights(home):
    extra = {"example.org/scope 100%": ["read", "list"]}
    other = {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    kubeconfig = home.kubeconfig({"token": home.admin} | other)
    groups = ["a", "b", "system:authenticated"]
    expected = {"username": "zoë", "uid": "7", "groups": groups, "extra": extra}
    assert await home.agreed_user(kubeconfig) == expected
    async with Client.connect(kubeconfig) as client:
        with pytest.raises(ApiError, match='User "zoë" cannot watch'):
            await anext(client.stream_lines("/api/v1/pods", {"watch": "true"}, 10))


async def test_files_merge_and_each_has_its_own_folder(home):
    whole = home.config({"tokenFile": "token"})
    home.write("users/token", home.robot)
    loser = home.config({"token": home.admin}, server="https://127.0.0.1:1")
    files = [
        home.write("empty", ""),
        home.folder / "missing",
        home.write("comment", "# nothing yet\nclusters: null\n"),
        home.write("users/config", json.dumps({"users": whole.pop("users")}, indent="\t")),
        home.write("config", f"\ufeff{yaml.safe_dump(whole)}---\n".replace("\n", "\r\n")),
        home.write("loser", loser | {"current-context": "other"}),
    ]
    assert (await home.agreed_user(os.pathsep.join(map(str, files))))["username"] == ROBOT


async def test_a_plugin_is_told_what_kubectl_tells_it(home):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    user = home.plugin({"token": home.admin}, provideClusterInfo=True)
    await home.agreed_user(
        home.kubeconfig(user, extensions=[extension], tls_server_name="localhost")
    )
    *_, by_kubectl, by_plumb = home.asked()
    assert by_plumb["spec"]["cluster"]["config"] == {"audience": "a"}
    assert by_plumb["spec"]["cluster"] == by_kubectl["spec"]["cluster"]


def test_a_plugins_prompt_is_shown_while_it_waits_for_the_answer(home):
    script = 'echo Password: >&2; read -r word; [ "$word" = sesame ] && exec "$0"'
    arguments = ["-c", script, str(home.folder / "bin/login")]
    user = home.plugin(
        {"token": home.admin}, command="sh", args=arguments, interactiveMode="Always"
    )
    command = [Path(sysconfig.get_path("scripts"), "plumb"), "capacity", "-o=json"]
    command += ["--kubeconfig", home.kubeconfig(user)]
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(command, stdin=terminal, stdout=PIPE, stderr=PIPE) as plumb:
        prompt = plumb.stderr.readline()
        os.write(keyboard, b"sesame\n")
        output, _ = plumb.communicate()
    for end in (keyboard, terminal):
        os.close(end)
    assert (prompt, json.loads(output)["nodes"]) == (b"Password:\n", 0)


async def test_a_plugin_runs_again_when_its_answer_has_expired_and_not_before(home, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_INTERVAL", 0)
    expired = certificate_status(home, "old") | {
        "expirationTimestamp": format_time(time.time() - 1)
    }
    async with Client.connect(home.kubeconfig(home.plugin(expired))) as client:
        assert (await user_of(client))["username"] == "old"
        before = len(home.asked())
        home.plugin(certificate_status(home, "new"))
        users = await asyncio.gather(*(user_of(client) for _ in range(5)))
    assert ({user["username"] for user in users}, len(home.asked())) == ({"new"}, before + 1)


async def test_a_renewed_certificate_replaces_the_one_on_open_connections(home, monkeypatch):
    monkeypatch.setattr(access, "_RETRY_INTERVAL", 0)
    monkeypatch.setattr(credentials, "REREAD_INTERVAL", 0)
    async with Client.connect(home.kubeconfig(home.certificate_files("old"))) as client:
        assert (await user_of(client))["username"] == "old"
        home.write("tls.crt", home.issue("half-written")[0])
        assert (await user_of(client))["username"] == "old"
        home.certificate_files("new")
        assert (await user_of(client))["username"] == "new"


async def test_another_clusters_token_is_never_sent_to_this_one(home, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_INTERVAL", 0)
    async with Client.connect(home.kubeconfig({"token": home.robot})) as client:
        home.kubeconfig({"token": home.admin}, server="https://127.0.0.1:1")
        assert (await user_of(client))["username"] == ROBOT


async def test_the_server_is_verified_as_the_cluster_says(home):
    user, no_ca = {"token": home.admin}, {"certificate_authority_data": None}
    home.write("ca.crt", "# é\n" + home.sandbox.credentials.certificate.read_text())
    await home.agreed_user(home.kubeconfig(user, certificate_authority="ca.crt", **no_ca))
    await home.agreed_user(home.kubeconfig(user, insecure_skip_tls_verify=True, **no_ca))
    for cluster in (no_ca, {"tls_server_name": "other.invalid"}):
        async with Client.connect(home.kubeconfig(user, **cluster)) as client:
            with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
                await user_of(client)


async def test_a_ca_without_key_identifiers_is_trusted(home, client_ca, monkeypatch):
    """Older EKS clusters have such a CA, and Python 3.13's default context refuses it."""
    default_context = ssl.create_default_context

    def strict_context(**options):
        context = default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    home.certificate_files("localhost")
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(home.folder / "tls.crt", home.folder / "tls.key")

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", ssl=serving) as server:
        kubeconfig = home.kubeconfig(
            {},
            server=f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}",
            tls_server_name="localhost",
            certificate_authority_data=encoded(client_ca[0].read_text()),
        )
        async with Client.connect(kubeconfig) as client:
            assert await client.get("/") == b"ok"


async def test_a_pod_uses_its_service_account_and_follows_its_token(home, monkeypatch):
    files = {
        "SERVICE_TOKEN_FILENAME": home.write("token", home.robot),
        "SERVICE_CERT_FILENAME": home.sandbox.credentials.certificate,
    }
    for module in (access, incluster_config):
        for name, path in files.items():
            monkeypatch.setattr(module, name, str(path))
    monkeypatch.setattr(credentials, "REREAD_INTERVAL", 0)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(home.cluster["server"]).port))
    async with Client.connect() as client:
        assert (await user_of(client))["username"] == ROBOT
        home.write("token", home.admin)
        assert (await user_of(client))["username"] == "admin"


async def test_a_service_has_only_the_rights_of_the_user_it_impersonates(home):
    kubeconfig = home.kubeconfig(home.plugin({"token": home.admin}) | {"as": "nobody"})
    service = await home.sandbox.launch(UPDATER, kubeconfig=kubeconfig, wait=False)
    [refusal, *_] = await eventually(lambda: service.logs(msg="Cannot watch"))
    await service.kill()
    assert 'User "nobody" cannot list' in refusal["error"]


async def test_a_kubeconfig_may_come_through_a_pipe(home):
    text = json.dumps(home.config({"token": home.admin}))
    done = await home.sandbox.run(
        "plumb", "capacity", "-o=json", "--kubeconfig=/dev/stdin", stdin=text
    )
    assert json.loads(done.stdout)["nodes"] == 0


async def test_a_proxy_url_is_used_with_its_password(home):
    logins = []

    async def relay(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def tunnel(reader, writer):
        logins.append(encoded("me:p@ss").encode() in await reader.readuntil(b"\r\n\r\n"))
        if not logins[-1]:
            writer.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        port = urlsplit(home.cluster["server"]).port
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(relay(reader, requests), relay(answers, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1") as proxy:
        address, user = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}", {"token": home.admin}
        await home.agreed_user(home.kubeconfig(user, proxy_url=f"http://me:p%40ss@{address}"))
        assert len(logins) >= 2
        async with Client.connect(
            home.kubeconfig(user, proxy_url=f"http://me:no@{address}")
        ) as client:
            with pytest.raises(ApiError, match=r"^the proxy answered 407 Who$"):
                await user_of(client)


@pytest.mark.parametrize(
    ("user", "cluster", "words"),
    [
        ({"as-groups": ["a"]}, {}, "need `as`"),
        ({"as": "a\nb"}, {}, "Impersonate-User has a control character"),
        ({"as-groups": "a"}, {}, "users[0].user.as-groups"),
        ({"tokenFile": "nowhere"}, {}, "cannot read the tokenFile"),
        ({"client-certificate-data": "anVuaw=="}, {}, "not an unencrypted PEM pair"),
        ({"client-certificate-data": "a"}, {}, "client-certificate-data is not base64"),
        ({"auth-provider": {"name": "azure"}}, {}, "auth-provider azure is not supported"),
        (
            {"exec": {"apiVersion": EXEC_V1, "command": "./no", "installHint": "Get\nit"}},
            {},
            "Get it",
        ),
        ({"exec": {"apiVersion": EXEC_V1, "command": "true"}}, {}, "printed no ExecCredential"),
        ({}, {"certificate_authority_data": "anVuaw=="}, "authority is not a PEM certificate"),
        ({}, {"proxy_url": "socks5://127.0.0.1:1"}, "proxy-url names a socks5 proxy"),
        ({}, {"server": "127.0.0.1:1"}, "is not like https://HOST:PORT"),
    ],
)
async def test_what_cannot_work_is_refused_by_name(home, user, cluster, words):
    with pytest.raises(CredentialsError, match=re.escape(words)):
        await Access.load(home.kubeconfig(user, **cluster), "")


@pytest.mark.parametrize("kind", ["context", "cluster", "user"])
async def test_a_misspelt_name_is_refused(home, kind):
    config = home.config({"token": home.admin})
    config[f"{kind}s"][0]["name"] = "It"
    with pytest.raises(CredentialsError, match=f"has no {kind} '?it"):
        await Access.load(str(home.write("config", config)), "")
