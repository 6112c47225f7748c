"""Chooses the proxy for an API server by kubectl's rules. Python's own know no CIDR in NO_PROXY."""

from collections.abc import Mapping
from ipaddress import IPv4Network, IPv6Network, ip_network
from urllib.parse import urlsplit

from plumb_common.kube.errors import CredentialsError
from plumb_common.kube.kubeconfig import Cluster


def proxy_for(cluster: Cluster, environ: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return environ.get(name) or environ.get(name.lower(), "")

    server = urlsplit(cluster.server)
    setting, proxy = "proxy-url", cluster.proxy_url
    if not proxy:
        host, port = server.hostname or "", server.port or (443 if server.scheme == "https" else 80)
        exempt = ["127.0.0.0/8", "::1", *variable("NO_PROXY").lower().split(",")]
        if host == "localhost" or any(_covers(entry.strip(), host, port) for entry in exempt):
            return None
        setting = f"{server.scheme.upper()}_PROXY"
        proxy = variable(setting)
    scheme, _, address = proxy.rpartition("://")
    if scheme.lower() not in ("", "http", "https"):
        raise CredentialsError(
            f"{setting} names a {scheme} proxy; only http and https are supported"
        )
    return f"{scheme or 'http'}://{address}" if address else None


def _covers(entry: str, host: str, port: int) -> bool:
    if _network(entry) is None:  # An IPv6 address may end like a port.
        entry = entry.removesuffix(f":{port}").strip("[]")
    address, network = _network(host), _network(entry)
    if entry == "*":
        return True
    if address or network:
        return bool(address and network and address.network_address in network)
    domain = entry.removeprefix("*")
    # With a leading dot, an entry covers only the names below it.
    return bool(domain) and (host == domain or host.endswith(f".{domain.removeprefix('.')}"))


def _network(text: str) -> IPv4Network | IPv6Network | None:
    try:
        return ip_network(text, strict=False)
    except ValueError:
        return None
