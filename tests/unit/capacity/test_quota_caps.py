import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from plumb_common.capacity.cap import Cap
from plumb_common.capacity.pod_totals import pod_totals
from plumb_common.capacity.quota.share import SUCCESSOR_WAITS
from plumb_common.model import Autoscaler
from plumb_common.objects.meta import OwnerReference
from plumb_common.objects.pod import Phase
from plumb_common.objects.updater_state import UPDATER_STATE, EvictedPod, StoredState
from plumb_common.objects.vpa import VPA
from plumb_common.quantity import GI
from tests.support.capacity import NAMESPACE, World


@pytest.fixture
def world():
    return World()


def cpu_cap(world, pod):
    return world.ceiling(pod).get("cpu")


def cpu_of(pod):
    return pod_totals(pod).requests["cpu"]


def test_N31_replicas_share_what_other_pods_leave(world):
    world.quota({"cpu": "4", "limits.memory": "6Gi"})
    other = world.workload("other", requests="1")
    world.start(other)
    world.update(world.start(other), phase=Phase.SUCCEEDED)
    workload = world.workload(kind="StatefulSet", replicas=3)
    cause = "ResourceQuota budget, shared by 3 replicas"
    expected = {Cap("cpu", "requests", 1000, cause), Cap("memory", "limits", 2 * GI, cause)}
    assert set(world.caps(world.arriving(workload))) == expected
    assert set(world.caps(world.start(workload))) == expected


def test_a_rollout_keeps_room_for_one_more_pod_as_written(world):
    world.quota({"requests.cpu": "2100m"})
    assert cpu_cap(world, world.arriving(world.workload(replicas=2))) == 1000


def test_a_jobs_first_pod_leaves_room_for_the_rest(world):
    world.quota({"cpu": "2"})
    assert cpu_cap(world, world.arriving(world.workload(kind="Job", replicas=4))) == 500


def priority(operator, *values):
    scope = {"scopeName": "PriorityClass", "operator": operator, "values": values}
    return {"scopeSelector": {"matchExpressions": [scope]}}


@pytest.mark.parametrize(
    ("scope", "cap"),
    [
        ({"scopes": ["NotBestEffort"]}, 1000),
        ({"scopes": ["NotTerminating"]}, 2000),
        ({"scopes": ["Terminating"]}, None),
        (priority("In", "high"), 2000),
        (priority("Exists"), 2000),
        (priority("NotIn", "high"), None),
        (priority("DoesNotExist"), None),
    ],
)
def test_scopes_pick_both_the_pod_and_those_it_shares_with(world, scope, cap):
    world.quota({"cpu": "2"}, **scope)
    world.start(world.workload("other", kind="Job", requests="1", activeDeadlineSeconds=60))
    workload = world.workload(kind="StatefulSet", priorityClassName="high")
    assert cpu_cap(world, world.arriving(workload)) == cap


def test_a_best_effort_pod_is_not_brought_under_a_quota(world):
    world.quota({"limits.cpu": "2"}, scopes=["NotBestEffort"])
    assert world.ceiling(world.arriving(world.workload(requests=None))) == {"cpu": 0, "memory": 0}


def test_admission_heeds_a_status_that_is_ahead_of_the_pod_cache(world):
    world.quota({"cpu": "2"}, used={"cpu": "1700m"})
    assert cpu_cap(world, world.arriving(world.workload())) == 300


def test_a_quota_never_takes_a_pod_below_its_template(world):
    world.quota({"cpu": "1"})
    workload = world.workload(replicas=5, requests="600m")
    assert cpu_cap(world, world.arriving(workload)) == cpu_cap(world, world.start(workload)) == 600


def test_no_share_moves_while_a_pod_is_replaced(world):
    world.quota({"cpu": "4"})
    own, other = (world.workload(name, kind="StatefulSet", replicas=2) for name in "ab")
    watched, sibling = (world.start(own, "500m") for _ in range(2))
    neighbours = [world.start(other, "1") for _ in range(2)]
    seen = {cpu_cap(world, watched)}
    for workload, pod, size in ((own, sibling, "1"), *((other, n, "1") for n in neighbours)):
        world.update(pod, deleting=True)
        seen.add(cpu_cap(world, watched))
        world.delete(pod)
        seen.add(cpu_cap(world, watched))
        world.start(workload, size)
        seen.add(cpu_cap(world, watched))
    assert seen == {1000}


def test_running_pods_shrink_for_their_own_replicas_but_not_for_a_neighbour(world):
    world.quota({"cpu": "2100m"})
    workload = world.workload(replicas=2)
    pod, _ = (world.start(workload, "1") for _ in range(2))
    neighbour = world.start(world.workload("other", replicas=5))
    assert cpu_cap(world, pod) == 1000
    world.delete(neighbour)
    world.workload("other", replicas=0)
    world.workload(replicas=3)
    assert cpu_cap(world, pod) == 700


def test_only_the_successor_of_a_marked_pod_counts_on_its_room(world):
    world.quota({"cpu": "1"}, used={"cpu": "750m"})
    workload = world.workload(replicas=3)
    pod, other, _ = (world.start(workload, "250m") for _ in range(3))

    def offered(*evicted):
        state = msgspec.json.encode(StoredState(1, "", evicted=evicted)).decode()
        autoscaler = Autoscaler(
            VPA, NAMESPACE, "app", workload.ref, annotations={UPDATER_STATE: state}
        )
        caps = world.capacity.caps_for(world.arriving(workload), autoscaler)
        return min(cap.amount for cap in caps)

    pod = world.update(pod, annotations={SUCCESSOR_WAITS: "now"})
    assert offered() == 300  # The cache has yet to show the eviction.
    world.update(other, deleting=True)
    assert offered() == 250  # It was refused, and another pod is replaced.
    world.update(other)
    world.update(pod, deleting=True)
    assert offered() == 300
    world.delete(pod)
    gone = EvictedPod(
        pod.uid, 0, workload.kind, workload.name, "", True, True, {}, (250, 0, 0, 0), 3, 0, ()
    )
    assert offered(gone) == 300  # The quota's status has yet to show that it is gone.
    world.start(workload, "300m")
    world.update(other, deleting=True)
    assert offered() == 200


WORKLOADS = st.tuples(
    st.sampled_from(["ReplicaSet", "StatefulSet"]),
    st.integers(1, 4),
    st.integers(50, 300),
    st.integers(300, 3000),
)


@settings(max_examples=60)
@given(st.lists(WORKLOADS, min_size=1, max_size=3), st.integers(0, 5000))
def test_workloads_grow_into_a_shared_quota_and_come_to_rest(specs, slack):
    """Every eviction is a gain, and only a marked pod's successor has to wait."""
    world, pods = World(), []
    hard = slack + sum(replicas * written for _, replicas, written, _ in specs)
    world.quota({"cpu": f"{hard}m"})
    for number, (kind, replicas, written, wanted) in enumerate(specs):
        workload = world.workload(
            f"w{number}", kind=kind, replicas=replicas, requests=f"{written}m"
        )
        pods += [(world.start(workload), workload, written, wanted) for _ in range(replicas)]

    def free():
        return hard - sum(map(cpu_of, world.cluster.pods))

    def replace_if_it_gains(pod, workload, written, wanted):
        size = min(wanted, cpu_cap(world, pod))
        assert size >= cpu_of(pod)
        if size == cpu_of(pod) or not (room := world.room(pod, f"{size}m")):
            return pod
        if room.waits_for_quota:
            pod = world.update(pod, annotations={SUCCESSOR_WAITS: "now"})
        world.update(pod, deleting=True)
        if workload.kind == "StatefulSet":
            world.delete(pod)
        size = min(wanted, cpu_cap(world, world.arriving(workload)))
        if room.waits_for_quota:
            world.delete(pod)
        assert cpu_of(pod) < size <= free()
        successor = world.start(workload, f"{size}m")
        world.delete(pod)
        return successor

    for _ in range(12):
        before, pods = pods, [(replace_if_it_gains(*entry), *entry[1:]) for entry in pods]
    assert pods == before


def test_a_deployments_pods_are_its_own_across_replica_sets(world):
    world.quota({"cpu": "2100m"})
    deployment = world.workload(kind="Deployment", replicas=2)
    owner = OwnerReference("Deployment", deployment.name)
    old, new = (replace(world.workload(name), owner=owner) for name in ("old", "new"))
    for replica_set in (old, new):
        world.cluster.workloads["ReplicaSet"].put(replica_set)
    world.start(old, "1")
    autoscaler = Autoscaler(VPA, NAMESPACE, "app", deployment.ref)
    assert [cap.amount for cap in world.capacity.caps_for(world.start(new), autoscaler)] == [1000]


def test_a_new_daemon_sets_first_pod_leaves_room_for_every_node(world):
    world.quota({"cpu": "2"})
    for name in "abcd":
        world.node(name)
    assert cpu_cap(world, world.arriving(world.workload(kind="DaemonSet"))) == 500
