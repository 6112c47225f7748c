"""TLS contexts, and a rehearsal of the API server's handshake."""

import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum

from plumb_admission.tls.certificates import Identity, split_bundle

# The suites that Go offers for TLS 1.2, from their IANA names to OpenSSL's.
_CIPHERS = {
    f"TLS_ECDHE_{signature}_WITH_{iana}": f"ECDHE-{signature}-{openssl}"
    for signature in ("ECDSA", "RSA")
    for iana, openssl in {
        "AES_128_GCM_SHA256": "AES128-GCM-SHA256",
        "AES_256_GCM_SHA384": "AES256-GCM-SHA384",
        "CHACHA20_POLY1305_SHA256": "CHACHA20-POLY1305",
        "AES_128_CBC_SHA": "AES128-SHA",
        "AES_256_CBC_SHA": "AES256-SHA",
    }.items()
}
_ALWAYS_ON = ("TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256")
_HANDSHAKE_ROUNDS = 4
_SUCCESS_LASTS = 60.0


class TlsVersion(StrEnum):
    TLS_1_2 = "tls1_2"
    TLS_1_3 = "tls1_3"


def cipher_list(text: str) -> str:
    """Translate IANA names into an OpenSSL cipher list. TLS 1.3's suites cannot be chosen."""
    names = [name for name in re.findall(r"[^,:\s]+", text.upper()) if name not in _ALWAYS_ON]
    for name in names:
        if name not in _CIPHERS:
            raise ValueError(f"{name!r} is not one of {', '.join(_CIPHERS)}")
    return ":".join(_CIPHERS[name] for name in names)


@dataclass(frozen=True)
class TlsOptions:
    min_version: TlsVersion = TlsVersion.TLS_1_2
    ciphers: str = ""

    def context(self, identity: Identity | None = None) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        newest_only = self.min_version is TlsVersion.TLS_1_3
        context.minimum_version = ssl.TLSVersion.TLSv1_3 if newest_only else ssl.TLSVersion.TLSv1_2
        if self.ciphers:
            context.set_ciphers(self.ciphers)
        if identity:
            with _as_path(identity.certificate) as certificate, _as_path(identity.key) as key:
                context.load_cert_chain(certificate, key)
        return context


@contextmanager
def _as_path(content: bytes) -> Iterator[str]:
    """`ssl` loads keys only from paths. A pipe keeps them off the disk, which is read-only."""
    reading, writing = os.pipe()
    try:
        os.set_blocking(writing, False)
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(content)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)


class Rehearsals:
    """Remembers a success for a while, since a handshake holds up reviews for milliseconds."""

    def __init__(self) -> None:
        self._good_until: dict[tuple[ssl.SSLContext, bytes, str], float] = {}

    def problem(self, server: ssl.SSLContext, ca_bundle: bytes, host: str) -> str:
        now, key = time.time(), (server, ca_bundle, host)
        self._good_until = {known: end for known, end in self._good_until.items() if now < end}
        if key in self._good_until:
            return ""
        if not (problem := handshake_problem(server, ca_bundle, host)):
            expiries = (expiry for expiry in split_bundle(ca_bundle).values() if expiry > now)
            self._good_until[key] = min([now + _SUCCESS_LASTS, *expiries])
        return problem


def handshake_problem(server: ssl.SSLContext, ca_bundle: bytes, host: str) -> str:
    """Return why a client that trusts the bundle would refuse the server as `host`, or ""."""
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Like Go: any certificate in the bundle is an anchor, and common names do not count.
    client.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    client.hostname_checks_common_name = False
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    anchors = b"".join(split_bundle(ca_bundle))
    if ca_bundle and not anchors:
        return "the bundle is not PEM"
    try:
        if anchors:
            client.load_verify_locations(cadata=anchors.decode())
        else:
            client.load_default_certs()
        caller = client.wrap_bio(down, up, server_hostname=host)
        callee = server.wrap_bio(up, down, server_side=True)
        for _ in range(_HANDSHAKE_ROUNDS):
            with suppress(ssl.SSLWantReadError):
                caller.do_handshake()
                return ""
            with suppress(ssl.SSLWantReadError):
                callee.do_handshake()
    except ssl.SSLCertVerificationError as error:
        return error.verify_message
    except (ssl.SSLError, ValueError) as error:
        return str(error)
    return "the handshake does not finish"
