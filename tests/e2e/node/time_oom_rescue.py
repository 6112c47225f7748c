"""Measures the answer to an OOM kill on an otherwise idle real node. It is run only by name."""

import time
from statistics import median

import pytest

from plumb_common.quantity import MI
from tests.support import cluster
from tests.support.kubelet.with_plumb import memory, memory_target
from tests.support.stage import name_of

KILLS = 3
LIMIT = 300 * MI


async def rescue(stage, mode):
    """Seconds until the kill is reported, from then to the answer, and in all to the cure."""
    await stage.use(memory="200Mi")
    await stage.deploy(replicas=1, requests="25m/300Mi", limits="/300Mi")
    await stage.autoscale(None, mode=mode, update_policy={"minReplicas": 1})
    await stage.until(lambda: memory_target(stage))
    [victim] = stage.pods

    def is_killed(pod):
        status = cluster.container_status(pod)
        return "terminated" in status["state"] | status["lastState"]

    def is_answered(pod):
        return "deletionTimestamp" in pod["metadata"] or memory(pod, "limits") > LIMIT

    async def holds_its_memory():
        return int((await stage.cgroup(stage.pods[0]))["memory.current"]) > 330 * MI

    await stage.use(memory="330Mi")
    times = [time.monotonic()]
    for holds in (is_killed, is_answered):
        times.append(stage.seen_at(await stage.first_state(holds, name=name_of(victim))))
    await stage.until(holds_its_memory)
    times.append(time.monotonic())
    await stage.api.delete("Deployment", "app", stage.namespace)
    return times[1] - times[0], times[2] - times[1], times[3] - times[0]


@pytest.mark.parametrize("mode", ["InPlaceOrRecreate", "Recreate"])
async def test_times(sandbox, new_namespace, pod_watch, stage_class, updater, capsys, mode):
    rows = [
        await rescue(stage_class(sandbox, await new_namespace("kill"), pod_watch), mode)
        for _ in range(KILLS)
    ]
    columns = zip(("reported", "answered", "cured"), zip(*rows, strict=True), strict=True)
    with capsys.disabled():
        for name, times in columns:
            print(f"\n{mode}, {name}: median {median(times):.2f} s, slowest {max(times):.2f} s")
