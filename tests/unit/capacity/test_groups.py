import pytest

from plumb_common.capacity.node_groups.groups import template_among
from plumb_common.objects.node import NODES
from plumb_common.objects.scaler_status import SCALER_STATUS, ScaledGroup
from plumb_sandbox import Node
from tests.support.capacity import NOW, World, status_config_map, status_yaml
from tests.support.records import decoded

PROSE = """\
Cluster-autoscaler status at 2026-01-05 11:00:00.5 +0100 CET:
Cluster-wide:
  Health:      Healthy (ready=5 unready=0 (resourceUnready=0) notStarted=0 registered=5)
  ScaleUp:     NoActivity (ready=5 registered=5)

NodeGroups:
  Name:        workers
  Health:      Healthy (ready=5 registered=5 cloudProviderTarget=5 (minSize=3, maxSize=10))
               LastProbeTime:      2026-01-05 10:00:00.5 +0000 UTC m=+1.0
  ScaleUp:     NoActivity (ready=5 cloudProviderTarget=5)
  ScaleDown:   NoCandidates (candidates=0)

  Name:        spot
  Health:      Healthy (ready=0 registered=0 cloudProviderTarget=0 (minSize=0, maxSize=4))
  ScaleUp:     Backoff (ready=0 cloudProviderTarget=0)
"""
GKE = "https://example.invalid/zones/{}/instanceGroups/gke-prod-web-{}-grp"


def read(text):
    return decoded(SCALER_STATUS, status_config_map(text))


def headroom(world, name, now=NOW):
    sizes = world.capacity.node_groups.sizes(now)
    group = sizes.groups[name]
    return sizes.headroom(group, template_among(group.nodes))


def test_both_forms_of_the_status_read_alike():
    modern, prose = read(status_yaml({"workers": (3, 10, 5)})), read(PROSE)
    assert modern.written == prose.written == NOW
    assert modern.groups == (ScaledGroup("workers", 5, 3, 10),)
    assert prose.groups == (*modern.groups, ScaledGroup("spot", 0, 0, 4, failing=True))


@pytest.mark.parametrize("text", ["", "autoscalerStatus: Initializing\nnodeGroups: []"])
def test_a_status_without_groups_is_empty(text):
    assert read(text).groups == ()


@pytest.mark.parametrize("text", ["nodeGroups: [", "just words", "nodeGroups: [{health: 3}]"])
def test_a_garbled_status_is_unreadable(text):
    with pytest.raises(ValueError, match=r"YAML|Expected"):
        read(text)


def test_a_heartbeat_does_not_change_a_node():
    manifest = Node("a").manifest()
    before = decoded(NODES, manifest)
    manifest["metadata"]["resourceVersion"] = "2"
    manifest["status"]["conditions"][0]["lastHeartbeatTime"] = "2026-01-05T10:00:00Z"
    assert decoded(NODES, manifest) == before


@pytest.mark.parametrize(
    ("groups", "maxima"),
    [
        pytest.param({"web": (0, 5, 1)}, {"web": 5}, id="same name"),
        pytest.param({"eks-web-large-1a2b": (0, 5, 1)}, {"web-large": 5}, id="longest name"),
        pytest.param(
            {GKE.format("a", "1a2b"): (0, 5, 1), GKE.format("b", "3c4d"): (0, 2, 0)},
            {"web": 7},
            id="zones add up",
        ),
        pytest.param({"eks-web-db-1a2b": (0, 5, 1)}, {}, id="two pools match"),
        pytest.param({"eks-webby-1a2b": (0, 5, 1)}, {}, id="part of a word"),
        pytest.param({"eks-web-gpu-1a2b": (0, 5, 0)}, {}, id="an empty namesake"),
        pytest.param({"asg-7": (0, 5, 1), "eks-db-1": (0, 9, 1)}, {"db": 5}, id="mapped by flag"),
    ],
)
def test_pools_join_groups_only_without_doubt(groups, maxima):
    world = World("--node-group-name=db=asg-7")
    for pool in ("web", "web-large", "db"):
        world.node(pool, pool=pool)
    world.status(groups)
    found = world.capacity.node_groups.sizes(NOW).groups.values()
    assert {g.name: g.scaled.max_size for g in found if g.nodes and g.scaled} == maxima


def test_a_group_counts_at_its_target_until_the_status_goes_stale():
    world = World("--cores-total=0:100", "--memory-total=0:0", "--node-pool-label=team")
    world.node("a", "8/16Gi", labels={"team": "web"})
    world.node("stray", "4/8Gi")
    world.status({"web": (3, 10, 5), "empty": (0, 3, 0)})
    assert world.capacity.node_groups.sizes(NOW).left == {"cpu": 56}
    assert headroom(world, "web") == (5, "its maximum size")
    assert headroom(world, "web", NOW + 3600) == (11, "--cores-total")


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--cores-total=0:23", (1, "--cores-total")),
        ("--cores-total=0:4", (0, "--cores-total")),
        ("--memory-total=0:48", (2, "--memory-total")),
        ("--gpu-total=l4:0:8", (3, "--gpu-total")),
        ("--max-nodes-total=5", (4, "--max-nodes-total")),
    ],
)
def test_the_tightest_limit_is_named(flag, expected):
    world = World(flag)
    world.node("a", "8/16Gi", pool="web", gpus=2, labels={"cluster-api/accelerator": "l4"})
    world.status({"web": (0, 10, 1)})
    assert headroom(world, "web") == expected


def test_a_karpenter_pool_is_bounded_by_its_limits():
    world = World()
    world.node("a", "8/16Gi", labels={"karpenter.sh/nodepool": "general"})
    node_pool = {
        "metadata": {"name": "general"},
        "spec": {"limits": {"cpu": 30, "memory": "1Ti"}},
        "status": {"resources": {"cpu": "8", "memory": "16Gi"}},
    }
    world.put(world.capacity.node_groups.node_pools, node_pool)
    assert headroom(world, "general") == (2, "its NodePool's cpu limit")
