import pytest

from plumb_cli.explain.budgets import Budget
from plumb_cli.explain.forecast import Updater
from plumb_common.objects.selectors import LabelSelector
from plumb_sandbox import Node
from plumb_updater.decide import ClusterLimits
from plumb_updater.flags import UpdaterFlags
from tests.support import records
from tests.support.manifests import container, container_policy, recommendation
from tests.support.planning import World


def forecasts(world, budgets=()):
    updater = Updater(world.sizing, UpdaterFlags(), ClusterLimits(), budgets, "")
    return {each.pod: each for each in updater.forecast(world.autoscaler, world.now)}


def test_a_pod_at_a_limit_that_may_not_rise_is_not_said_to_be_on_target():
    world = World(requests="/1Gi", limits="/1Gi")
    world.oom("app-2")
    fixed = [container_policy(controlledValues="RequestsOnly")]
    found = forecasts(world.autoscale(recommendation("/2Gi", "/2Gi", "/3Gi"), policies=fixed))
    assert {each.next for each in found.values()} == {"nothing"}
    assert "was OOM-killed, but controlledValues RequestsOnly" in found["app-2"].why
    assert found["app-0"].why.endswith("of the adjusted target")


def test_the_planners_reason_for_a_hold_is_passed_on():
    world = World("DaemonSet", limits="/100Mi").autoscale("/200Mi")
    world.add(labels={"controller-revision-hash": "new"}, ready_since=None)
    held = forecasts(world)["app-0"]
    assert (held.next, held.reason) == ("held", "RolloutUnhealthy")
    assert "another revision" in held.held_by


def test_a_pod_over_its_cap_is_said_to_be_due_for_that():
    world = World(requests="100m/1Gi").autoscale(recommendation("/10Gi", "/9Gi", "/12Gi"))
    name = world.add(world.plan().actions[0][1].sizing, node="", unschedulable=True)
    nodes = world.sizing.capacity.nodes
    nodes.put(records.decoded(nodes.kind, Node("small", memory="8Gi").manifest()))
    assert forecasts(world)[name].why.startswith("the pod requests more memory than")


@pytest.mark.parametrize(
    ("restarts", "outcome"),
    [("NotRequired", ("resize", "")), ("RestartContainer", ("held", "PodDisruptionBudget"))],
)
def test_a_spent_disruption_budget_holds_only_a_resize_that_restarts(restarts, outcome):
    app = container(resizePolicy=[{"resourceName": "cpu", "restartPolicy": restarts}])
    world = World(containers=[app]).autoscale("200m", mode="InPlace")
    spent = Budget(world.autoscaler.namespace, "spent", LabelSelector(), disruptions_allowed=0)
    first = forecasts(world, [spent])["app-0"]
    assert (first.next, first.reason) == outcome
