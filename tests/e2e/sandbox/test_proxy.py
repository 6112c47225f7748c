import asyncio
import json

import aiohttp
import pytest

from plumb_sandbox import eventually
from tests.support.manifests import manifest


@pytest.fixture
async def client(sandbox, proxy):
    async with aiohttp.ClientSession(
        proxy.url,
        headers={"Authorization": f"Bearer {sandbox.control_plane.token}"},
        connector=aiohttp.TCPConnector(ssl=sandbox.credentials.client_context()),
    ) as session:
        yield session


@pytest.fixture
def config_maps(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"


async def test_kubectl_works_through_it_and_writes_are_counted(sandbox, api, proxy, namespace):
    await sandbox.run(
        "kubectl", f"--kubeconfig={proxy.kubeconfig}", "create", "configmap", "a", "-n", namespace
    )
    assert await api.find("ConfigMap", "a", namespace)
    assert [(call.method, call.status) for call in proxy.writes()] == [("POST", 201)]


async def test_a_fault_lasts_as_long_as_asked(proxy, client, config_maps):
    proxy.fail(429, path="configmaps", retry_after=3, times=1)
    async with client.get("/version") as other, client.get(config_maps) as refused:
        assert (other.status, refused.status, refused.headers["Retry-After"]) == (200, 429, "3")
    async with client.get(config_maps) as served:
        assert served.status == 200


async def test_a_hung_request_completes_once_cleared(proxy, client):
    fault = proxy.hang()
    pending = asyncio.ensure_future(client.get("/version"))
    await eventually(lambda: fault.hits)
    assert not pending.done()
    proxy.clear()
    async with await pending as response:
        assert response.status == 200


async def test_an_expired_watch_loses_held_events(api, proxy, client, namespace, config_maps):
    async with client.get(config_maps, params={"watch": "true"}) as watch:
        await api.create(manifest("v1", "ConfigMap", namespace, "seen"))
        assert json.loads(await watch.content.readline())["type"] == "ADDED"
        fault = proxy.hang(method="WATCH")
        await api.delete("ConfigMap", "seen", namespace)
        await eventually(lambda: fault.hits)
        assert proxy.expire_watches() == 1
        assert [json.loads(line)["object"].get("code") async for line in watch.content] == [410]


async def test_a_cut_watch_breaks(proxy, client, config_maps):
    async with client.get(config_maps, params={"watch": "true"}) as watch:
        assert proxy.cut_watches("configmaps") == 1
        with pytest.raises(aiohttp.ClientError):
            await watch.read()
