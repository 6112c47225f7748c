"""Turns a kubeconfig's cluster and user into a request's headers and TLS context."""

import math
import os
import ssl
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import aiohttp
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

from plumb_common.kube.errors import CredentialsError
from plumb_common.kube.exec_plugin import run_plugin
from plumb_common.kube.kubeconfig import AuthProvider, Cluster, User
from plumb_common.times import MINUTE

# Tokens, certificates and CAs are renewed in their files, well before the old ones expire.
REREAD_INTERVAL = MINUTE


class Credentials(NamedTuple):
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    renew_at: float


async def load_credentials(cluster: Cluster, user: User) -> Credentials:
    headers = list(_impersonation(user))
    if not cluster.server.startswith("https:"):
        user = User()  # As in kubectl, no secret is sent in the clear.
    authority = _content(
        "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data
    )
    certificate = _content(
        "client-certificate", user.client_certificate, user.client_certificate_data
    )
    key = _content("client-key", user.client_key, user.client_key_data)
    authorization, renew_at = _written_authorization(user), time.time() + REREAD_INTERVAL
    if user.auth_provider and not authorization:
        authorization, renew_at = await _provided_authorization(user.auth_provider), math.inf
    elif user.exec and not (authorization or certificate):
        status = await run_plugin(user.exec, cluster, authority)
        authorization = status.token and f"Bearer {status.token.strip()}"
        certificate, key = status.client_certificate_data.encode(), status.client_key_data.encode()
        expiry = status.expiration_timestamp
        renew_at = expiry.timestamp() if expiry else math.inf
    if authorization:
        headers.append(("Authorization", authorization))
    for name, value in headers:
        if not value.isprintable():
            raise CredentialsError(f"the value for the header {name} has a control character")
    tls = _tls_context(authority, certificate, key, cluster.insecure_skip_tls_verify)
    return Credentials(tuple(headers), tls, renew_at)


def _impersonation(user: User) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", user.as_user
    elif user.as_uid or user.as_groups or user.as_user_extra:
        raise CredentialsError("as-uid, as-groups and as-user-extra need `as` to name a user")
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    yield from (("Impersonate-Group", group) for group in user.as_groups)
    for key, values in user.as_user_extra.items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)


def _content(field: str, path: str, data: str = "") -> bytes:
    try:
        return Path(path).read_bytes() if path and not data else b64decode(data)
    except OSError as error:
        raise CredentialsError(f"cannot read the {field} {path}: {error.strerror}") from error
    except ValueError as error:
        raise CredentialsError(f"{field}-data is not base64: {error}") from error


def _written_authorization(user: User) -> str:
    token = user.token
    if user.token_file:
        try:
            token = _token_in(user.token_file)
        except CredentialsError:
            if not token:  # As in kubectl, `token` stands in for a file that cannot be read.
                raise
    if token:
        return f"Bearer {token.strip()}"
    pair = f"{user.username}:{user.password}"
    return f"Basic {b64encode(pair.encode()).decode()}" if user.username else ""


def _token_in(path: str) -> str:
    if token := _content("tokenFile", path).decode(errors="replace").strip():
        return token
    raise CredentialsError(f"the tokenFile {path} is empty")


async def _provided_authorization(provider: AuthProvider) -> str:
    name = f"the auth-provider {provider.name}"
    if provider.name not in ("gcp", "oidc"):
        raise CredentialsError(f"{name} is not supported; use its exec plugin")
    settings = {"name": provider.name, "config": dict(provider.config)}
    document = {
        "clusters": [{"name": "it", "cluster": {"server": ""}}],
        "users": [{"name": "it", "user": {"auth-provider": settings}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    configuration = Configuration()
    try:
        await KubeConfigLoader(document, "it").load_and_set(configuration)
    except (ConfigException, KeyError, OSError, ValueError, aiohttp.ClientError) as error:
        raise CredentialsError(f"{name} failed: {error}") from error
    return str(configuration.api_key["BearerToken"])


# Connections are pooled by context: the same one keeps them, and a new certificate gets new ones.
@lru_cache(maxsize=4)
def _tls_context(
    authority: bytes, certificate: bytes, key: bytes, insecure: bool
) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    except ssl.SSLError as error:
        raise CredentialsError("the certificate-authority is not a PEM certificate") from error
    # Like kubectl, trust a CA that is not a root, and one without the key identifiers that
    # Python 3.13 asks for, which older EKS clusters lack.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        try:
            with (
                _as_file(certificate) as certificate_file,
                _as_file(key or certificate) as key_file,
            ):
                context.load_cert_chain(certificate_file, key_file, password="")
        except OSError as error:
            problem = "the client certificate and key are not an unencrypted PEM pair"
            raise CredentialsError(problem) from error
    return context


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """`ssl` loads a key only by path. A pipe keeps it off the disk, which may be read-only."""
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"):
        with os.fdopen(writer, "wb", buffering=0) as stream:
            os.set_blocking(writer, False)  # Too much for a pipe is cut short, and so refused.
            stream.write(content)
        yield f"/dev/fd/{reader}"
