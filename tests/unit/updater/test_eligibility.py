import pytest
from msgspec.structs import replace

from plumb_common.conditions import condition
from plumb_common.model import EvictionRequirement
from plumb_common.objects.pod import Phase
from plumb_common.times import HOUR
from plumb_sandbox import Node
from plumb_updater.decide import ActionType, HoldReason, Trigger, UpdateRules
from plumb_updater.decide.diffs import ResourceDiff, difference, meets
from plumb_updater.decide.triggers import reason_for
from tests.support import capacity, records
from tests.support.manifests import container, container_policy, recommendation
from tests.support.planning import NOW, World

WIDE = recommendation("/2Gi", "/500Mi", "/3Gi")


def set_quota(world, hard):
    quotas = world.sizing.capacity.quotas
    quotas.put(records.decoded(quotas.kind, capacity.quota(records.NAMESPACE, hard)))


def cpu(request, target, lower=None, upper=None, container="app"):
    return ResourceDiff(container, "cpu", request, target, lower, upper)


@pytest.mark.parametrize(
    ("gap", "age", "trigger"),
    [
        (cpu(100, 200, 150, 300), 0, Trigger.OUTSIDE_BOUNDS),
        (cpu(301, 200, 150, 300), 0, Trigger.OUTSIDE_BOUNDS),
        (cpu(None, 200), 0, Trigger.OUTSIDE_BOUNDS),
        (cpu(150, 200, 150, 300), 12 * HOUR - 1, None),
        (cpu(150, 200, 150, 300), 12 * HOUR, Trigger.DRIFT),
        (cpu(1000, 1100), 12 * HOUR, Trigger.DRIFT),
        (cpu(1000, 1099), 12 * HOUR, None),
        pytest.param(cpu(100, 100, 20, 50), 12 * HOUR, None, id="N02"),
    ],
)
def test_a_pod_is_due_outside_its_bounds_or_after_drifting(gap, age, trigger):
    need = reason_for([gap], age, UpdateRules())
    assert (need and need.trigger) == trigger


def test_the_difference_is_of_pod_totals_and_adds_up_over_resources():
    gaps = [cpu(100, 200), cpu(300, 300, container="b"), ResourceDiff("app", "memory", 100, 50)]
    assert difference(gaps) == 0.25 + 0.5


def test_growth_comes_first_then_the_larger_change():
    gaps = {
        "near": cpu(300, 200, 200, 200),
        "far": cpu(900, 200, 200, 200),
        "up": cpu(190, 200, 200),
    }
    order = sorted(gaps, key=lambda name: reason_for([gaps[name]], 0, UpdateRules()).priority)
    assert order == ["up", "far", "near"]


def test_one_container_must_meet_all_eviction_requirements():
    both = [EvictionRequirement(("cpu",), True), EvictionRequirement(("cpu", "memory"), False)]
    assert meets(both, [cpu(100, 200), ResourceDiff("app", "memory", 200, 100)])
    assert not meets(both, [cpu(100, 200), ResourceDiff("other", "memory", 200, 100)])
    assert not meets(both[:1], [cpu(100, 100)])
    assert meets(both, [cpu(None, 100)])


def test_a_drifting_pod_is_reviewed_when_it_is_old_enough():
    world = World().autoscale(recommendation("150m", "50m", "300m"))
    assert world.steps() == {}
    world.now = world.plan().review_at
    assert world.now == NOW + 11 * HOUR
    assert ActionType.EVICT in world.steps().values()


@pytest.mark.parametrize(
    ("kill", "options", "steps"),
    [
        ({}, {}, {"app-2": ActionType.EVICT}),
        pytest.param({"ago": 700}, {}, {}, id="stale"),
        pytest.param({"ran_for": 601}, {}, {}, id="not-quick"),
        pytest.param({}, {"policies": [container_policy(mode="Off")]}, {}, id="off"),
        pytest.param(
            {},
            {"policies": [container_policy(controlledValues="RequestsOnly")]},
            {},
            id="same-limit",
        ),
    ],
)
def test_an_oom_is_a_reason_only_if_it_is_current_and_the_limit_would_rise(kill, options, steps):
    world = World(requests="/900Mi", limits="/1Gi").autoscale(WIDE, **options)
    world.oom("app-2", **kill)
    assert world.steps() == steps


def test_N55_a_killed_pod_waits_for_a_target_that_knows_of_the_kill():
    world = World(requests="100m/1Gi", limits="/1Gi")
    world.oom("app-2", ago=0)
    assert world.autoscale("200m/1Gi").steps()["app-2"] is HoldReason.OOM_NOT_LEARNT
    assert world.autoscale("200m/1030Mi").steps()["app-2"] is HoldReason.OOM_NOT_LEARNT
    assert world.autoscale("200m/1300Mi").steps()["app-2"] is ActionType.EVICT


def test_N55_a_bump_that_starts_from_the_request_is_applied_at_once():
    world = World(requests="/1000Mi", limits="/4000Mi")
    world.oom("app-2", ago=0)
    stale, raised = recommendation("/1300Mi", "/900Mi"), recommendation("/1400Mi", "/1200Mi")
    assert world.autoscale(stale).steps() == {"app-2": HoldReason.OOM_NOT_LEARNT}
    assert world.autoscale(raised).steps()["app-2"] is ActionType.EVICT


def test_a_target_that_is_capped_just_above_the_kill_is_applied_after_a_moment():
    world = World(requests="/1Gi", limits="/1Gi").autoscale(recommendation("/1030Mi", "/1Gi"))
    world.oom("app-2", ago=0)
    world.now = world.plan().review_at
    assert world.now <= NOW + 3
    assert world.steps() == {"app-2": ActionType.EVICT}


@pytest.mark.parametrize(
    ("cause", "options"),
    [
        ("RequestsOnly", {"policies": [container_policy(controlledValues="RequestsOnly")]}),
        ("memory-limit-ceiling", {"settings": {"memory_limit_ceiling": "1Gi"}}),
        ("maxAllowed", {"policies": [container_policy(max_allowed="/900Mi")]}),
    ],
)
@pytest.mark.parametrize("mode", ["Recreate", "InPlace"])
def test_a_kill_at_a_limit_that_may_not_rise_is_reported(cause, options, mode):
    world = World(requests="/900Mi", limits="/1Gi")
    world.oom("app-2")
    assert world.autoscale(WIDE, mode=mode).plan().conditions == ()
    plan = world.autoscale(WIDE, mode=mode, **options).plan()
    (reported,) = plan.conditions
    assert reported.type == "OOMNotRescued"
    assert cause in reported.message
    world.now = plan.review_at
    assert world.plan().conditions == ()


@pytest.mark.parametrize(
    ("advice", "step"),
    [
        (recommendation("25m", "25m", "36"), HoldReason.HISTORY_LOADING),
        (recommendation("25m", "25m", "300m"), ActionType.EVICT),
        (recommendation("2", "25m", "36"), ActionType.EVICT),
    ],
)
def test_an_old_pod_within_its_bounds_does_not_shrink_on_a_short_history(advice, step):
    world = World(requests="1").autoscale(advice)
    world.now += 13 * HOUR
    world.autoscaler = replace(world.autoscaler, conditions=(condition("LowConfidence"),))
    assert world.steps()["app-0"] is step


def test_a_kill_under_a_pod_level_limit_is_reported_too():
    world = World(requests="/1Gi", resources={"limits": {"memory": "1Gi"}}).autoscale(WIDE)
    world.oom("app-2")
    assert [each.type for each in world.plan().conditions] == ["OOMNotRescued"]


def test_update_windows_that_cannot_be_read_allow_no_disruption():
    world = World().autoscale("200m", settings={"update_windows": "Sat 22:00-06:00 Berlin"})
    assert set(world.steps().values()) == {HoldReason.OUTSIDE_WINDOW}
    assert "invalid" in world.plan().conditions[0].message


def test_N21_nothing_shrinks_while_history_is_loading():
    world = World(requests="200m")
    for target, step in (("100m", HoldReason.HISTORY_LOADING), ("300m", ActionType.EVICT)):
        world.autoscale(target)
        world.autoscaler = replace(world.autoscaler, conditions=(condition("FetchingHistory"),))
        assert world.steps()["app-0"] is step


def test_a_one_off_plan_says_what_happens_to_each_pod_and_sizes_one_shape_once(monkeypatch):
    world = World(replicas=50).autoscale("200m")
    size, calls = world.sizing.size, []
    monkeypatch.setattr(world.sizing, "size", lambda *args: calls.append(args) or size(*args))
    first, second, *_ = map(str, world.planner.plan(world.autoscaler, NOW).decisions)
    assert first.startswith("evict: container app requests 100m cpu, for a target of 200m")
    assert second.startswith("held: An evicted pod's replacement is checked first")
    assert len(calls) == 1


@pytest.mark.parametrize(("hard", "due"), [("903m", False), ("1", True)])
def test_a_cap_that_lifts_a_little_is_no_reason(hard, due):
    world = World("StatefulSet", replicas=3, requests="300m").autoscale("500m")
    set_quota(world, {"cpu": hard})
    assert bool(world.steps()) is due


def grown(size, replicas, wanted):
    """Pods that were written with 100m/100Mi, limits included, and now run at `size`."""
    world = World("StatefulSet", replicas=0, limits="100m/100Mi")
    world.cluster.workloads["StatefulSet"].put(replace(world.owner, replicas=wanted))
    containers = records.pod(requests=size, limits=size).containers
    for _ in range(replicas):
        world.add(containers=containers, statuses=())
    return world


@pytest.mark.parametrize(("replicas", "wanted"), [(3, 3), (3, 4), (30, 31)])
@pytest.mark.parametrize(
    ("mode", "verb"), [("Recreate", ActionType.EVICT), ("InPlace", ActionType.RESIZE)]
)
def test_pods_that_fill_a_quota_make_room_after_a_scale_up(mode, verb, replicas, wanted):
    world = grown("1/100Mi", replicas, wanted).autoscale(recommendation("2", "1", "3"), mode=mode)
    set_quota(world, {"cpu": str(replicas)})
    assert (verb in world.steps().values()) is (wanted > replicas)


@pytest.mark.parametrize("mode", ["Recreate", "InPlaceOrRecreate"])
def test_N30_no_memory_limit_goes_below_the_target_to_make_room_in_a_quota(mode):
    world = grown("100m/1Gi", 3, 4).autoscale("/1Gi", mode=mode)
    world.now += 13 * HOUR
    set_quota(world, {"limits.memory": "3Gi"})
    assert world.act() == {}


def test_a_pod_capped_below_its_template_is_kept_since_its_replacement_would_not_fit_the_quota():
    world = grown("50m/1Gi", 3, 3).autoscale("1/500Mi")
    set_quota(world, {"cpu": "150m"})
    assert set(world.steps().values()) == {HoldReason.NO_ROOM}


def test_a_pod_that_its_node_caps_below_its_template_is_kept_too():
    world = grown("50m/1Gi", 1, 1).autoscale("1/500Mi", update_policy={"minReplicas": 1})
    nodes = world.sizing.capacity.nodes
    nodes.put(records.decoded(nodes.kind, Node("node", cpu="90m").manifest()))
    assert world.steps() == {"app-0": HoldReason.NO_ROOM}


def test_no_resize_is_sent_that_would_change_nothing():
    def pair(size):
        return [container(name, size, size) for name in ("app", "b")]

    world = World("StatefulSet", replicas=0, containers=pair("/100Mi"))
    world.cluster.workloads["StatefulSet"].put(replace(world.owner, replicas=2))
    for _ in range(2):
        world.add(containers=records.pod(containers=pair("/1Gi")).containers, statuses=())
    world.autoscale([recommendation("/1Gi"), recommendation("/3Gi", container="b")], mode="InPlace")
    set_quota(world, {"memory": "4Gi"})
    assert set(world.steps().values()) == {HoldReason.NO_DIFFERENCE}


def test_N31_a_pod_that_no_node_can_hold_any_more_is_replaced():
    world = grown("100m/10Gi", 2, 2).autoscale(recommendation("/10Gi", "/9Gi", "/12Gi"))
    nodes = world.sizing.capacity.nodes
    nodes.put(records.decoded(nodes.kind, Node("small", memory="8Gi").manifest()))
    world.change("app-1", node="", phase=Phase.PENDING, ready_since=None, unschedulable=True)
    assert world.steps() == {"app-1": ActionType.EVICT}


@pytest.mark.parametrize(
    ("factor", "cordoned", "step"),
    [(2, False, ActionType.EVICT), (3, False, HoldReason.NO_ROOM), (1, True, HoldReason.NO_ROOM)],
)
def test_N31_a_pod_that_shrinks_needs_room_for_its_replacement_too(factor, cordoned, step):
    boost = {"cpu": {"type": "Factor", "factor": factor}}
    world = World(requests="2").autoscale("1", startupBoost=boost)
    nodes = world.sizing.capacity.nodes
    node = records.decoded(nodes.kind, Node("node", cpu="8").manifest())
    nodes.put(replace(node, cordoned=cordoned))
    assert world.steps()["app-0"] is step


@pytest.mark.parametrize("limits", [None, "500m/100Mi"])
def test_the_room_kept_for_a_rollout_counts_what_the_template_leaves_to_defaults(limits):
    world = World(replicas=0, requests=None, limits=limits)
    if limits is None:
        world.sizing.limit_ranges.put(records.limit_range(default="500m/100Mi"))
    world.cluster.workloads["ReplicaSet"].put(replace(world.owner, replicas=3))
    for _ in range(3):
        world.add(containers=records.pod(requests="1", limits="1").containers, statuses=())
    set_quota(world, {"cpu": "3500m"})
    assert world.autoscale("2").steps() == {}


@pytest.mark.parametrize("mode", ["Recreate", "InPlaceOrRecreate"])
def test_N10_a_fraction_of_a_byte_is_no_reason(mode):
    world = World(requests="1/1.2Gi", limits="1/1.2Gi")
    policy = container_policy(controlledValues="RequestsOnly")
    assert world.autoscale("/2Gi", mode=mode, policies=[policy]).steps() == {}


def test_a_pod_that_an_oom_keeps_pending_is_resized():
    world = World(limits="/100Mi").autoscale("/200Mi", mode="InPlaceOrRecreate")
    world.oom("app-0")
    world.change("app-0", phase=Phase.PENDING, ready_since=None)
    assert world.steps()["app-0"] is ActionType.RESIZE


@pytest.mark.parametrize("mode", ["Recreate", "InPlace"])
@pytest.mark.parametrize(
    ("settings", "limit", "right"),
    [
        ({}, "1Gi", None),
        ({}, "3Gi", None),
        ({}, "512Mi", None),
        ({"memory_limit_policy": "never-lower"}, "2000Mi", "2Gi"),
        ({"memory_limit_policy": "ratio:1.5"}, "1Gi", "768Mi"),
        ({"memory_limit_policy": "ratio:2.1"}, "1Gi", None),
        ({"memory_limit_ceiling": "1000Mi"}, "1Gi", "1000Mi"),
    ],
)
def test_a_wrong_limit_makes_a_pod_due(mode, settings, limit, right):
    world = World(requests="/1Gi", limits="/2Gi").autoscale("/512Mi", mode=mode, settings=settings)
    sized = records.pod(requests="/512Mi", limits=f"/{limit}").containers
    for pod in list(world.cluster.pods):
        world.change(pod.name, containers=sized, statuses=())
    limits = [action.sizing.proposed["app"].limits for action in world.act().values()]
    assert limits[:1] == ([records.amounts(f"/{right}")] if right else [])
