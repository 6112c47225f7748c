from plumb_cli.explain.prospects import Updater
from plumb_updater.decide import Outlook
from plumb_updater.flags import UpdaterFlags
from tests.support.manifests import container_policy, recommendation
from tests.support.planning import World


def prospects(world):
    updater = Updater(world.sizing, UpdaterFlags(), Outlook(), [], "")
    return {each.pod: each for each in updater.prospects(world.autoscaler, world.now)}


def test_a_pod_at_a_limit_that_may_not_rise_is_not_said_to_be_on_target():
    world = World(requests="/1Gi", limits="/1Gi")
    world.oom("app-2")
    fixed = [container_policy(controlledValues="RequestsOnly")]
    found = prospects(world.autoscale(recommendation("/2Gi", "/2Gi", "/3Gi"), policies=fixed))
    assert {each.next for each in found.values()} == {"nothing"}
    assert "was OOM-killed, but controlledValues RequestsOnly" in found["app-2"].why
    assert found["app-0"].why.endswith("of the adjusted target")
