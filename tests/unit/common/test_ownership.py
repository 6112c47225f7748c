from hypothesis import given
from hypothesis import strategies as st

from plumb_common.cluster import Cluster, Scope
from plumb_common.model import Autoscaler, UpdateMode
from plumb_common.objects.meta import OwnerReference, Ref
from plumb_common.objects.pod import Pod
from plumb_common.objects.pod_wire import PODS
from plumb_common.objects.vpa import VPA
from plumb_common.objects.workload import Workload

KIND = "ReplicaSet"


def add_workload(cluster, name, parent=None):
    owner = OwnerReference(KIND, parent) if parent else None
    cluster.workloads[KIND].put(Workload("ns", name, KIND, "apps/v1", owner=owner))


def add_pod(cluster, name, owner):
    cluster.pods.put(Pod("ns", name, (), owner=OwnerReference(KIND, owner)))
    return cluster.pods.get("ns", name)


def add_autoscaler(cluster, name, target, **fields):
    cluster.vpas.put(Autoscaler(VPA, "ns", name, Ref("ns", KIND, target), **fields))
    return cluster.vpas.get("ns", name)


def test_N41_the_nearest_target_wins_and_the_farther_one_still_learns():
    cluster = Cluster()
    add_workload(cluster, "shard-0", "operator")
    add_workload(cluster, "shard-1", "operator")
    first, second = add_pod(cluster, "a", "shard-0"), add_pod(cluster, "b", "shard-1")
    far = add_autoscaler(cluster, "far", "operator", created=1)
    near = add_autoscaler(cluster, "near", "shard-1", created=2)
    assert cluster.ownership.pods_of(far) == [first]
    assert cluster.ownership.pods_of(near) == [second]
    assert cluster.ownership.pods_under(far.target) == [first, second]


def test_B5_the_oldest_acting_autoscaler_is_the_one_winner():
    cluster = Cluster()
    pod = add_pod(cluster, "a", "web")
    add_autoscaler(cluster, "watcher", "web", created=1, mode=UpdateMode.OFF)
    newer = add_autoscaler(cluster, "newer", "web", created=3)
    older = add_autoscaler(cluster, "older", "web", created=2, mode=UpdateMode.INITIAL)
    assert cluster.ownership.autoscaler_of(pod) == older
    assert cluster.ownership.pods_of(newer) == []


def test_an_autoscaler_outside_the_scope_owns_nothing():
    cluster = Cluster(scope=Scope(ignored=("ns",)))
    add_autoscaler(cluster, "web", "web")
    assert cluster.ownership.autoscaler_of(add_pod(cluster, "a", "web")) is None
    assert list(cluster.autoscalers()) == []


def test_N32_a_reference_without_controller_is_passed_over():
    pod = PODS.decode(
        b'{"metadata": {"ownerReferences": [{"kind": "Node", "name": "n"},'
        b'{"kind": "ReplicaSet", "name": "web", "controller": true}]}}'
    )
    assert pod.owner.name == "web"


names = st.sampled_from("abcde")


@given(st.lists(st.tuples(st.integers(0, 5), names, names), max_size=40))
def test_looking_up_and_looking_down_agree_after_any_changes_even_with_cycles(changes):
    cluster = Cluster()
    stores = (cluster.workloads[KIND], cluster.pods, cluster.vpas)
    for action, name, other in changes:
        if action < 3:
            (add_workload, add_pod, add_autoscaler)[action](cluster, name, other)
        else:
            stores[action - 3].remove("ns", name)
    for autoscaler in cluster.autoscalers():
        owned = [p.name for p in cluster.pods if cluster.ownership.autoscaler_of(p) == autoscaler]
        assert sorted(pod.name for pod in cluster.ownership.pods_of(autoscaler)) == sorted(owned)
