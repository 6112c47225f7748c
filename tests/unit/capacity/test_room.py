import pytest

from plumb_common.capacity.result import Reservations
from plumb_common.objects.pod import ContainerStatus, Phase, ResizeCondition
from tests.support import records
from tests.support.capacity import NOW, World


def full_pool(*flags):
    """Two nodes of four cores, each with a pod of one core and a neighbour of two."""
    world = World(*flags)
    workload, neighbours = world.workload(replicas=2), world.workload("other", requests="2")
    pods = []
    for name in "ab":
        world.node(name, pool="workers")
        world.start(neighbours, node=name)
        pods.append(world.start(workload, "1", node=name))
    return world, pods


def test_a_pods_own_space_counts_as_freed():
    world, (pod, _) = full_pool()
    assert world.room(pod, "2").node == "a"
    assert world.room(pod, "2001m/1Gi").reason == (
        "no node that the pod may run on has room for 2 CPU and 1Gi memory, "
        "and no node group that would hold it is known to scale up"
    )


def test_a_deferred_resize_is_no_proof_of_room():
    world, (pod, _) = full_pool()
    world.delete(pod)
    pod = world.update(
        world.start(world.workload(replicas=2), "3", node="a"),
        statuses=(ContainerStatus("app", records.resources("1")),),
        resize_pending=ResizeCondition("Deferred", "no room", NOW),
    )
    assert not world.room(pod, "3")
    assert world.room(pod, "2").node == "a"
    world.node("empty")
    assert world.room(pod, "3").node == "empty"


def test_a_finished_pod_takes_no_room():
    world, (pod, _) = full_pool()
    world.update(world.cluster.pods.get(pod.namespace, "other-0"), phase=Phase.SUCCEEDED)
    assert world.room(pod, "4")


def test_a_pod_on_an_over_full_node_can_shrink_in_place_but_its_replacement_needs_another():
    world, (pod, _) = full_pool()
    world.start(world.workload("intruder"), "3", node="a")
    assert world.room(pod, "500m").node == "b"
    world.start(world.workload("intruder"), "1", node="b")
    assert not world.room(pod, "500m")
    assert world.room(pod, "500m", in_place=True)


@pytest.mark.parametrize(
    "obstacle",
    [
        {"unschedulable": True},
        {"ready": False},
        {"pods": 0},
        {"taints": [{"key": "dedicated", "effect": "NoExecute"}]},
        {"taints": [{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}]},
    ],
)
def test_another_node_helps_only_if_it_takes_pods_now(obstacle):
    world, (pod, _) = full_pool()
    world.node("empty", **obstacle)
    assert not world.room(pod, "3")
    world.node("empty")
    assert world.room(pod, "3").node == "empty"


def test_a_resize_and_a_daemon_need_room_on_their_own_node():
    world, (pod, _) = full_pool()
    world.node("empty")
    daemon = world.start(world.workload("agent", kind="DaemonSet"), node="a")
    assert world.room(pod, "3", in_place=True).reason.startswith("node a has no room")
    assert world.room(daemon, "3").reason.startswith("node a has no room")


@pytest.mark.parametrize(
    ("flags", "status", "reason"),
    [
        ([], {"groups": {"workers": (0, 2, 2)}}, "workers is held by its maximum size"),
        (["--cores-total=0:11"], {}, "workers is held by --cores-total"),
        ([], {"scale_up": "Backoff"}, "workers is held by failing scale-ups"),
        ([], {"written": NOW - 3600}, "is known to scale up"),
    ],
)
def test_why_no_node_can_be_added(flags, status, reason):
    world, (pod, _) = full_pool(*flags)
    world.status(**{"groups": {"workers": (0, 9, 2)}} | status)
    assert world.room(pod, "3").reason.endswith(reason)


def test_a_new_node_has_to_hold_the_daemons_too():
    world, (pod, _) = full_pool()
    world.status({"workers": (0, 9, 2)})
    assert world.room(pod, "4").new_node.group == "workers"
    world.start(world.workload("agent", kind="DaemonSet"), node="a")
    assert not world.room(pod, "4")


@pytest.mark.parametrize(
    ("flags", "prepare"),
    [
        pytest.param([], lambda world: world.node("empty"), id="node"),
        pytest.param([], lambda world: world.status({"workers": (0, 3, 2)}), id="group maximum"),
        pytest.param(
            ["--cores-total=0:12"], lambda world: world.status({"workers": (0, 9, 2)}), id="cores"
        ),
        pytest.param(
            [], lambda world: (world.node("huge", "64/1Ti"), world.quota({"cpu": "9"})), id="quota"
        ),
    ],
)
def test_room_is_promised_once_in_a_pass(flags, prepare):
    world, (first, second) = full_pool(*flags)
    prepare(world)
    reserved = Reservations()
    assert world.room(second, "3", reserved)
    reserved.add(world.room(first, "3", reserved))
    assert not world.room(second, "3", reserved)


def test_a_quota_refuses_growth_beyond_what_is_left():
    world, (pod, _) = full_pool()
    world.quota({"cpu": "6500m"})
    assert world.room(pod, "1500m", in_place=True)
    assert world.room(pod, "1501m", in_place=True).reason == (
        "ResourceQuota budget has 500m of requests.cpu left, too little for the new size"
    )


def test_a_successor_that_does_not_fit_beside_its_predecessor_waits():
    world, (pod, _) = full_pool()
    world.quota({"cpu": "6500m"})
    room = world.room(pod, "1500m")
    assert (bool(room), room.waits_for_quota) == (True, True)
    assert not world.room(pod, "500m").waits_for_quota


def karpenter_pool(**fields):
    """One full node of a NodePool, and the pod on it."""
    world = World()
    world.node("a", labels={"karpenter.sh/nodepool": "general"})
    world.put(world.capacity.node_groups.node_pools, {"metadata": {"name": "general"}} | fields)
    world.start(world.workload("other", requests="3"), node="a")
    return world, world.start(world.workload(), "1", node="a")


@pytest.mark.parametrize(
    ("fields", "obstacle"),
    [
        ({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, ""),
        ({"spec": {"replicas": 1, "limits": {"nodes": 9}}}, "its NodePool's fixed replicas"),
        ({"spec": {"replicas": 0}}, "its NodePool's fixed replicas"),
        (
            {"status": {"conditions": [{"type": "Ready", "status": "False"}]}},
            "its NodePool not being ready",
        ),
        (
            {"metadata": {"name": "general", "deletionTimestamp": "2026-01-05T09:00:00Z"}},
            "its NodePool not being ready",
        ),
    ],
)
def test_a_node_pool_is_room_only_if_karpenter_would_launch_a_node_for_the_pod(fields, obstacle):
    world, pod = karpenter_pool(**fields)
    assert world.room(pod, "2").reason.rpartition("is held by ")[2] == obstacle
    assert world.capacity.node_may_come(world.start(world.workload(), "2"), NOW) == (not obstacle)


def test_a_pending_pod_waits_for_the_node_that_a_static_pool_lacks():
    world, _ = karpenter_pool(spec={"replicas": 2})
    assert world.capacity.node_may_come(world.start(world.workload(), "2"), NOW)


def with_fargate():
    world = World()
    world.node("ec2", "1/4Gi")
    taint = {"key": "eks.amazonaws.com/compute-type", "value": "fargate", "effect": "NoSchedule"}
    world.node("fargate-ip", "2/8Gi", labels={taint["key"]: "fargate"}, taints=[taint])
    return world


@pytest.mark.parametrize("tolerations", [[], [{"operator": "Exists"}]])
def test_a_fargate_pod_is_bounded_by_what_fargate_offers_and_not_by_todays_nodes(tolerations):
    world = with_fargate()
    workload = world.workload(schedulerName="fargate-scheduler", tolerations=tolerations)
    running = world.start(workload, "250m/512Mi", node="fargate-ip")
    for pod in (world.arriving(workload), running):
        assert world.ceiling(pod) == records.resources("16/122624Mi").requests
    assert world.room(running, "8/32Gi")
    assert world.room(running, "17/32Gi").reason.startswith("Fargate offers no node for 17 CPU")
    assert not world.capacity.fits_only_as_declared(world.start(workload, "8/32Gi"))


def test_a_fargate_node_is_no_room_for_a_pod_that_tolerates_everything():
    world = with_fargate()
    pod = world.start(world.workload(tolerations=[{"operator": "Exists"}]), "1/1Gi", node="ec2")
    assert world.ceiling(pod) == records.resources("1/4Gi").requests
    assert not world.room(pod, "2/1Gi")
