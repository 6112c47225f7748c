import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from plumb_common.capacity.cap import Cap
from plumb_common.model import Autoscaler, ContainerRecommendation
from plumb_common.objects.pod import ContainerStatus
from plumb_common.objects.vpa import VPA
from plumb_common.quantity import GI
from tests.support import records
from tests.support.capacity import NAMESPACE, World

DEDICATED = {"key": "dedicated", "value": "db", "effect": "NoSchedule"}


def amounts(size):
    return records.resources(size).requests


def affinity(*terms):
    required = {"nodeSelectorTerms": list(terms)}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def term(key, operator, *values, on="matchExpressions"):
    return {on: [{"key": key, "operator": operator, "values": values}]}


def named(operator, node):
    return affinity(term("metadata.name", operator, node, on="matchFields"))


@pytest.fixture
def world():
    return World()


def test_N31_a_target_beyond_every_node_is_capped_and_the_cap_named(world):
    world.node("a", "2/7700M", pool="workers")
    recommendation = {"app": ContainerRecommendation({"memory": 9 * GI})}
    autoscaler = Autoscaler(VPA, NAMESPACE, "app", None, recommendation=recommendation)
    cap = Cap("memory", "requests", 7_700_000_000, "the size of node group workers")
    assert cap in world.capacity.caps_for(records.pod(), autoscaler)


def test_N31_an_oversized_pending_pod_is_capped_too(world):
    world.node("a", "2/7700M")
    assert world.ceiling(world.start(world.workload(), "1/9Gi"), "1/9Gi") == amounts("2/7700M")


@pytest.mark.parametrize(
    ("spec", "ceiling"),
    [
        ({}, "8/32Gi"),
        ({"nodeSelector": {"tier": "1"}}, "2/8Gi"),
        ({"nodeSelector": {"tier": "9"}}, None),
        ({"affinity": affinity(term("tier", "Lt", "3"))}, "4/16Gi"),
        ({"affinity": affinity(term("tier", "In", "1"), term("tier", "In", "2"))}, "4/16Gi"),
        ({"affinity": affinity({})}, None),
        ({"affinity": named("In", "small")}, "2/8Gi"),
        ({"affinity": named("NotIn", "large")}, "4/16Gi"),
        ({"tolerations": [{"operator": "Exists"}]}, "16/64Gi"),
        ({"tolerations": [DEDICATED]}, "16/64Gi"),
        ({"tolerations": [DEDICATED | {"value": "web"}]}, "8/32Gi"),
        ({"tolerations": [DEDICATED | {"effect": "NoExecute"}]}, "8/32Gi"),
    ],
)
def test_only_nodes_that_the_pod_may_run_on_count(world, spec, ceiling):
    world.node("small", "2/8Gi", labels={"tier": "1"})
    world.node("medium", "4/16Gi", labels={"tier": "2"})
    world.node("large", "8/32Gi", taints=[DEDICATED | {"effect": "PreferNoSchedule"}])
    world.node("database", "16/64Gi", taints=[DEDICATED])
    assert world.ceiling(world.arriving(world.workload(**spec))) == amounts(ceiling)


def test_a_gpu_pod_is_capped_to_a_gpu_node(world):
    world.node("plain", "64/256Gi")
    world.node("gpu", "4/16Gi", gpus=1)
    wanted = {"cpu": "32", "nvidia.com/gpu": "1"}
    assert world.ceiling(world.arriving(world.workload()), wanted) == amounts("4/16Gi")


@pytest.mark.parametrize(
    ("wanted", "ceiling"), [("12/4Gi", "16/8Gi"), ("1/30Gi", "4/32Gi"), ("16/32Gi", "4/32Gi")]
)
def test_cpu_and_memory_come_from_one_shape(world, wanted, ceiling):
    world.node("compute", "16/8Gi")
    world.node("memory", "4/32Gi")
    assert world.ceiling(world.arriving(world.workload()), wanted) == amounts(ceiling)


def test_daemon_sets_keep_their_room_for_as_long_as_they_exist(world):
    world.node("a")
    agents = world.workload("agent", kind="DaemonSet", requests="500m/1Gi")
    agent, pod = world.start(agents, node="a"), world.arriving(world.workload())
    world.start(world.workload("neighbour"), "2/8Gi", node="a")
    assert world.ceiling(pod) == amounts("3500m/15Gi")
    world.node("just-joined")
    world.delete(agent)
    assert world.ceiling(pod) == amounts("3500m/15Gi")
    world.cluster.workloads["DaemonSet"].remove(NAMESPACE, "agent")
    assert world.ceiling(pod) == amounts("4/16Gi")


def test_a_resize_that_the_node_has_not_accepted_does_not_lift_the_cap(world):
    world.node("a")
    pod = world.start(world.workload(), "5/20Gi", node="a")
    running_at = (ContainerStatus("app", records.resources("1/1Gi")),)
    assert world.ceiling(world.update(pod, statuses=running_at)) == amounts("4/16Gi")


def test_a_daemon_sets_pod_is_capped_to_its_node_beside_the_other_daemons(world):
    world.node("small", "2/8Gi")
    world.node("large", "64/256Gi")
    world.start(world.workload("other", kind="DaemonSet", requests="500m/1Gi"), node="small")
    agents = world.workload("agent", kind="DaemonSet")
    running = world.update(world.start(agents, "1/1Gi", node="small"), deleting=True)
    pinned = records.pod(affinity=named("In", "small")).placement
    successor = replace(world.arriving(agents), placement=pinned)
    assert world.ceiling(running) == world.ceiling(successor) == amounts("1500m/7Gi")


@pytest.mark.parametrize(("taken", "cap"), [("1500m/6Gi", "500m/2Gi"), ("2/8Gi", "100m/100Mi")])
def test_N31_a_daemon_sets_new_pod_gets_no_more_than_its_node_has_free(world, taken, cap):
    world.node("busy", "2/8Gi")
    world.start(world.workload("other"), taken, node="busy")
    agents = world.workload("agent", kind="DaemonSet")
    pinned = records.pod(affinity=named("In", "busy")).placement
    assert world.ceiling(replace(world.arriving(agents), placement=pinned)) == amounts(cap)
    pending = world.update(world.start(agents, "2/8Gi"), placement=pinned)
    assert world.ceiling(pending) == amounts(cap)


@pytest.mark.parametrize(
    "state",
    [
        {"unschedulable": True},
        {"ready": False},
        {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]},
    ],
)
def test_a_node_out_of_service_shrinks_no_pod_and_attracts_none(world, state):
    world.node("large", "16/64Gi", **state)
    workload = world.workload()
    running = world.start(workload, "8/32Gi", node="large")
    assert world.ceiling(running) == amounts("16/64Gi")
    world.node("small", "2/8Gi")
    assert world.ceiling(running) == amounts("8/32Gi")
    assert world.ceiling(world.arriving(workload)) == amounts("2/8Gi")


def test_a_pod_written_for_a_pool_at_zero_is_not_cut_down_to_the_nodes_in_sight(world):
    world.node("small", "2/8Gi")
    pod = world.arriving(world.workload(requests="1/60Gi"))
    assert world.ceiling(pod, "1/50Gi") == amounts("2/50Gi")


NODE_EVENTS = st.tuples(
    st.sampled_from("abcd"),
    st.sampled_from([None, "2/8Gi", "8/16Gi"]),
    st.sampled_from("xy"),
    st.booleans(),
)


@settings(max_examples=50)
@given(st.lists(NODE_EVENTS, max_size=12))
def test_cached_answers_equal_fresh_ones(events):
    live = World()
    pod = live.arriving(live.workload(nodeSelector={"zone": "x"}))
    for name, size, zone, ready in events:
        if size:
            live.node(name, size, labels={"zone": zone}, ready=ready)
        else:
            live.capacity.nodes.remove("", name)
        fresh = World()
        for node in live.capacity.nodes:
            fresh.capacity.nodes.put(node)
        assert live.caps(pod) == fresh.caps(pod)


def test_a_daemon_set_event_that_changes_no_size_walks_no_nodes(world, monkeypatch):
    daemons = replace(world.workload("agent", kind="DaemonSet"), replicas=50)
    world.cluster.workloads["DaemonSet"].put(daemons)
    pods = [world.start(daemons, node=world.node(f"n{n}").name) for n in range(50)]
    arriving = world.arriving(world.workload())
    world.caps(arriving)
    index, visited = world.capacity.index, []
    overhead = index.overhead
    monkeypatch.setattr(index, "overhead", lambda *args: visited.append(args) or overhead(*args))
    world.update(pods[0], deleting=True)
    world.caps(arriving)
    assert len(visited) <= 1
