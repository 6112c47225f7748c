"""A resize that restarts a container is put to the PodDisruptionBudget, but spends none of it."""

import pytest
from msgspec.structs import replace

from plumb_updater.decide import ActionType, HoldReason, UpdaterState
from plumb_updater.decide.state.expectations import Cause
from tests.support import records
from tests.support.manifests import container
from tests.support.planning import World

APP = container(resizePolicy=[{"resourceName": "cpu", "restartPolicy": "RestartContainer"}])


def restarting(mode="InPlace", replicas=6):
    return World(replicas=replicas, containers=[APP]).autoscale("200m", mode=mode)


def show_in_spec(world, name, action):
    world.cluster.pods.put(records.with_sizing(world.pod(name), action.sizing))


def test_ready_pods_are_restarted_one_at_a_time():
    world = restarting()
    ((name, action),) = world.act().items()
    assert world.act() == {}
    show_in_spec(world, name, action)
    assert world.act() == {}
    world.state = UpdaterState()
    assert world.act() == {}

    pod = world.pod(name)
    status = replace(pod.statuses[0], resources=pod.containers[0].resources)
    world.change(name, statuses=(status,), ready_since=None)
    assert list(world.act()) == ["app-1"]


def test_unready_pods_are_restarted_together():
    world = restarting()
    for name in ("app-4", "app-5"):
        world.change(name, ready_since=None)
    assert set(world.act()) == {"app-0", "app-4", "app-5"}


def test_a_restart_and_an_eviction_do_not_share_one_allowed_disruption():
    world = restarting("InPlaceOrRecreate")
    world.refuse(Cause.REFUSED)
    assert {name: action.type for name, action in world.act().items()} == {
        "app-0": ActionType.EVICT
    }


def test_a_budget_that_keeps_refusing_is_reported_and_holds_no_pod_that_is_down():
    world = restarting("InPlaceOrRecreate", replicas=2)
    world.change("app-1", containers=records.pod(requests="200m/100Mi").containers, statuses=())
    world.refuse(Cause.POD_DISRUPTION_BUDGET)
    assert world.steps() == {"app-0": HoldReason.RETRYING}
    world.now += 1
    world.refuse(Cause.POD_DISRUPTION_BUDGET)
    assert world.steps() == {"app-0": HoldReason.POD_DISRUPTION_BUDGET}
    world.change("app-0", ready_since=None)
    assert world.steps() == {"app-0": ActionType.RESIZE}


@pytest.mark.parametrize(
    ("backoff_limit", "restarted", "allowed"), [(0, 0, 0), (4, 0, 2), (4, 1, 1), (4, 2, 0)]
)
def test_a_job_keeps_half_of_its_restarts(backoff_limit, restarted, allowed):
    world = World("Job", 8, containers=[APP], spec={"backoffLimit": backoff_limit})
    for pod in list(world.cluster.pods):
        status = replace(pod.statuses[0], restart_count=restarted * (pod.name == "app-7"))
        world.change(pod.name, statuses=(status,), ready_since=None)
    assert len(world.autoscale("200m", mode="InPlace").act()) == allowed
    assert world.act() == {}
    assert HoldReason.JOB_WOULD_FAIL in world.steps().values()
