"""The webhook's command line."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from plumb_admission.tls.contexts import TlsVersion, cipher_list
from plumb_common.flags import boolean, choice, comma_list, flag, integer, interval
from plumb_common.runtime.common_flags import ServiceFlags, address_flag, own_namespace
from plumb_common.sizing.context import SizingFlags
from plumb_common.times import parse_duration

DEFAULT_CERT_FILE = "/etc/tls-certs/serverCert.pem"
_SHORTEST_LIFETIME = 10
_ENDPOINT_REMOVAL = 5.0


def _labels(text: str) -> tuple[tuple[str, str], ...]:
    pairs = [entry.partition(":") for entry in comma_list(text.strip('"'))]
    if not all(key.strip() and colon for key, colon, _ in pairs):
        raise ValueError(f"{text!r} is not like key1:value1,key2:value2")
    return tuple((key.strip(), value.strip()) for key, _, value in pairs)


def _optional_duration(text: str) -> float | None:
    return parse_duration(text) if text else None


@dataclass(frozen=True)
class AdmissionFlags(ServiceFlags, SizingFlags):
    """Sizes pods as they are created, and validates autoscalers."""

    address: tuple[str, int] = address_flag(8944)
    port: int = flag(integer(1, 65535), "8000", "Port of the webhook")
    bind_address: str = flag(str, "", "Address that the webhook listens on; by default all")
    shutdown_delay: float | None = flag(
        _optional_duration,
        "",
        "How long to keep serving after SIGTERM; by default 5s, or 0 with --register-by-url",
    )

    tls_cert_file: str = flag(
        str, DEFAULT_CERT_FILE, "Serving certificate; if none is mounted there, one is made"
    )
    tls_private_key: str = flag(str, "/etc/tls-certs/serverKey.pem", "Key of that certificate")
    client_ca_file: str = flag(
        str, "/etc/tls-certs/caCert.pem", "CA of that certificate, for the webhook's caBundle"
    )
    reload_cert: bool = flag(boolean, "true", "Follow changes to those three files")
    tls_secret_name: str = flag(
        str, "plumb-webhook-tls", "Secret in $NAMESPACE that holds a certificate made by Plumb"
    )
    tls_certificate_lifetime: float = flag(
        interval, "365d", "Life of a certificate made by Plumb; it is replaced halfway"
    )
    min_tls_version: TlsVersion = flag(choice(TlsVersion), "tls1_2", "tls1_2 or tls1_3")
    tls_ciphers: str = flag(
        cipher_list, "", "TLS 1.2 cipher suites by their IANA names, separated by commas or colons"
    )

    register_webhook: bool = flag(
        boolean, "true", "Create the MutatingWebhookConfiguration and keep it current"
    )
    webhook_config_name: str = flag(
        str, "vpa-webhook-config", "Name of the MutatingWebhookConfiguration, whoever creates it"
    )
    webhook_service: str = flag(str, "vpa-webhook", "Service in $NAMESPACE that leads to --port")
    register_by_url: bool = flag(boolean, "false", "Register a URL instead of that Service")
    webhook_address: str = flag(str, "", "That URL without its port, like https://vpa.example.org")
    webhook_port: str = flag(str, "", "Port of that URL")
    webhook_timeout_seconds: int = flag(
        integer(1, 30), "30", "How long the API server waits for the webhook"
    )
    webhook_failure_policy_fail: bool = flag(
        boolean, "false", "Refuse pods while the webhook is down, except in $NAMESPACE"
    )
    webhook_labels: tuple[tuple[str, str], ...] = flag(
        _labels, "", "Labels for the MutatingWebhookConfiguration, like key1:value1,key2:value2"
    )

    status_lease_name: str = flag(
        str, "vpa-admission-controller", "Lease that tells the updater that the webhook works"
    )
    status_lease_namespace: str = flag(
        str, "", "Namespace of that Lease; by default $NAMESPACE, else kube-system"
    )
    status_lease_update_interval: float = flag(interval, "10s", "Time between its renewals")

    def __post_init__(self) -> None:
        super().__post_init__()
        url = urlsplit(self.url)
        if self.register_by_url and not (url.scheme == "https" and url.hostname and url.port != 0):
            raise ValueError("--register-by-url needs a --webhook-address like https://HOST")
        if self.tls_certificate_lifetime < _SHORTEST_LIFETIME:
            raise ValueError(f"--tls-certificate-lifetime must be at least {_SHORTEST_LIFETIME}s")

    @property
    def url(self) -> str:
        return ":".join(filter(None, (self.webhook_address, self.webhook_port)))

    @property
    def host_names(self) -> tuple[str, ...]:
        """The names by which an API server may call the webhook, the registered one first."""
        service = f"{self.webhook_service}.{own_namespace()}.svc"
        host = urlsplit(self.url).hostname if self.register_by_url else None
        return (*([host] if host else []), service, f"{service}.cluster.local")

    @property
    def drain_seconds(self) -> float:
        if self.shutdown_delay is not None:
            return self.shutdown_delay
        return 0.0 if self.register_by_url else _ENDPOINT_REMOVAL
