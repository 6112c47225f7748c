"""The sandbox's throwaway certificate and kubeconfig files."""

import base64
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Credentials:
    """One self-signed loopback certificate, shared by every server of a sandbox."""

    def __init__(self, folder: Path, more_addresses: Sequence[str] = ()) -> None:
        self._folder = folder
        self.certificate = folder / "loopback.crt"
        self.key = folder / "loopback.key"
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name.from_rfc4514_string("CN=plumb-sandbox")
        addresses = map(ip_address, ("127.0.0.1", *more_addresses))
        hosts = [x509.DNSName("localhost"), *map(x509.IPAddress, addresses)]
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder()
            .subject_name(name)
            .issuer_name(name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=365))
            .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
            .sign(key, hashes.SHA256())
        )
        self.certificate.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
        self.key.write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )

    def client_context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.certificate)

    def server_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        return context

    def kubeconfig(self, name: str, server: str, token: str, namespace: str = "default") -> Path:
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        cluster = {"server": server, "certificate-authority-data": authority}
        context = {"cluster": "plumb-sandbox", "user": name, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "plumb-sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "plumb-sandbox", "context": context}],
            "current-context": "plumb-sandbox",
        }
        path = self._folder / f"{name}.kubeconfig"
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))
        return path
