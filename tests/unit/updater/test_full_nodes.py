"""A pod that Plumb's size keeps Pending, where its template's would have been scheduled."""

import pytest
from msgspec.structs import replace

from plumb_common.capacity.pod_totals import pod_totals
from plumb_common.capacity.result import FitResult
from plumb_common.objects.pod import Phase
from plumb_common.sizing.annotations import DECLARED_RESOURCES, format_declared_resources
from plumb_common.sizing.result import Purpose
from plumb_common.times import HOUR, MINUTE
from plumb_sandbox import Node
from plumb_updater.decide import ActionType, HoldReason
from tests.support import records
from tests.support.capacity import POOL, status_config_map, status_yaml
from tests.support.planning import World
from tests.support.ties import mounting

STRANDED = {"node": "", "phase": Phase.PENDING, "ready_since": None, "unschedulable": True}


class Crowded(World):
    """One core of four is free, and pods that were written with 100m have been given two."""

    def __init__(self, kind="ReplicaSet", *, pending=1, taken="3", template=(), **options):
        super().__init__(kind, replicas=0, **dict(template))
        wanted = records.workload(kind, replicas=pending, **dict(template))
        self.cluster.workloads[kind].put(wanted)
        node, nodes = Node("node", "4", labels={POOL: "workers"}), self.sizing.capacity.nodes
        nodes.put(records.decoded(nodes.kind, node.manifest()))
        self.cluster.pods.put(replace(records.pod("other", requests=taken), node="node"))
        self.autoscale("2/1Gi", **options)
        for _ in range(pending):
            self.add(self.admission(), statuses=(), started=None, **STRANDED)

    def admission(self):
        return self.sizing.size(self._template, self.autoscaler, Purpose.ADMISSION)

    def admitted(self):
        return pod_totals(self._template, self.admission().proposed).requests

    def full_after(self, seconds):
        """Write the conditions as the updater would, and tell whether NodesFull is one."""
        self.now += seconds
        self.autoscaler = replace(self.autoscaler, conditions=self.plan().conditions)
        return self.autoscaler.condition("NodesFull") is not None


@pytest.mark.parametrize(
    ("mode", "verb"),
    [
        ("Recreate", ActionType.EVICT),
        ("InPlaceOrRecreate", ActionType.EVICT),
        ("InPlace", ActionType.RESIZE),
        ("Initial", ActionType.EVICT),
    ],
)
def test_a_pod_that_finds_no_node_gets_what_is_free_until_it_has_one(mode, verb):
    world = Crowded(mode=mode)
    assert (world.full_after(29), world.steps()) == (False, {})
    assert world.plan().review_at is not None
    assert world.full_after(1)
    (action,) = world.act().values()
    assert action.type is verb
    assert action.sizing.proposed["app"].requests == world.admitted() == records.amounts("1/1Gi")
    if verb is ActionType.EVICT:
        world.remove("app-0")
    assert world.full_after(1)
    world.remove("app-0")
    world.add(action.sizing)
    assert not world.full_after(1)
    assert ActionType.EVICT not in world.steps().values()
    assert world.admitted()["cpu"] == 2000


def test_pending_siblings_share_the_free_room():
    world = Crowded(pending=4)
    assert world.full_after(30)
    assert world.admitted()["cpu"] == 250


@pytest.mark.parametrize("taken", ["1", "3950m"])
def test_a_pod_that_is_pending_whatever_its_size_is_left_alone(taken):
    world = Crowded(taken=taken)
    assert (world.full_after(60 * MINUTE), world.steps()) == (False, {})


@pytest.mark.parametrize("bounds", [(0, 9, 1), (0, 2, 2)], ids=["may grow", "is growing"])
def test_a_node_autoscaler_gets_its_time(bounds):
    world = Crowded()
    statuses = world.sizing.capacity.node_groups.statuses
    for minutes, full in ((14, False), (1, True)):
        status = status_yaml({"workers": bounds}, written=world.now + minutes * MINUTE)
        statuses.put(records.decoded(statuses.kind, status_config_map(status)))
        assert world.full_after(minutes * MINUTE) is full


@pytest.mark.parametrize(
    ("kind", "template"),
    [
        ("Job", {"spec": {"backoffLimit": 0}}),
        ("ReplicaSet", {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}),
    ],
)
def test_a_pending_pod_that_may_not_be_evicted_is_resized(kind, template):
    world = Crowded(kind, template=template)
    world.full_after(30)
    assert world.steps() == {"app-0": ActionType.RESIZE}


def test_neither_eviction_requirements_nor_an_unbound_claim_keep_a_pod_pending():
    only_up = [{"resources": ["cpu"], "changeRequirement": "TargetHigherThanRequests"}]
    policy = {"evictionRequirements": only_up}
    world = Crowded("StatefulSet", template=mounting("new"), update_policy=policy)
    world.full_after(30)
    assert world.steps() == {"app-0": ActionType.EVICT}


def test_a_pod_whose_template_is_unknown_falls_back_on_what_it_declared():
    world = Crowded()
    world.cluster.workloads["ReplicaSet"].put(replace(world.owner, replicas=1, containers=()))
    declared = format_declared_resources({"app": records.resources("100m/100Mi")})
    world.change("app-0", annotations={DECLARED_RESOURCES: declared})
    world.full_after(30)
    assert world.steps() == {"app-0": ActionType.EVICT}


def test_no_resize_takes_the_room_that_a_replacement_was_promised():
    world = World(replicas=1).autoscale("1", mode="InPlace")
    nodes = world.sizing.capacity.nodes
    nodes.put(records.decoded(nodes.kind, Node("node", "2").manifest()))

    def step(promised):
        room = FitResult(node="node", on_node={"cpu": promised})
        return world.steps(reserved_room=lambda: [room])["app-0"]

    assert (step(1000), step(1001)) == (ActionType.RESIZE, HoldReason.AWAITING_REPLACEMENT)


@pytest.mark.parametrize("left", ["a replica short", "a paused rollout"])
def test_the_condition_ends_where_no_more_pods_are_coming(left):
    world = Crowded(mode="InPlace")
    assert world.full_after(30)
    world.remove("app-0")
    world.add(world.admission())
    if left == "a replica short":
        world.cluster.workloads["ReplicaSet"].put(replace(world.owner, replicas=2))
    else:
        parent = replace(world.owner, name="old", uid="old", replicas=1)
        parent = replace(parent, owner=world.pod("app-1").owner)
        world.cluster.workloads["ReplicaSet"].put(parent)
        world.add(world.admission(), owner=records.pod(owner=parent).owner)
    assert world.full_after(14 * MINUTE)
    assert not world.full_after(MINUTE)


def test_a_node_that_never_comes_costs_a_replica_ever_more_rarely():
    world, down = Crowded(update_policy={"minReplicas": 1}), 0
    statuses = world.sizing.capacity.node_groups.statuses
    for _ in range(24 * 60):
        status = status_yaml({"workers": (0, 9, 1)}, written=world.now)
        statuses.put(records.decoded(statuses.kind, status_config_map(status)))
        world.full_after(MINUTE)
        for name in world.act():
            world.remove(name)
            fits = world.admitted()["cpu"] <= 1000
            world.add(world.admission(), **({} if fits else STRANDED))
        down += any(pod.unschedulable for pod in world.cluster.pods)
    assert down < 3 * 60
    assert world.steps().popitem()[1] is HoldReason.BACKOFF
    world.remove("other")
    assert world.steps().popitem()[1] is ActionType.EVICT
    world.full_after(7 * HOUR)
    assert world.state.backoff is None
