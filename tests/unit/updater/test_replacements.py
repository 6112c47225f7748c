import pytest
from msgspec.structs import replace

from plumb_common.objects.pod import Phase
from plumb_common.objects.updater_state import Failure
from plumb_common.times import DAY
from plumb_updater.decide import ActionType, HoldReason
from plumb_updater.decide.state.stored import restored
from tests.support import records
from tests.support.planning import World

STRANDED = {"node": "", "phase": Phase.PENDING, "ready_since": None, "unschedulable": True}


def evict_one(world):
    ((name, action),) = world.act().items()
    world.remove(name)
    return action.sizing


def failure(world):
    found = [each.reason for each in world.plan().conditions if each.type == "UpdateBackoff"]
    return found[0] if found else None


def test_each_good_replacement_lets_one_more_eviction_run_at_once():
    world, waves = World(replicas=20).autoscale("200m"), []
    while actions := world.act():
        waves.append(len(actions))
        for name, action in actions.items():
            world.remove(name)
            world.add(action.sizing)
    assert waves == [1, 2, 4, 8, 5]


def test_N20_the_backoff_doubles_and_is_read_back_from_its_condition():
    world, pauses = World(replicas=10).autoscale("200m"), []
    for _ in range(9):
        evict_one(world)
        world.add()
        assert set(world.steps().values()) == {HoldReason.BACKOFF}
        plan = world.plan()
        stored = restored(replace(world.autoscaler, conditions=plan.conditions)).backoff
        assert stored == world.state.backoff == restored(world.stored()).backoff
        pauses.append((plan.review_at - world.now) / 60)
        world.now = plan.review_at
    assert pauses == [5, 10, 20, 40, 80, 160, 320, 360, 360]


def test_U06_without_a_webhook_a_short_backoff_reaches_seven_pods_in_three_minutes():
    world = World(replicas=10, rules={"eviction_backoff": 1}).autoscale("200m")
    originals, end = {pod.name for pod in world.cluster.pods}, world.now + 180
    while world.now < end:
        evict_one(world)
        world.add()
        world.now = world.plan().review_at
    assert len(originals - {pod.name for pod in world.cluster.pods}) >= 7


def test_a_webhook_that_was_a_moment_behind_costs_one_short_pause():
    world, pauses = World().autoscale("200m"), []
    for _ in range(2):
        evict_one(world)
        world.add(annotations={"vpaObservedContainers": "app"})
        pauses.append(world.plan().review_at - world.now)
        world.now += pauses[-1]
    assert pauses == [5, 600]


def test_a_new_pod_that_the_webhook_has_sized_ends_the_backoff():
    world = World().autoscale("200m")
    sizing = evict_one(world)
    unchanged = world.add()
    assert failure(world) is Failure.UNCHANGED
    world.now += 10
    world.remove(unchanged)
    world.add(sizing)
    assert failure(world) is None
    assert ActionType.EVICT in world.steps().values()


@pytest.mark.parametrize("expected", [Failure.PENDING, Failure.REFUSED])
def test_a_replacement_that_does_not_land_stops_evictions_until_it_does(expected):
    world = World(replicas=10).autoscale("200m")
    sizing = evict_one(world)
    stranded = world.add(sizing, **STRANDED) if expected is Failure.PENDING else ""
    assert (world.act(), failure(world)) == ({}, None)
    world.now = world.plan().review_at
    assert (world.act(), failure(world)) == ({}, expected)
    world.remove(stranded)
    world.add(sizing)
    assert failure(world) is None


def test_a_late_replacement_that_finds_no_node_is_reported_as_that():
    world = World().autoscale("200m")
    sizing = evict_one(world)
    world.now = world.plan().review_at
    assert failure(world) is Failure.REFUSED
    world.add(sizing, **STRANDED)
    assert failure(world) is Failure.PENDING


def test_no_pod_is_evicted_to_grow_while_a_sibling_has_no_node():
    world = World(replicas=10).autoscale("200m")
    world.change("app-0", **STRANDED)
    assert set(world.steps().values()) == {HoldReason.NOT_STARTED, HoldReason.NO_ROOM}


def test_a_slow_shutdown_and_a_scale_down_are_no_failures():
    world = World("StatefulSet").autoscale("200m")
    (name,) = world.act()
    world.change(name, deleting=True, grace_ends=world.now + 3600)
    world.plan()
    world.now += 3600
    assert (world.act(), failure(world)) == ({}, None)
    world.remove(name)
    world.cluster.workloads["StatefulSet"].put(replace(world.owner, replicas=3))
    assert (len(world.act()), failure(world)) == (1, None)


@pytest.mark.parametrize(("replicas", "evicted"), [(4, 1), (3, 0)])
def test_a_pod_that_never_ends_holds_up_no_more_than_its_part_of_the_budget(replicas, evicted):
    world = World("StatefulSet", replicas=replicas).autoscale("200m")
    (name,) = world.act()
    world.change(name, deleting=True, grace_ends=world.now + 30)
    world.now = world.plan().review_at
    assert (len(world.act()), failure(world)) == (evicted, None)


def test_an_eviction_that_got_no_answer_counts_until_it_is_sure_not_to_have_happened():
    world = World(replicas=3).autoscale("200m")
    world.send()
    assert world.act() == {}
    world.now = world.plan().review_at
    assert (len(world.act()), failure(world)) == (1, None)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("expected", [Failure.REFUSED, Failure.PENDING, Failure.NOT_READY])
def test_no_pod_is_evicted_while_one_that_was_has_no_ready_replacement(expected, restarts):
    world = World(replicas=8).autoscale("200m")
    sizing = evict_one(world)
    fields = {Failure.PENDING: STRANDED, Failure.NOT_READY: {"ready_since": None}}.get(expected)
    late = world.add(sizing, **fields) if fields else ""
    for _ in range(48):
        if restarts:
            world.restart()
        assert world.act() == {}
        world.now += 1800
    assert failure(world) is expected
    world.remove(late)
    world.add(sizing)
    assert (failure(world), len(world.act())) == (None, 2)


def test_a_replacement_that_is_slow_to_start_holds_up_no_crashing_pod():
    world = World(replicas=8, limits="/100Mi").autoscale("/200Mi")
    world.add(evict_one(world), ready_since=None)
    world.now += 3600
    world.oom("app-5")
    world.change("app-5", ready_since=None)
    assert (failure(world), list(world.act())) == (Failure.NOT_READY, ["app-5"])


@pytest.mark.parametrize("stuck", [STRANDED, {"ready_since": None}], ids=["Pending", "unready"])
def test_a_stuck_replacement_holds_no_rescue_of_a_crashing_pod(stuck):
    world = World(replicas=8, limits="/100Mi").autoscale("/200Mi")
    world.add(evict_one(world), **stuck)
    for wait in (0, 60, 3600, DAY):
        world.plan()
        world.now += wait
    world.oom("app-5")
    world.change("app-5", ready_since=None)
    assert world.steps()["app-5"] is ActionType.EVICT


def test_a_custom_owner_that_is_gone_is_not_awaited_for_ever():
    world = World("StatefulSet", replicas=0, limits="/100Mi").autoscale("/200Mi")

    def batch(name):
        owner = replace(world.owner, kind="PodSet", name=name, replicas=None, rollout=None)
        owner = replace(owner, owner=records.owned_by(world.owner))
        world.cluster.ownership.workload_changed(None, owner)
        return owner, [world.add(owner=records.owned_by(owner)) for _ in range(4)]

    first, pods = batch("first")
    assert len(world.act()) == 1
    for name in pods:
        world.remove(name)
    world.cluster.ownership.workload_changed(first, None)
    for _ in range(3):
        world.plan()
        world.now += DAY
    batch("second")
    assert len(world.act()) == 1


def test_a_scale_up_that_waits_for_a_node_is_not_a_failed_replacement():
    world = World(limits="/100Mi").autoscale("/200Mi")
    sizing = evict_one(world)
    new = world.add(sizing, ready_since=None)
    world.plan()
    world.cluster.workloads["ReplicaSet"].put(replace(world.owner, replicas=5))
    world.now += 1
    world.add(sizing, **STRANDED)
    world.now += 10
    world.change(new, ready_since=world.now)
    world.plan()
    world.now += 100
    assert failure(world) is None


def test_each_replacement_is_judged():
    world = World(replicas=8, limits="/100Mi").autoscale("/200Mi").trust(1)
    actions = world.act()
    assert len(actions) == 2
    for name in actions:
        world.remove(name)
    sizing = next(iter(actions.values())).sizing
    world.now += 1
    good = world.add(sizing, ready_since=None)
    world.plan()
    world.now += 1
    world.add(sizing, ready_since=None)  # never Ready
    world.plan()
    assert len({each.replacement for each in world.state.evictions.values()}) == 2
    world.now += 20
    world.change(good, ready_since=world.now)
    world.plan()
    assert len(world.state.evictions) == 1
