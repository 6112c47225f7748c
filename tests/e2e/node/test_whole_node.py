"""Scenarios that would disturb the pods of the other modules."""

import pytest

from tests.support import cluster
from tests.support.kubelet.with_plumb import NODE_KILLS, until_all
from tests.support.stage import concurrent


@pytest.mark.parametrize("play", NODE_KILLS)
@concurrent
async def test_kills(stage, play):
    await play(stage)


@concurrent
async def test_a_deferred_resize_lands_once_there_is_room(stage):
    await stage.deploy(replicas=1, requests="20m/50Mi")
    [pod] = stage.pods
    weight = int((await stage.cgroup(pod))["cpu.weight"])
    await stage.run_pod("neighbour", requests="1/10Mi")
    await stage.first_state(cluster.is_ready, name="neighbour")
    await stage.autoscale(
        "1100m/50Mi",
        mode="InPlace",
        recommenders=[{"name": "nobody"}],
        annotations={"plumb.autoscaling/fit-to-cluster": "false"},
    )
    await stage.first_state(
        lambda pod: (cluster.condition(pod, "PodResizePending") or {})["reason"] == "Deferred",
        name=None,
    )
    assert int((await stage.cgroup(pod))["cpu.weight"]) == weight

    await stage.api.delete("Pod", "neighbour", stage.namespace)
    await until_all(stage, 1, lambda pod: cluster.resources_of(pod)["requests"]["cpu"] == "1100m")
    assert int((await stage.cgroup(pod))["cpu.weight"]) > 10 * weight
