import pytest

from plumb_common.capacity.room import Reservations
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
    assert (bool(room), room.successor_waits) == (True, True)
    assert not world.room(pod, "500m").successor_waits
