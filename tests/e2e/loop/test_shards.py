import asyncio
import itertools

from plumb_common.shard import Shard
from plumb_sandbox import ADMISSION, RECOMMENDER, UPDATER, eventually
from tests.support import cluster, manifests
from tests.support.loop import launch_quick
from tests.support.stage import Stage

BUDGET = 4
EVICTED = "vpa_updater_evicted_pods_total"
FLAGS = {
    RECOMMENDER: (),
    UPDATER: (f"--cluster-disruption-minimum={BUDGET}", "--cluster-disruption-fraction=0"),
}


async def launch_shards(launch, count):
    """Return each shard's recommender and updater."""

    def start(program, index):
        split = (f"--shards={count}", f"--shard={index}")
        election = ("--leader-elect", "--leader-elect-retry-period=200ms")
        return launch_quick(launch, program, *FLAGS[program], *split, *election)

    return await asyncio.gather(
        *(asyncio.gather(*(start(program, i) for program in FLAGS)) for i in range(count))
    )


async def stage_in(shard, sandbox, new_namespace, pod_watch):
    while not shard.holds(namespace := await new_namespace("shard")):
        pass
    stage = Stage(sandbox, namespace, pod_watch)
    stage.script(cpu="100m", memory="100Mi")
    await stage.deploy(replicas=6, requests="100m/250Mi")
    await stage.autoscale(None, mode="Off")
    return stage


async def history(stage):
    return (await stage.api.get(cluster.CHECKPOINT, "app-app", stage.namespace))["status"]


async def test_going_from_one_shard_to_two_keeps_history_and_the_budget(
    sandbox, new_namespace, pod_watch, launch
):
    stages = [await stage_in(Shard(i, 2), sandbox, new_namespace, pod_watch) for i in range(2)]
    [old], _ = await asyncio.gather(launch_shards(launch, 1), launch_quick(launch, ADMISSION))
    await asyncio.gather(*(eventually(lambda s=stage: history(s)) for stage in stages))

    # As in a rolling update, the new processes are ready before the old ones are told to stop.
    shards = await launch_shards(launch, 2)
    for service in shards[1]:
        await eventually(lambda s=service: s.logs(msg="Waiting before work starts"))
        assert await service.passes() == 0
    assert [await service.stop() for service in old] == [0, 0]
    handed_over = [await history(stage) for stage in stages]
    # A shard that started after the other's first eviction would charge that to its own budget.
    await asyncio.gather(*(updater.wait_passes(1) for _, updater in shards))

    policies = [manifests.container_policy(min_allowed="500m")]
    spec = {
        "updatePolicy": {"updateMode": "Recreate"},
        "resourcePolicy": {"containerPolicies": policies},
    }
    for stage in stages:
        await stage.api.patch(cluster.VPA, "app", stage.namespace, {"spec": spec})
    for stage, (_, updater) in zip(stages, shards, strict=True):
        await eventually(
            lambda u=updater: u.metric("plumb_updater_held_pods", reason="ClusterBudget")
        )
        # The plan holds the others before its own evictions are done.
        await stage.until(lambda u=updater: u.metric(EVICTED), lambda count: count >= BUDGET / 2)
        await updater.wait_passes(2)
        evicted = await updater.metrics()
        assert evicted.value(EVICTED) == BUDGET / 2
        assert evicted.value(EVICTED, vpa_namespace=stage.namespace) == BUDGET / 2

    for stage, (recommender, _) in zip(stages, shards, strict=True):
        await recommender.wait_passes(4)
        samples = (await recommender.metrics()).samples
        served = {s.labels["namespace"] for s in samples if s.name == "plumb_recommendation_target"}
        assert served == {stage.namespace}
    await asyncio.gather(*(service.stop() for service in itertools.chain(*shards)))
    for stage, before in zip(stages, handed_over, strict=True):
        after = await history(stage)
        assert after["firstSampleStart"] == before["firstSampleStart"]
        assert after["totalSamplesCount"] > before["totalSamplesCount"]
