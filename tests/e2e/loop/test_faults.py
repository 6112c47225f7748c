"""Each fault strikes while pods are being replaced.

After each: no history is lost, the workload's budget has held, and nobody has helped.
Restarting a killed process is what the kubelet would do.
"""

import asyncio
import contextlib
import itertools

import pytest

from plumb_sandbox import ADMISSION, RECOMMENDER, UPDATER, FaultProxy, eventually
from tests.support import cluster, manifests
from tests.support.loop import launch_quick
from tests.support.stage import Stage

REPLICAS = 4
MUST_STAY_READY = 2
ELECTED = (
    "--leader-elect",
    "--leader-elect-lease-duration=8s",
    "--leader-elect-renew-deadline=7s",
    "--leader-elect-retry-period=300ms",
)
FLAGS = {
    RECOMMENDER: ELECTED,
    UPDATER: (*ELECTED, "--admission-controller-status-lease-timeout=4s", "--eviction-backoff=2s"),
    ADMISSION: (),
}


class Loop:
    """The three services behind a fault proxy, and a workload whose size the test dictates."""

    def __init__(self, stage, proxy, launch):
        self.stage, self.proxy, self._launch = stage, proxy, launch
        self.services = {}
        self._sizes = (f"{millicores}m" for millicores in itertools.count(205, 100))
        self._size = None

    async def launch(self, program):
        flags, kubeconfig = FLAGS[program], self.proxy.kubeconfig
        return await launch_quick(self._launch, program, *flags, kubeconfig=kubeconfig)

    async def checkpoint(self):
        return await self.stage.api.get(cluster.CHECKPOINT, "app-app", self.stage.namespace)

    async def order_new_size(self):
        """The recommender must publish it, the updater evict, and the webhook apply it."""
        self._size = next(self._sizes)
        policy = manifests.container_policy(min_allowed=self._size, max_allowed=self._size)
        patch = {"spec": {"resourcePolicy": {"containerPolicies": [policy]}}}
        await self.stage.api.patch(cluster.VPA, "app", self.stage.namespace, patch)

    async def order_until_first_eviction(self):
        await self.order_new_size()
        await self.stage.until(lambda: self.stage.evicted)

    async def settle(self):
        await self.stage.sized(*[self._size] * REPLICAS)
        await self.stage.until(lambda: all(map(cluster.is_ready, self.stage.pods)))

    @contextlib.asynccontextmanager
    async def survives(self):
        await self.stage.adopt(REPLICAS)
        before = (await eventually(self.checkpoint))["status"]
        try:
            yield
        finally:
            self.proxy.clear()
            self.stage.sandbox.metrics.restore()
        await self.settle()
        assert self.stage.fewest_ready >= MUST_STAY_READY
        after = await eventually(
            self.checkpoint, lambda now: now["status"]["lastUpdateTime"] > before["lastUpdateTime"]
        )
        assert after["status"]["firstSampleStart"] == before["firstSampleStart"]
        assert after["status"]["totalSamplesCount"] > before["totalSamplesCount"]


@pytest.fixture(scope="module")
async def loop(sandbox, new_namespace, pod_watch, launch_for_module):
    stage = Stage(sandbox, await new_namespace("faults"), pod_watch)
    async with FaultProxy(sandbox) as proxy:
        loop = Loop(stage, proxy, launch_for_module)
        loop.services = dict(
            zip(FLAGS, await asyncio.gather(*map(loop.launch, FLAGS)), strict=True)
        )
        stage.script(cpu="100m", memory="100Mi", ready_after=1)
        await stage.deploy(replicas=REPLICAS, requests="100m/250Mi")
        await stage.autoscale(None)
        await loop.order_new_size()
        await loop.settle()
        yield loop


@pytest.mark.parametrize(
    ("program", "under_way"),
    [(RECOMMENDER, "/status$"), (UPDATER, "/eviction$")],
    ids=["recommender", "updater"],
)
async def test_kill_9_in_the_middle_of_a_write(loop, program, under_way):
    async with loop.survives():
        held = loop.proxy.hang(method="PATCH|POST", path=under_way)
        await loop.order_new_size()
        await eventually(lambda: held.hits)
        await loop.services[program].kill()
        loop.proxy.clear()
        await loop.services[program].start()


async def test_kill_9_of_the_webhook_stops_evictions_until_it_is_back(loop):
    stage, updater = loop.stage, loop.services[UPDATER]
    async with loop.survives():
        await loop.order_until_first_eviction()
        await loop.services[ADMISSION].kill()
        await loop.order_new_size()
        await eventually(lambda: updater.metric("plumb_updater_held_pods", reason="WebhookDown"))
        await stage.until(lambda: len(stage.pods) == REPLICAS)
        evictions = len(loop.proxy.writes("/eviction$"))
        await updater.wait_passes(3)
        assert len(loop.proxy.writes("/eviction$")) == evictions
        await loop.services[ADMISSION].start()


async def test_watches_expire_and_lose_events(loop):
    async with loop.survives():
        await loop.order_until_first_eviction()
        frozen = loop.proxy.hang(method="WATCH", path="/pods$")
        await eventually(lambda: frozen.hits)
        await loop.services[UPDATER].wait_passes(3)
        assert loop.proxy.expire_watches()


@pytest.mark.parametrize(("status", "retry_after"), [(429, 1), (503, None)], ids=["429", "503"])
async def test_every_request_fails_for_a_while(loop, status, retry_after):
    async with loop.survives():
        await loop.order_until_first_eviction()
        fault = loop.proxy.fail(status, retry_after=retry_after)
        loop.proxy.cut_watches()
        await loop.order_new_size()
        await eventually(lambda: fault.hits > 100)


@pytest.mark.parametrize("how", ["down", "stale"])
async def test_the_metrics_api_fails(loop, sandbox, how):
    async def uncapped():
        status = (await sandbox.api.get(cluster.VPA, "app", loop.stage.namespace))["status"]
        return status["recommendation"]["containerRecommendations"][0]["uncappedTarget"]

    async with loop.survives():
        before = await uncapped()
        if how == "down":
            sandbox.metrics.down = True
        else:
            sandbox.metrics.freeze(age=600)
        await loop.order_new_size()
        await loop.settle()
        assert await uncapped() == before


async def test_frozen_leaders_are_replaced_and_do_nothing_when_they_thaw(loop):
    elected = (RECOMMENDER, UPDATER)
    frozen = [loop.services[program] for program in elected]
    async with loop.survives():
        standbys = await asyncio.gather(*map(loop.launch, elected))
        await loop.order_until_first_eviction()
        for service in frozen:
            service.pause()
        loop.services |= zip(elected, standbys, strict=True)
        await loop.order_new_size()
        for standby in standbys:  # Or a leader that thaws could take its Lease again.
            await eventually(lambda s=standby: s.metric("plumb_leader"))
        await loop.settle()
        await loop.order_new_size()
        for service in frozen:
            losses = len(service.logs(msg="Lost the lease; work has stopped"))
            service.resume()
            await eventually(lambda s=service: s.metric("plumb_leader"), lambda now: now == 0)
            assert len(service.logs(msg="Lost the lease; work has stopped")) == losses + 1
    assert [await service.stop() for service in frozen] == [0, 0]


async def test_a_checkpoint_corrupted_under_a_running_recommender_is_rewritten(loop, api):
    async with loop.survives():
        corrupt = {"status": {"version": "v0", "cpuHistogram": {"bucketWeights": {"999": "x"}}}}
        await api.patch(cluster.CHECKPOINT, "app-app", loop.stage.namespace, corrupt)
        await loop.order_new_size()
        await eventually(loop.checkpoint, lambda now: now["status"]["version"] == "v3")
    assert "999" not in (await loop.checkpoint())["status"]["cpuHistogram"]["bucketWeights"]


async def test_the_api_server_restarts(loop, sandbox):
    async with loop.survives():
        await loop.order_until_first_eviction()
        await sandbox.control_plane.stop_api_server()
        await sandbox.control_plane.start_api_server()
        await eventually(loop.order_new_size, lambda _: True)  # Custom resources come back last.
    assert not [line for service in loop.services.values() for line in service.logs(level="error")]
