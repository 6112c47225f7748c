import pytest

from plumb_common.kube.errors import CredentialsError
from plumb_common.kube.kubeconfig import Cluster
from plumb_common.kube.proxies import proxy_for

PROXY = "http://proxy.invalid:3128"


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("10.96.0.1", "10.96.0.0/12", True),
        ("10.112.0.1", "10.96.0.0/12", False),
        ("10.96.0.1:6443", " a.invalid , 10.96.0.7/24,", True),
        ("[fd00::1]", "10.0.0.0/8,fd00::/8", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("[fd00::1]", "fd00::1:443", False),
        ("10.0.0.1", "10.0.0.1:443", True),
        ("10.0.0.1", "10.0.0.1:6443", False),
        ("10.0.0.1", "0.0.1", False),
        ("api.example.org", "EXAMPLE.org", True),
        ("api.example.org", "*.example.org", True),
        ("api.example.org:6443", ".example.org:6443", True),
        ("example.org", "example.org", True),
        ("example.org", ".example.org", False),
        ("myexample.org", "example.org", False),
        ("api.example.org", "10.0.0.0/8,,", False),
        ("10.0.0.1", "a.invalid,*", True),
        ("localhost:6443", "", True),
        ("127.0.0.2", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(server, no_proxy, direct):
    environ = {"HTTPS_PROXY": PROXY, "no_proxy": no_proxy}
    assert proxy_for(Cluster(f"https://{server}"), environ) == (None if direct else PROXY)


def test_which_setting_names_the_proxy():
    cluster = Cluster("https://10.0.0.1")
    assert proxy_for(cluster, {"HTTP_PROXY": PROXY}) is None
    assert proxy_for(cluster, {"HTTPS_PROXY": "proxy.invalid:3128", "https_proxy": "x"}) == PROXY
    assert proxy_for(Cluster("https://localhost", proxy_url=PROXY), {"NO_PROXY": "*"}) == PROXY
    with pytest.raises(CredentialsError, match="HTTPS_PROXY names a socks5 proxy"):
        proxy_for(cluster, {"HTTPS_PROXY": "socks5://proxy.invalid"})
