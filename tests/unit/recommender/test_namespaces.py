import pytest
from msgspec.structs import replace

from plumb_common.cluster import Cluster
from plumb_common.model import GENERATED_ANNOTATION, Autoscaler, UpdateMode, generated_mark
from plumb_common.objects.meta import OwnerReference, Ref
from plumb_common.objects.namespace import Namespace
from plumb_common.objects.vpa import VPA
from plumb_common.objects.workload import JobState, Workload
from plumb_recommender.namespaces.opt_in import ENABLED_LABEL
from plumb_recommender.namespaces.plan import Create, Delete, changes_for, names_for

WEB = Workload("shop", "web", "Deployment", "apps/v1", uid="1")
REPLICAS = Workload(
    "shop", "web-1", "ReplicaSet", "apps/v1", owner=OwnerReference("Deployment", "web", "apps/v1")
)
ROLLOUT = OwnerReference("Rollout", "canary", "argoproj.io/v1alpha1", "2")
OURS = Autoscaler(
    VPA,
    "shop",
    "auto",
    WEB.ref,
    generation=1,
    annotations={GENERATED_ANNOTATION: generated_mark("auto", 1)},
)


def shop(*objects):
    cluster = Cluster()
    cluster.namespaces.put(Namespace("shop", {ENABLED_LABEL: "True"}))
    for found in objects:
        if isinstance(found, Workload):
            cluster.workloads[found.kind].put(found)
        else:
            cluster.autoscaler_stores[found.resource.kind].put(found)
    return cluster


def test_a_rollout_stands_for_its_replica_sets():
    cluster = shop(replace(REPLICAS, owner=ROLLOUT))
    assert changes_for(cluster, REPLICAS.ref) == []
    assert changes_for(cluster, ROLLOUT.ref("shop")) == [
        Create("auto-rollout-canary", ROLLOUT, UpdateMode.OFF)
    ]


def test_an_operators_deployment_has_its_own_vpa_unless_the_owner_has_a_users():
    operated = replace(WEB, owner=ROLLOUT)
    assert [change.name for change in changes_for(shop(operated), WEB.ref)] == [
        "auto-deployment-web"
    ]
    assert changes_for(shop(operated), ROLLOUT.ref("shop")) == []
    users = Autoscaler(VPA, "shop", "mine", ROLLOUT.ref("shop"))
    assert changes_for(shop(operated, users), WEB.ref) == []


@pytest.mark.parametrize("target", [WEB.ref, REPLICAS.ref])
@pytest.mark.parametrize("store", Cluster().autoscaler_stores.values())
def test_ours_yields_to_a_later_autoscaler_of_any_api(store, target):
    users = Autoscaler(store.kind.resource, "shop", "mine", target, created=100)
    cluster = shop(WEB, REPLICAS, OURS, users)
    assert cluster.ownership.winner_on(target) is users
    assert changes_for(cluster, WEB.ref) == [Delete(OURS)]


@pytest.mark.parametrize("users", [replace(OURS, name="copy"), replace(OURS, generation=2)])
def test_a_copied_or_edited_vpa_is_left_alone(users):
    assert changes_for(shop(WEB, users), WEB.ref) == changes_for(shop(users), WEB.ref) == []


@pytest.mark.parametrize(
    "workload", [replace(WEB, deleting=True), replace(WEB, kind="Job", job=JobState(0))]
)
def test_a_workload_that_is_over_gets_none(workload):
    assert changes_for(shop(workload), workload.ref) == []


def test_long_names_stay_legal_and_distinct():
    names = [names_for(Ref("shop", "Deployment", "a" * 227 + "." + end * 25)) for end in "bc"]
    [first], [second] = names
    assert first != second
    assert len(first) <= 253
    assert ".-" not in first
