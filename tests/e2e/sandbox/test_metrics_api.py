import pytest

from plumb_sandbox import ApiError, memory_bytes, millicores
from tests.support import cluster
from tests.support.manifests import container, pod, scripted


@pytest.fixture(scope="module")
async def shop(api, new_namespace):
    namespace = await new_namespace()
    usage = scripted(cpu="250m", memory="64Mi", **{"cpu.proxy": "2"})
    containers = [container(), container("proxy", limits="500m")]
    await api.create_all(
        pod(namespace, "web", containers=containers, annotations=usage), pod(namespace, "db")
    )
    await cluster.ready_pods(api, namespace, 2)
    return namespace


async def test_usage_is_scripted_per_container_and_throttled(api, shop):
    sample = await api.get("PodMetrics", "web", shop)
    usage = {c["name"]: c["usage"] for c in sample["containers"]}
    assert {name: millicores(u["cpu"]) for name, u in usage.items()} == {"app": 250, "proxy": 500}
    assert memory_bytes(usage["app"]["memory"]) == 64 << 20


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("", {"web", "db"}),
        ("app=web", {"web"}),
        ("app!=web,!tier", {"db"}),
        ("app in (web, db),app notin (db)", {"web"}),
        ("tier", set()),
    ],
)
async def test_label_selectors(api, shop, selector, names):
    listed = await api.list("PodMetrics", labels=selector)
    assert {i["metadata"]["name"] for i in listed if i["metadata"]["namespace"] == shop} == names


async def test_external_metrics(api, shop):
    path = f"/apis/external.metrics.k8s.io/v1beta1/namespaces/{shop}/cpu_usage"
    items = (await api.request("GET", path, params={"labelSelector": "app=web,pod=web"}))["items"]
    usage = {item["metricLabels"]["name"]: millicores(item["value"]) for item in items}
    assert usage == {"app": 250, "proxy": 500}


async def test_fresh_then_stale_then_down(sandbox, api, shop):
    async def stamp():
        return (await api.get("PodMetrics", "db", shop))["timestamp"]

    first = await stamp()
    assert first < await stamp()
    sandbox.metrics.freeze(age=600)
    assert await stamp() == await stamp() < first
    sandbox.metrics.down = True
    with pytest.raises(ApiError, match="503"):
        await stamp()
    sandbox.metrics.restore()
    assert first < await stamp()
