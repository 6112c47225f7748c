"""The client and the caches against a real API server that a proxy makes misbehave."""

import pytest
import yaml

from plumb_common.cluster import Cluster
from plumb_common.conditions import condition
from plumb_common.kube import client as client_module
from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError
from plumb_common.kube.informer import Informers
from plumb_common.kube.status import write_status
from plumb_common.objects.vpa import VPA, VPAS
from plumb_sandbox import eventually
from tests.support.manifests import container_policy, vpa


@pytest.fixture
async def client(proxy):
    async with Client.connect(str(proxy.kubeconfig)) as connected:
        yield connected


async def holds(store, *names):
    await eventually(lambda: sorted(item.name for item in store), lambda now: now == list(names))


async def test_a_list_is_paged(api, namespace, proxy, client, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    await api.create_all(*(vpa(namespace, name) for name in "abcde"))
    store = Cluster().vpas
    await Informers.of(client, [store], namespace).list_once()
    assert (len(store), len(proxy.calls("GET"))) == (5, 3)


async def test_an_expired_watch_relists_and_announces_what_it_missed(api, namespace, proxy, client):
    await api.create_all(vpa(namespace, "kept"), vpa(namespace, "lost"))
    store, changes = Cluster().vpas, []
    async with Informers.of(client, [store], namespace).running():
        store.subscribe(lambda old, new: changes.append((old and old.name, new and new.name)))
        await eventually(lambda: [call for call in proxy.calls("WATCH") if call.status])
        proxy.hang(method="WATCH")
        await api.delete(VPA.kind, "lost", namespace)
        await api.create(vpa(namespace, "new"))
        await eventually(proxy.expire_watches)
        await holds(store, "kept", "new")
    assert changes == [(None, "new"), ("lost", None)]


@pytest.mark.parametrize("status", [429, 503])
async def test_a_cut_watch_resumes_without_a_list(api, namespace, proxy, client, status):
    store = Cluster().vpas
    async with Informers.of(client, [store], namespace).running() as informers:
        fault = proxy.fail(status, method="WATCH")
        await eventually(lambda: proxy.cut_watches() or fault.hits)
        await eventually(lambda: not informers.current)
        await api.create(vpa(namespace, "meanwhile"))
        proxy.clear()
        await holds(store, "meanwhile")
        assert informers.current
    assert len(proxy.calls("GET")) == 1


async def test_an_unreadable_object_spoils_no_other(api, namespace, client):
    absurd = [container_policy(min_allowed="1e9999")]
    await api.create_all(vpa(namespace, "bad", policies=absurd), vpa(namespace, "good"))
    store = Cluster().vpas
    async with Informers.of(client, [store], namespace).running():
        await api.create_all(vpa(namespace, "worse", policies=absurd), vpa(namespace, "later"))
        await holds(store, "good", "later")


async def test_a_rotated_token_is_picked_up(sandbox, namespace, tmp_path):
    token = tmp_path / "token"
    token.write_text("expired")
    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    config["users"][0]["user"] = {"tokenFile": str(token)}
    (kubeconfig := tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    async with Client.connect(str(kubeconfig)) as client:
        with pytest.raises(ApiError, match="401"):
            await client.get(VPA.path(namespace), retries=0)
        token.write_text(sandbox.control_plane.token)
        assert b"VerticalPodAutoscalerList" in await client.get(VPA.path(namespace))


async def test_a_write_is_repeated_only_when_the_server_asks(namespace, proxy, client):
    proxy.fail(429, retry_after=0, times=2)
    await client.request("POST", VPA.path(namespace), vpa(namespace, "throttled"))
    proxy.fail(500, times=1)
    with pytest.raises(ApiError, match="500"):
        await client.request("POST", VPA.path(namespace), vpa(namespace, "failed"))
    assert [call.status for call in proxy.writes()] == [429, 429, 201, 500]


async def test_two_writers_of_conditions_keep_each_others(api, namespace, client):
    await api.create(vpa(namespace))
    stale = VPAS.decode(await client.get(VPA.path(namespace, "app")))
    await write_status(client, VPAS, stale, {"First"}, [condition("First")])
    await write_status(client, VPAS, stale, {"Second"}, [condition("Second")])
    stored = await api.get(VPA.kind, "app", namespace)
    assert [entry["type"] for entry in stored["status"]["conditions"]] == ["First", "Second"]
