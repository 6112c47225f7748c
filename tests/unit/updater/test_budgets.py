import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from plumb_common.objects.pod import Phase, ResizeCondition
from plumb_common.shard import Shard
from plumb_updater.cluster_budget import ClusterBudget
from plumb_updater.decide import ActionType, HoldReason, UpdaterState
from tests.support import records
from tests.support.manifests import container
from tests.support.planning import NOW, World

IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}


def counted(world, step, **limits):
    return list(world.steps(**limits).values()).count(step)


def proven(world):
    return world.trust(100)


@pytest.mark.parametrize(
    ("replicas", "tolerance", "allowed"), [(10, 0.5, 5), (3, 0.5, 1), (5, 0.1, 1), (4, 1, 4)]
)
@pytest.mark.parametrize(
    ("mode", "verb"), [("Recreate", ActionType.EVICT), ("InPlace", ActionType.RESIZE)]
)
def test_B11_the_tolerance_holds_while_the_cache_lags(mode, verb, replicas, tolerance, allowed):
    world = World(replicas=replicas, rules={"eviction_tolerance": tolerance})
    proven(world).autoscale("200m", mode=mode)
    assert [action.type for action in world.act().values()] == [verb] * allowed
    world.now += 600
    assert world.act() == {}


def test_N25_unready_pods_use_up_the_budget_and_go_first():
    world = proven(World()).autoscale("200m")
    for name in ("app-2", "app-3"):
        world.change(name, ready_since=None)
    assert set(world.act()) == {"app-2", "app-3"}


def test_N24_pods_that_are_all_unready_go_within_the_tolerance():
    world = proven(World(replicas=5)).autoscale("200m")
    for number in range(5):
        world.change(f"app-{number}", ready_since=None)
    assert counted(world, ActionType.EVICT) == 2


def test_rescues_that_cannot_be_made_in_place_evict_ready_pods_within_the_tolerance():
    world = proven(World(limits="/100Mi")).autoscale("/200Mi", mode="InPlaceOrRecreate")
    for number in range(4):
        world.oom(f"app-{number}")
    resizes = world.act()
    assert len(resizes) == 4
    for name, action in resizes.items():
        containers = records.with_sizing(world.pod(name), action.sizing).containers
        deferred = ResizeCondition("Deferred", "no room", NOW)
        world.change(name, containers=containers, resize_pending=deferred)
    assert counted(proven(world), ActionType.EVICT) == 2
    world.act()
    assert world.act() == {}


def test_missing_and_pending_replicas_do_not_hold_up_the_resize_that_makes_room_for_them():
    world = World(replicas=10, requests="2")
    for number in range(3):
        world.remove(f"app-{number}")
        world.change(f"app-{number + 3}", node="", phase=Phase.PENDING, ready_since=None)
    assert counted(world.autoscale("200m", mode="InPlace"), ActionType.RESIZE) == 4


def roll_out(world, replicas, new_replicas):
    """Put the ReplicaSet under a Deployment. Return the owner for pods of a second revision."""
    deployment = records.workload("Deployment", replicas=replicas)
    world.cluster.workloads["Deployment"].put(deployment)
    new = replace(world.owner, name="new", replicas=new_replicas)
    for revision in (world.owner, new):
        world.cluster.workloads["ReplicaSet"].put(
            replace(revision, owner=records.owned_by(deployment))
        )
    world.autoscaler = replace(world.autoscaler, target=deployment.ref)
    world.cluster.vpas.put(world.autoscaler)
    return records.owned_by(new)


@pytest.mark.parametrize(("ready_new_pods", "evicted"), [(0, 0), (1, 1), (4, 2)])
def test_N25_unready_pods_of_another_revision_count(ready_new_pods, evicted):
    world = proven(World(replicas=4)).autoscale("200m")
    sized = world.plan().actions[0][1].sizing
    new = roll_out(world, 8, 4)
    for number in range(4):
        world.add(sized, owner=new, ready_since=NOW if number < ready_new_pods else None)
    assert len(world.act()) == evicted
    assert world.act() == {}


@pytest.mark.parametrize("kind", ["ReplicaSet", "DaemonSet"])
def test_the_ooms_of_a_new_revision_evict_no_healthy_pod_of_the_old(kind):
    world = proven(World(kind, limits="/100Mi")).autoscale("/200Mi")
    revision = {"labels": {"controller-revision-hash": "new"}}
    if kind == "ReplicaSet":
        revision = {"owner": roll_out(world, 4, 1)}
    else:
        world.cluster.workloads[kind].put(replace(world.owner, replicas=5))
    first = world.add(**revision, ready_since=None)
    world.oom(first)
    (rescue,) = world.act().values()
    world.remove(first)
    assert set(world.steps().values()) == {HoldReason.ROLLOUT_UNHEALTHY}
    second = world.add(rescue.sizing, **revision, ready_since=None)
    assert set(world.steps().values()) == {HoldReason.ROLLOUT_UNHEALTHY}
    world.oom("app-0")
    assert world.steps()["app-0"] is ActionType.EVICT
    world.change(second, ready_since=NOW)
    assert HoldReason.ROLLOUT_UNHEALTHY not in world.steps().values()


def test_the_first_pod_of_a_rollout_is_rescued():
    world = World(limits="/100Mi").autoscale("/200Mi")
    first = world.add(owner=roll_out(world, 4, 1), ready_since=None)
    world.oom(first)
    assert world.steps()[first] is ActionType.EVICT


def test_a_crashing_pod_that_keeps_its_siblings_from_being_created_is_rescued():
    world = World("StatefulSet", replicas=3, limits="/100Mi").autoscale("/200Mi")
    world.remove("app-1")
    world.remove("app-2")
    world.oom("app-0")
    assert world.steps() == {"app-0": HoldReason.WORKLOAD_BUDGET}
    world.change("app-0", ready_since=None)
    assert world.steps() == {"app-0": ActionType.EVICT}


@pytest.mark.parametrize(
    ("policy", "evicted"), [("OrderedReady", {"app-1"}), ("Parallel", {"app-1", "app-10"})]
)
def test_no_pod_is_evicted_that_its_stateful_set_would_not_create_again(policy, evicted):
    world = World("StatefulSet", replicas=11, spec={"podManagementPolicy": policy})
    proven(world).autoscale("200m")
    for name in ("app-1", "app-10"):
        world.change(name, ready_since=None)
    assert set(world.act()) & {"app-1", "app-10"} == evicted


def test_B10_an_owner_that_names_no_size_keeps_the_one_it_had():
    world = proven(World(replicas=6)).autoscale("200m")
    world.cluster.workloads["ReplicaSet"].put(replace(world.owner, replicas=None))
    for name in world.act():
        world.remove(name)
    assert counted(world, HoldReason.WORKLOAD_BUDGET) == 3


@pytest.mark.parametrize(("restarts", "allowed"), [("NotRequired", 4), ("RestartContainer", 1)])
def test_the_budget_can_be_skipped_for_resizes_that_restart_nothing(restarts, allowed):
    app = container(resizePolicy=[{"resourceName": "cpu", "restartPolicy": restarts}])
    world = World(containers=[app], rules={"in_place_skip_disruption_budget": True})
    assert counted(world.autoscale("200m", mode="InPlace"), ActionType.RESIZE) == allowed


@pytest.mark.parametrize(
    ("spec", "allowed"),
    [
        ({"backoffLimit": 6}, 3),
        ({"backoffLimit": 0}, 0),
        ({"backoffLimitPerIndex": 1}, 0),
        ({"backoffLimit": 0, "podFailurePolicy": {"rules": [IGNORE, FAIL]}}, 5),
        ({"podFailurePolicy": {"rules": [FAIL, IGNORE]}}, 0),
    ],
)
def test_a_job_keeps_half_of_its_retries(spec, allowed):
    world = proven(World("Job", replicas=10, spec=spec)).autoscale("200m")
    assert counted(world, ActionType.EVICT) == allowed


def test_N21_the_cluster_budget_spares_rescues_and_resizes():
    world = World(limits="/100Mi").autoscale("/200Mi")
    world.oom("app-3")
    assert world.steps(disruptions_left=0)["app-3"] is ActionType.EVICT
    assert counted(world, HoldReason.CLUSTER_BUDGET, disruptions_left=0) == 3
    assert (
        counted(world.autoscale("/200Mi", mode="InPlace"), ActionType.RESIZE, disruptions_left=0)
        == 2
    )


@pytest.mark.parametrize(("pods", "a_minute"), [(10, 20), (6000, 30), (150_000, 750)])
def test_N21_the_cluster_budget_grows_with_the_cluster_and_refills(pods, a_minute):
    budget = ClusterBudget(0.005, 20)
    budget.managed_pods = pods
    for _ in range(a_minute):
        assert budget.left(NOW)
        budget.spend(NOW)
    assert (budget.left(NOW + 59), budget.left(NOW + 60)) == (0, a_minute)


def test_a_restart_does_not_refill_the_cluster_budget():
    world = World()
    world.change("app-0", deleting=True)
    world.change("app-1", deleting=True)
    world.add(annotations={"vpaUpdates": "cpu"}, created=NOW - 5)
    world.add(annotations={"vpaUpdates": "cpu"}, created=NOW - 500)
    budget = ClusterBudget(0, 20)
    budget.recall(world.cluster.pods, NOW)
    assert budget.left(NOW) == 18


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    replicas=st.integers(2, 9),
    tolerance=st.sampled_from([0, 0.25, 0.5, 0.8]),
    moves=st.lists(st.sampled_from(["act", "act", "show", "start", "restart"]), max_size=40),
)
def test_no_order_of_passes_lag_and_restarts_exceeds_the_tolerance(replicas, tolerance, moves):
    world = World(replicas=replicas, rules={"eviction_tolerance": tolerance}).autoscale("200m")
    unseen, starting = {}, []

    def show():
        name = next(iter(unseen))
        world.remove(name)
        starting.append(world.add(unseen.pop(name).sizing, phase=Phase.PENDING, ready_since=None))

    for move in [*moves, *["act", "show", "start"] * 2 * replicas]:
        world.now += 1
        if move == "act":
            unseen |= world.act()
        elif move == "show" and unseen:
            show()
        elif move == "start" and starting:
            world.change(starting.pop(0), phase=Phase.RUNNING, ready_since=world.now)
        elif move == "restart":
            while unseen:  # A new process lists afresh.
                show()
            world.state = UpdaterState()
        assert len(unseen) + len(starting) <= max(math.floor(replicas * tolerance), 1)
    assert world.steps() == {}


def test_shards_split_the_budget_of_the_whole_cluster_however_its_pods_are_spread():
    budgets = [ClusterBudget(0.005, 20, Shard(index, 2)) for index in range(2)]
    for budget, own in zip(budgets, (100, 10_100), strict=True):
        budget.managed_pods, budget.pods_of_other_shards = own, 10_200 - own
    assert [budget.left(0) for budget in budgets] == [26, 25]
