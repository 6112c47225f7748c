"""A resize that restarts a container is put to the PodDisruptionBudget, but spends none of it."""

from msgspec.structs import replace

from plumb_updater.decide import Ledger, Reason, Verb
from plumb_updater.decide.ledger import Cause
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
    world.ledger = Ledger()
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


def refuse(world, cause):
    plan = world.plan()
    world.ledger.book(plan, plan.actions, world.now)
    for verdict, _ in plan.actions:
        world.ledger.resize_refused(verdict.pod, cause, "refused", world.now)


def test_a_restart_and_an_eviction_do_not_share_one_allowed_disruption():
    world = restarting("InPlaceOrRecreate")
    refuse(world, Cause.REFUSED)
    assert {name: action.verb for name, action in world.act().items()} == {"app-0": Verb.EVICT}


def test_a_budget_that_keeps_refusing_is_reported_and_holds_no_pod_that_is_down():
    world = restarting("InPlaceOrRecreate", replicas=2)
    world.change("app-1", containers=records.pod(requests="200m/100Mi").containers, statuses=())
    refuse(world, Cause.POD_DISRUPTION_BUDGET)
    assert world.steps() == {"app-0": Reason.RETRYING}
    world.now += 1
    refuse(world, Cause.POD_DISRUPTION_BUDGET)
    assert world.steps() == {"app-0": Reason.POD_DISRUPTION_BUDGET}
    world.change("app-0", ready_since=None)
    assert world.steps() == {"app-0": Verb.RESIZE}
