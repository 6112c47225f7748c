"""Real OOM kills, with Plumb at its default settings."""

import pytest

from plumb_common.quantity import MI
from tests.support import cluster
from tests.support.kubelet.with_plumb import OOM_KILLS, memory, until_all
from tests.support.manifests import container
from tests.support.node_stage import restarts
from tests.support.recommender import amounts
from tests.support.stage import concurrent


@pytest.mark.parametrize("play", OOM_KILLS)
@concurrent
async def test_kills(stage, play):
    await play(stage)


def last_run(pod):
    return cluster.container_status(pod)["lastState"]["terminated"]


@concurrent
async def test_the_kill_of_a_child_counts_when_its_parent_gives_up(stage):
    go = f"/usage/{stage.namespace}.go"
    child = "dd if=/dev/zero of=/dev/null bs=330M count=1"
    parent = f"until [ -e {go} ]; do sleep 3; done; {child} || exit 1; touch {go}.done; sleep inf"
    app = container(requests="25m/300Mi", limits="/300Mi", command=["sh", "-c", parent])
    await stage.deploy(replicas=1, containers=[app], terminationGracePeriodSeconds=1)
    await stage.autoscale(None, mode="InPlaceOrRecreate")
    await stage.kill_only_the_offender(stage.pods[0])
    await stage.sandbox.machine.shell(f"touch /run{go}")

    killed = await stage.first_state(restarts, name=None)
    assert (last_run(killed)["reason"], last_run(killed)["exitCode"]) == ("OOMKilled", 1)
    await stage.until(lambda: stage.sandbox.machine.shell(f"ls /run{go}.done"))
    [pod] = await until_all(stage, 1, lambda pod: memory(pod, "limits") > 330 * MI)
    assert 330 * MI < await stage.memory_max(pod) < 700 * MI


@concurrent
async def test_a_liveness_kill_is_no_oom_kill(stage):
    probe = {"tcpSocket": {"port": 1}, "failureThreshold": 1, "initialDelaySeconds": 5}
    # As process 1, sleep ignores SIGTERM.
    app = container("app", "25m/300Mi", "/300Mi", command=["sleep", "inf"], livenessProbe=probe)
    await stage.deploy(replicas=1, containers=[app], terminationGracePeriodSeconds=1)
    await stage.autoscale(None, mode="InPlaceOrRecreate")
    killed = await stage.first_state(lambda pod: restarts(pod) >= 2, name=None)
    assert (last_run(killed)["reason"], last_run(killed)["exitCode"]) == ("Error", 137)
    # Runs this short may never be sampled, but a counted kill would give a target at once.
    targets = amounts(await stage.api.get(cluster.VPA, "app", stage.namespace))
    assert all(target["memory"] < 300 * MI for target in targets.values())
    assert (stage.evicted, memory(stage.pods[0], "limits")) == (0, 300 * MI)
