"""What holds for a plan as a whole."""

from msgspec.structs import replace

from plumb_sandbox import Node
from plumb_updater.decide import ActionType, HoldReason
from plumb_updater.decide.checks.table import CHECKS
from tests.support import records
from tests.support.planning import World


def test_every_reason_for_a_hold_is_in_the_table():
    listed = {reason for check in CHECKS for reason in check.reasons}
    assert set(HoldReason) - listed == {HoldReason.BOOSTED}  # Such a pod is not due.


def test_planning_twice_from_one_state_gives_one_plan():
    world = World().autoscale("200m")
    (name,) = world.act()
    world.remove(name)
    world.add()
    before = world.state
    first, second = (world.planner.plan(world.autoscaler, world.now, before) for _ in range(2))
    assert (before.backoff, list(before.evictions)) == (None, [name])
    assert first.state == second.state != before
    assert first.decisions == second.decisions


def test_a_search_for_room_that_reaches_its_bound_goes_on_in_the_next_plans():
    world = World(replicas=6).autoscale("2")
    nodes = world.sizing.capacity.nodes
    for number in range(6):
        node = Node(f"node-{number}", "2", labels={"own": str(number)})
        nodes.put(records.decoded(nodes.kind, node.manifest()))
        placement = records.pod(nodeSelector=node.labels).placement
        world.change(f"app-{number}", node=node.name, placement=placement)
        if number < 5:
            world.cluster.pods.put(replace(records.pod(f"other-{number}"), node=node.name))
    assert world.steps(node_visits=2)["app-5"] is HoldReason.RETRYING
    later = [world.steps(node_visits=2)["app-5"] for _ in range(5)]
    assert ActionType.EVICT in later
