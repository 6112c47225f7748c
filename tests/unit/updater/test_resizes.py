import pytest
from msgspec.structs import replace

from plumb_common.objects.pod import Phase, ResizeCondition
from plumb_updater.decide import Reason, Verb
from plumb_updater.decide.ledger import Cause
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
    world.change("app-0", containers=pod.containers, generation=pod.generation + 1, **fields)


def pending(reason, **fields):
    return {"resize_pending": ResizeCondition(reason, "no room", NOW, **fields)}


def in_progress(reason=""):
    return {"resize_in_progress": ResizeCondition(reason, reason, NOW)}


@pytest.mark.parametrize(
    ("state", "after", "or_recreate", "in_place"),
    [
        ({}, 10, Reason.RESIZING, Reason.RESIZING),
        (pending("Deferred"), 299, Reason.RESIZING, Reason.RESIZING),
        (pending("Deferred"), 300, Verb.EVICT, Reason.RESIZE_FAILING),
        (pending("Infeasible"), 0, Verb.EVICT, Reason.RESIZE_INFEASIBLE),
        (pending("Unheard"), 0, Verb.EVICT, Reason.RESIZE_FAILING),
        (in_progress(), 3599, Reason.RESIZING, Reason.RESIZING),
        (in_progress(), 3600, Verb.EVICT, Reason.RESIZE_FAILING),
        (in_progress("Error"), 299, Reason.RESIZING, Reason.RESIZING),
        (in_progress("Error"), 300, Verb.EVICT, Reason.RESIZE_FAILING),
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
    assert world.steps() == {"app-0": Reason.RESIZING}
    world.change("app-0", **pending("Deferred", observed_generation=3))
    assert world.plan().review_at == world.now + 300


def test_a_waiting_resize_is_called_back_when_the_target_returns():
    world = lone(IPOR, "900m")
    show_resize(world, **pending("Deferred"))
    world.now += 1000
    assert lone(IPOR, "100m", world).steps() == {"app-0": Verb.RESIZE}


@pytest.mark.parametrize(
    ("cause", "mode", "at_once", "later"),
    [
        (Cause.REFUSED, IPOR, Verb.EVICT, Verb.RESIZE),
        pytest.param(Cause.PASSING, IPOR, Reason.RETRYING, Verb.RESIZE, id="N29"),
        (Cause.REFUSED, "InPlace", Reason.RESIZE_REFUSED, Verb.RESIZE),
        (Cause.NODE_CAPACITY, "InPlace", Reason.RESIZE_INFEASIBLE, Reason.RESIZE_INFEASIBLE),
    ],
)
def test_what_follows_a_refused_patch(cause, mode, at_once, later):
    world = lone(mode)
    world.act()
    world.ledger.resize_refused(world.pod("app-0"), cause, "no", world.now)
    assert world.steps() == {"app-0": at_once}
    world.now += 100
    assert world.steps() == {"app-0": later}
    assert lone(mode, "150m", world).steps() == {"app-0": Verb.RESIZE}


def test_a_kill_that_a_resize_has_answered_is_no_further_reason():
    world = World(replicas=1, requests="/1Gi", limits="/1Gi")
    world.oom("app-0")
    show_resize(lone(IPOR, recommendation("/2Gi", "/1Gi"), world), applied=True)
    assert lone(IPOR, recommendation("/2100Mi", "/1Gi"), world).steps() == {}


def test_a_rescue_does_not_wait_on_a_deferred_resize():
    world = World(replicas=1, requests="/1Gi", limits="/1Gi")
    world.oom("app-0")
    show_resize(lone(IPOR, "/2Gi", world), **pending("Deferred"))
    assert world.steps() == {"app-0": Verb.EVICT}


def test_a_resize_that_restarts_is_held_like_an_eviction():
    app = container(resizePolicy=[{"resourceName": "memory", "restartPolicy": "RestartContainer"}])
    world = World(replicas=1, containers=[app])
    assert world.autoscale("200m/100Mi", mode=IPOR).steps() == {"app-0": Verb.RESIZE}
    assert world.autoscale("/200Mi", mode=IPOR).steps() == {"app-0": Reason.TOO_FEW_REPLICAS}
    world.change("app-0", annotations={"karpenter.sh/do-not-disrupt": "true"})
    assert world.steps() == {"app-0": Reason.DO_NOT_EVICT}


@pytest.mark.parametrize(
    ("mode", "gates", "step"),
    [
        ("InPlace", "InPlace=false", Reason.UPDATE_MODE),
        (IPOR, "InPlaceOrRecreate=false", Verb.EVICT),
        ("Initial", "", Reason.UPDATE_MODE),
    ],
)
def test_modes_and_feature_gates(mode, gates, step):
    assert lone(mode, world=World(replicas=1, gates=gates)).steps() == {"app-0": step}


def test_a_pod_that_has_not_started_is_not_resized():
    world = lone(IPOR)
    world.change("app-0", phase=Phase.PENDING, ready_since=None)
    assert world.steps() == {"app-0": Reason.NOT_STARTED}


def boosted(mode, **template):
    world = World(replicas=1, requests="400m/100Mi", annotations=BOOSTED, **template)
    boost = {"cpu": {"type": "Factor", "factor": 4, "durationSeconds": 60}}
    world.change("app-0", ready_since=NOW)
    return lone(mode, "200m/200Mi", world, startupBoost=boost)


@pytest.mark.parametrize(("mode", "cpu"), [("Off", 100), ("Initial", 200), ("Recreate", 200)])
def test_a_boost_ends_in_every_mode_once_the_pod_has_been_ready_long_enough(mode, cpu):
    world = boosted(mode)
    assert world.steps() == {"app-0": Reason.BOOSTED}
    world.now = world.plan().review_at
    assert world.now == NOW + 60
    assert world.steps(can_resize=False) == {"app-0": Reason.IN_PLACE_UNAVAILABLE}
    (action,) = world.act().values()
    assert (action.verb, action.obsolete_annotations) == (Verb.UNBOOST, tuple(BOOSTED))
    assert action.sizing.proposed["app"].requests["cpu"] == cpu


def test_a_pod_is_not_evicted_while_its_unboost_takes_effect():
    world = boosted("Recreate")
    world.now += 60
    show_resize(world, annotations={})
    assert world.steps() == {"app-0": Reason.RESIZING}


def test_a_boosted_pod_that_is_killed_before_it_is_ready_is_still_rescued():
    world = boosted("Recreate", limits="/100Mi")
    world.change("app-0", ready_since=None)
    world.oom("app-0")
    assert world.steps() == {"app-0": Verb.EVICT}


@pytest.mark.parametrize(("target", "step"), [("100m", Reason.BOOSTED), ("50m", Verb.EVICT)])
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
