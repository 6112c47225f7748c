"""Makes and reads certificates. All of them travel as PEM."""

import ipaddress
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from plumb_common.times import HOUR

_CLOCK_SKEW = HOUR
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True, repr=False)
class Identity:
    """A certificate, its key, and the CAs that an API server should trust."""

    certificate: bytes
    key: bytes
    ca_bundle: bytes

    def validate(self) -> None:
        """Raise ValueError unless all three parts are whole and the key fits."""
        try:
            key = serialization.load_pem_private_key(self.key, password=None)
        except (ValueError, TypeError) as error:
            raise ValueError("the key is not an unencrypted private key in PEM") from error
        if self._leaf.public_key() != key.public_key():
            raise ValueError("the key does not belong to the certificate")
        if self.ca_bundle and not split_bundle(self.ca_bundle):
            raise ValueError("the CA is not a certificate in PEM")

    @property
    def _leaf(self) -> x509.Certificate:
        try:
            return x509.load_pem_x509_certificates(self.certificate)[0]
        except ValueError as error:
            raise ValueError("the certificate is not in PEM") from error

    @property
    def expires(self) -> float:
        return self._leaf.not_valid_after_utc.timestamp()

    @property
    def names(self) -> set[str]:
        return {
            str(name.value)
            for extension in self._leaf.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
            if isinstance(name, x509.DNSName | x509.IPAddress)
        }


@lru_cache(maxsize=8)
def split_bundle(bundle: bytes) -> Mapping[bytes, float]:
    """Return each certificate of a bundle with its expiry; none if the bundle is unreadable."""
    try:
        certificates = x509.load_pem_x509_certificates(bundle)
    except ValueError:
        return {}
    return {_pem(found): found.not_valid_after_utc.timestamp() for found in certificates}


def issue(names: Iterable[str], now: float, lifetime: float) -> Identity:
    """Make a certificate under a CA of its own, whose key is then forgotten."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name = _common_name(f"plumb-webhook-ca-{x509.random_serial_number():x}")

    def draft(subject: x509.Name, owner: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(ca_name)
            .public_key(owner.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(datetime.fromtimestamp(now - _CLOCK_SKEW, UTC))
            .not_valid_after(datetime.fromtimestamp(now + lifetime, UTC))
            .add_extension(x509.BasicConstraints(ca=owner is ca_key, path_length=None), True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(owner.public_key()), False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False
            )
        )

    ca = draft(ca_name, ca_key).add_extension(_SIGNS_CERTIFICATES, True)
    leaf = (
        draft(_common_name("plumb-webhook"), key)
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, sorted(names))), False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
    )
    return Identity(
        certificate=_pem(leaf.sign(ca_key, hashes.SHA256())),
        key=key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        ),
        ca_bundle=_pem(ca.sign(ca_key, hashes.SHA256())),
    )


def renewed(stored: Identity, names: Iterable[str], now: float, lifetime: float) -> Identity:
    """Return `stored` while it serves; else a successor whose bundle has the old CAs too."""
    wanted = {str(_alternative_name(name).value) for name in names}
    try:
        stored.validate()
    except ValueError:
        pass
    else:
        if stored.ca_bundle and wanted <= stored.names and stored.expires - now > lifetime / 2:
            return stored
        # Replicas with other flags, as during a rollout, must not take turns at replacing it.
        wanted |= stored.names
    fresh = issue(wanted, now, lifetime)
    earlier = (ca for ca, expires in split_bundle(stored.ca_bundle).items() if expires > now)
    return Identity(fresh.certificate, fresh.key, b"".join((fresh.ca_bundle, *earlier)))


def _pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def _common_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _alternative_name(host: str) -> x509.DNSName | x509.IPAddress:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
