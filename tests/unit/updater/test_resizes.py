import pytest
from msgspec.structs import replace

from plumb_common.objects.pod import Phase, ResizeCondition
from plumb_updater.decide import ActionType, HoldReason
from plumb_updater.decide.state.expectations import Cause
from tests.support import records
from tests.support.manifests import container, recommendation
from tests.support.planning import NOW, World

IPOR = "InPlaceOrRecreate"
BOOSTED = {"vpaCpuStartupBoost/app": '{"requests":{"cpu":"100m","memory":"100Mi"}}'}


def lone(mode, target="200m", world=None, **options):
    world = world or World(replicas=1)
    return world.autoscale(target, mode=mode, update_policy={"minReplicas": 1}, **options)


def show_resize(world, *, applied=False, **fields):
    (action,) = world.act().values()
    pod = records.with_sizing(world.pod("app-0"), action.sizing)
    if applied:
        fields["statuses"] = (replace(pod.statuses[0], resources=pod.containers[0].resources),)
    fields = {"annotations": pod.annotations | dict(action.annotations)} | fields
    world.change("app-0", containers=pod.containers, generation=pod.generation + 1, **fields)


def pending(reason, **fields):
    return {"resize_pending": ResizeCondition(reason, "no room", NOW, **fields)}


def in_progress(reason=""):
    return {"resize_in_progress": ResizeCondition(reason, reason, NOW)}


@pytest.mark.parametrize(
    ("state", "after", "or_recreate", "in_place"),
    [
        ({}, 10, HoldReason.RESIZING, HoldReason.RESIZING),
        (pending("Deferred"), 299, HoldReason.RESIZING, HoldReason.RESIZING),
        (pending("Deferred"), 300, ActionType.EVICT, HoldReason.RESIZE_FAILING),
        (pending("Infeasible"), 0, ActionType.EVICT, HoldReason.RESIZE_INFEASIBLE),
        (pending("Unheard"), 0, ActionType.EVICT, HoldReason.RESIZE_FAILING),
        (in_progress(), 3599, HoldReason.RESIZING, HoldReason.RESIZING),
        (in_progress(), 3600, ActionType.EVICT, HoldReason.RESIZE_FAILING),
        (in_progress("Error"), 299, HoldReason.RESIZING, HoldReason.RESIZING),
        (in_progress("Error"), 300, ActionType.EVICT, HoldReason.RESIZE_FAILING),
    ],
)
def test_what_follows_each_answer_of_the_kubelet(state, after, or_recreate, in_place):
    for mode, step in ((IPOR, or_recreate), ("InPlace", in_place)):
        world = lone(mode)
        show_resize(world, **state)
        world.now += after
        assert world.steps() == {"app-0": step}


def test_B12_a_revised_resize_is_not_judged_by_the_verdict_or_the_clock_of_the_last():
    world = lone(IPOR, "900m")
    world.change("app-0", generation=1)
    show_resize(world, **pending("Infeasible", observed_generation=2))
    world.now += 1000
    show_resize(lone(IPOR, "500m", world))
    assert world.steps() == {"app-0": HoldReason.RESIZING}
    world.change("app-0", **pending("Deferred", observed_generation=3))
    assert world.plan().review_at == world.now + 300


def test_a_waiting_resize_is_called_back_when_the_target_returns():
    world = lone(IPOR, "900m")
    show_resize(world, **pending("Deferred"))
    world.now += 1000
    assert lone(IPOR, "100m", world).steps() == {"app-0": ActionType.RESIZE}


@pytest.mark.parametrize(
    ("cause", "mode", "at_once", "later"),
    [
        (Cause.REFUSED, IPOR, ActionType.EVICT, ActionType.RESIZE),
        pytest.param(Cause.TRANSIENT, IPOR, HoldReason.RETRYING, ActionType.RESIZE, id="N29"),
        (Cause.REFUSED, "InPlace", HoldReason.RESIZE_REFUSED, ActionType.RESIZE),
        (
            Cause.NODE_CAPACITY,
            "InPlace",
            HoldReason.RESIZE_INFEASIBLE,
            HoldReason.RESIZE_INFEASIBLE,
        ),
    ],
)
def test_what_follows_a_refused_patch(cause, mode, at_once, later):
    world = lone(mode)
    world.refuse(cause)
    assert world.steps() == {"app-0": at_once}
    world.now += 100
    assert world.steps() == {"app-0": later}
    assert lone(mode, "150m", world).steps() == {"app-0": ActionType.RESIZE}


def test_a_kill_that_a_resize_has_answered_is_no_further_reason():
    world = World(replicas=1, requests="/1Gi", limits="/1Gi")
    world.oom("app-0")
    show_resize(lone(IPOR, recommendation("/2Gi", "/1Gi"), world), applied=True)
    assert lone(IPOR, recommendation("/2100Mi", "/1Gi"), world).steps() == {}
    world.restart()
    assert world.steps() == {}
    assert lone("Recreate", recommendation("2/2Gi", "2/1Gi"), world).steps() == {
        "app-0": ActionType.EVICT
    }


def test_a_rescue_does_not_wait_on_a_deferred_resize():
    world = World(replicas=1, requests="/1Gi", limits="/1Gi")
    world.oom("app-0")
    show_resize(lone(IPOR, "/2Gi", world), **pending("Deferred"))
    assert world.steps() == {"app-0": ActionType.EVICT}


def test_a_resize_that_restarts_is_held_like_an_eviction():
    app = container(resizePolicy=[{"resourceName": "memory", "restartPolicy": "RestartContainer"}])
    world = World(replicas=1, containers=[app])
    assert world.autoscale("200m/100Mi", mode=IPOR).steps() == {"app-0": ActionType.RESIZE}
    assert world.autoscale("/200Mi", mode=IPOR).steps() == {"app-0": HoldReason.TOO_FEW_REPLICAS}
    world.change("app-0", annotations={"karpenter.sh/do-not-disrupt": "true"})
    assert world.steps() == {"app-0": HoldReason.DO_NOT_EVICT}


@pytest.mark.parametrize(
    ("mode", "gates", "step"),
    [
        ("InPlace", "InPlace=false", HoldReason.UPDATE_MODE),
        (IPOR, "InPlaceOrRecreate=false", ActionType.EVICT),
        ("Initial", "", HoldReason.UPDATE_MODE),
    ],
)
def test_modes_and_feature_gates(mode, gates, step):
    assert lone(mode, world=World(replicas=1, gates=gates)).steps() == {"app-0": step}


def test_a_pod_that_has_not_started_is_not_resized():
    world = lone(IPOR)
    world.change("app-0", phase=Phase.PENDING, ready_since=None)
    assert world.steps() == {"app-0": HoldReason.NOT_STARTED}


def boosted(mode, **template):
    world = World(replicas=1, requests="400m/100Mi", annotations=BOOSTED, **template)
    boost = {"cpu": {"type": "Factor", "factor": 4, "durationSeconds": 60}}
    world.change("app-0", ready_since=NOW)
    return lone(mode, "200m/200Mi", world, startupBoost=boost)


@pytest.mark.parametrize(("mode", "cpu"), [("Off", 100), ("Initial", 200), ("Recreate", 200)])
def test_a_boost_ends_in_every_mode_once_the_pod_has_been_ready_long_enough(mode, cpu):
    world = boosted(mode)
    assert world.steps() == {"app-0": HoldReason.BOOSTED}
    world.now = world.plan().review_at
    assert world.now == NOW + 60
    assert world.steps(can_resize=False) == {"app-0": HoldReason.IN_PLACE_UNAVAILABLE}
    (action,) = world.act().values()
    assert (action.type, action.obsolete_annotations) == (ActionType.UNBOOST, tuple(BOOSTED))
    assert action.sizing.proposed["app"].requests["cpu"] == cpu


def test_a_pod_is_not_evicted_while_its_unboost_takes_effect():
    world = boosted("Recreate")
    world.now += 60
    show_resize(world, annotations={})
    assert world.steps() == {"app-0": HoldReason.RESIZING}


def test_a_boosted_pod_that_is_killed_before_it_is_ready_is_still_rescued():
    world = boosted("Recreate", limits="/100Mi")
    world.change("app-0", ready_since=None)
    world.oom("app-0")
    assert world.steps() == {"app-0": ActionType.EVICT}


@pytest.mark.parametrize(
    ("target", "step"), [("100m", HoldReason.BOOSTED), ("50m", ActionType.EVICT)]
)
def test_a_boosted_pod_without_a_node_goes_only_for_a_smaller_boosted_one(target, step):
    boost = {"cpu": {"type": "Factor", "factor": 10}}
    world = lone(IPOR, target, startupBoost=boost)
    world.change(
        "app-0",
        containers=records.pod(requests="1/100Mi").containers,
        annotations=BOOSTED | {"vpaUpdates": "cpu"},
        statuses=(),
        node="",
        phase=Phase.PENDING,
        ready_since=None,
        unschedulable=True,
    )
    assert world.steps() == {"app-0": step}
