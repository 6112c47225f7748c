"""Upstream's updater conformance rows, against the real updater and webhook."""

import json
import time
from datetime import datetime

import pytest

from tests.support import cluster
from tests.support.injector import INJECT
from tests.support.manifests import container, limit_range, pdb, recommendation
from tests.support.stage import concurrent, name_of

pytestmark = pytest.mark.usefixtures("injector")

IPOR = "InPlaceOrRecreate"
KINDS = ("Deployment", "ReplicationController", "Job", "ReplicaSet", "StatefulSet", "CronJob")
UNFITTED = {"plumb.autoscaling/fit-to-cluster": "false"}


def rows(ids, *values):
    return [pytest.param(*row, id=id) for id, *row in zip(ids.split(), *values, strict=True)]


def for_both(target):
    return [recommendation(target), recommendation(target, container="second")]


@pytest.mark.parametrize("kind", rows("U01 U02 U03 U04 U05 U11 DaemonSet", (*KINDS, "DaemonSet")))
@concurrent
async def test_pods_outside_their_bounds_are_evicted(stage, kind):
    await stage.deploy(kind)
    await stage.autoscale("200m", mode="Auto")
    if "Job" in kind:  # It waits longer and longer before it replaces a pod.
        await stage.until(lambda: stage.evicted)
    else:
        await stage.sized("200m", "200m", "200m")
    assert stage.fewest_ready == 2
    (on_pod, *_) = await stage.until(lambda: stage.events("EvictedByVPA"))
    (on_vpa, *_) = await stage.until(lambda: stage.events("EvictedPod"))
    assert on_pod["involvedObject"]["uid"] in stage.originals
    assert (on_pod["type"], on_pod["source"]["component"]) == ("Normal", "vpa-updater")
    assert on_vpa["involvedObject"]["kind"] == cluster.VPA


@concurrent
async def test_U06_a_disruption_budget_holds_until_it_is_loosened(stage):
    await stage.deploy(replicas=10, requests="10m/10Mi")
    await stage.api.create(pdb(stage.namespace, maxUnavailable=0))
    await stage.autoscale("25m")
    await stage.reported("UpdateBlocked", "PodDisruptionBudget")
    await stage.stays_at(0)
    loosened = {"spec": {"maxUnavailable": 7}}
    await stage.api.patch("PodDisruptionBudget", "app", stage.namespace, loosened)
    await stage.until(lambda: stage.evicted >= 7)
    await stage.cleared("UpdateBlocked")
    assert stage.fewest_ready >= 5


@pytest.mark.parametrize(
    ("target", "type", "bounds"),
    [
        pytest.param("200m", "Container", {"max": "300m/1T"}, id="U07"),
        pytest.param("50m", "Container", {"min": "100m/0"}, id="U08"),
        pytest.param("200m", "Pod", {"max": "600m/2T"}, id="U09"),
        pytest.param("50m", "Pod", {"min": "200m/0"}, id="U10"),
    ],
)
@concurrent
async def test_a_pod_at_the_edge_of_a_limit_range_is_kept(stage, target, type, bounds):
    names = ("app", "second") if type == "Pod" else ("app",)
    await stage.api.create(limit_range(stage.namespace, type, **bounds))
    await stage.deploy(containers=[container(n, "100m/200Mi", "300m/400Mi") for n in names])
    await stage.autoscale([recommendation(target, container=name) for name in names])
    await stage.stays_at(0)


@pytest.mark.parametrize("kind", rows("U12 U13 U14 U15 U16 U17", KINDS))
@concurrent
async def test_a_lone_pod_is_kept(stage, kind):
    await stage.deploy(kind, replicas=1)
    await stage.autoscale("200m")
    assert "minReplicas" in await stage.reported("UpdateBlocked", "TooFewReplicas")
    await stage.stays_at(0)


@pytest.mark.parametrize("kind", rows("U18 U19 U20 U21 U22 U23", KINDS))
@concurrent
async def test_a_lone_pod_is_evicted_if_min_replicas_allows(stage, kind):
    await stage.deploy(kind, replicas=1)
    await stage.autoscale("200m", update_policy={"minReplicas": 1})
    await stage.until(lambda: stage.evicted)


@pytest.mark.parametrize("requests", rows("U24 U25", ("100m/100Mi", "500m/500Mi")))
@concurrent
async def test_pods_are_evicted_to_grow_and_to_shrink(stage, requests):
    await stage.deploy(requests=requests)
    await stage.autoscale("200m/200Mi")
    await stage.sized("200Mi", "200Mi", "200Mi", resource="memory")
    assert stage.evicted == 3


@concurrent
async def test_U26_eviction_requirements_keep_a_pod_from_shrinking(stage):
    await stage.deploy(requests="500m/500Mi")
    only_up = [{"resources": ["cpu"], "changeRequirement": "TargetHigherThanRequests"}]
    await stage.autoscale("200m/200Mi", update_policy={"evictionRequirements": only_up})
    await stage.reported("UpdateBlocked", "EvictionRequirements")
    await stage.stays_at(0)


@pytest.mark.parametrize(
    ("mode", "requests"),
    rows("U28 U29 U30 U31", (IPOR, IPOR, "InPlace", "InPlace"), ("100m/100Mi", "500m/500Mi") * 2),
)
@concurrent
async def test_pods_are_resized_in_place(stage, mode, requests):
    await stage.deploy(requests=requests)
    await stage.autoscale("200m/200Mi", mode=mode)
    await stage.sized("200m", "200m", "200m")
    await stage.stays_at(0)
    assert stage.requests("memory") == ["200Mi"] * 3
    await stage.until(lambda: all(a["vpaInPlaceUpdated"] == "true" for a in annotations_of(stage)))
    await stage.recorded("InPlaceResizedByVPA", 3)


@concurrent
async def test_U32_a_resized_pod_is_resized_again(stage):
    await stage.deploy()
    await stage.autoscale("200m/200Mi", mode="InPlace")
    await stage.sized("200m", "200m", "200m")
    await stage.recommend("300m/200Mi")
    await stage.sized("300m", "300m", "300m")
    assert stage.evicted == 0


@pytest.mark.parametrize(("seconds", "evicted"), rows("U33 U34", (1, 600), (0, 1)))
@concurrent
async def test_only_a_quick_oom_evicts_a_pod_within_its_bounds(stage, seconds, evicted):
    await stage.deploy(requests="100m/1Gi", limits="/1Gi")
    started = time.time()
    await stage.until(lambda: time.time() > started + 2)
    stage.sandbox.oom_kill(stage.namespace, name_of(stage.pods[0]))
    await stage.until(lambda: cluster.container_status(stage.pods[0])["restartCount"])
    await stage.autoscale(
        recommendation("/2Gi", "/500Mi", "/3Gi"), update_policy={"evictAfterOOMSeconds": seconds}
    )
    await stage.until(lambda: stage.evicted == evicted)
    await stage.stays_at(evicted)


@concurrent
async def test_U35_an_expired_boost_is_taken_back_in_place(stage):
    original = json.dumps({"requests": {"cpu": "100m", "memory": "100Mi"}})
    await stage.deploy(requests="200m/100Mi", annotations={"vpaCpuStartupBoost/app": original})
    boost = {"cpu": {"type": "Factor", "factor": 2, "durationSeconds": 1}}
    await stage.autoscale("100m/100Mi", startupBoost=boost)
    await stage.sized("100m", "100m", "100m")
    await stage.until(lambda: "vpaCpuStartupBoost/app" not in json.dumps(annotations_of(stage)))
    await stage.stays_at(0)


def annotations_of(stage):
    return [pod["metadata"]["annotations"] for pod in stage.pods]


@pytest.mark.parametrize(
    ("mode", "sizes"),
    [
        pytest.param(IPOR, ("200m", "200m", "200m"), id="U36"),
        pytest.param("Off", ("100m", "100m", "100m"), id="U41"),
        pytest.param("Initial", ("100m", "100m", "200m"), id="U42"),
    ],
)
@concurrent
async def test_a_deleted_pod_comes_back_as_the_mode_says(stage, mode, sizes):
    await stage.deploy()
    await stage.autoscale("200m", mode=mode)
    await stage.stays_at(0)
    await stage.api.delete("Pod", name_of(stage.pods[0]), stage.namespace)
    await stage.until(lambda: stage.evicted)
    await stage.sized(*sizes)
    await stage.stays_at(1)


@concurrent
async def test_U37_every_container_is_resized(stage):
    await stage.deploy(containers=[container(), container("second")])
    await stage.autoscale(for_both("200m/200Mi"), mode=IPOR)
    await stage.sized("200m", "200m", "200m")
    await stage.sized("200Mi", "200Mi", "200Mi", resource="memory", container="second")
    assert stage.evicted == 0


@concurrent
async def test_U38_an_infeasible_resize_ends_in_eviction(stage):
    await stage.deploy(replicas=2, **await stage.own_node())
    await stage.autoscale(recommendation("999", "200m", "200m"), mode=IPOR, annotations=UNFITTED)
    await stage.until(lambda: stage.evicted)
    await stage.stays_at(1)


@concurrent
async def test_U39_a_deferred_resize_ends_in_eviction_after_the_timeout(stage):
    await stage.deploy(replicas=2, **await stage.own_node())  # Each is in the other's way.
    await stage.autoscale(recommendation("64", "200m", "200m"), mode=IPOR, annotations=UNFITTED)
    (deferred, *_) = await stage.until(
        lambda: [c for pod in stage.states if (c := cluster.condition(pod, "PodResizePending"))]
    )
    assert deferred["reason"] == "Deferred"
    await stage.until(lambda: stage.evicted)
    assert time.time() - datetime.fromisoformat(deferred["lastTransitionTime"]).timestamp() >= 4


@concurrent
async def test_U40_one_pod_is_lost_to_a_size_that_fits_nowhere_and_no_more(stage):
    await stage.deploy()
    await stage.autoscale("9999", annotations=UNFITTED)
    await stage.reported("UpdateBackoff", "ReplacementPending")
    await stage.stays_at(1)
    assert sorted(pod["status"]["phase"] for pod in stage.pods) == ["Pending", "Running", "Running"]
    await stage.recorded("EvictedByVPA", 1)

    await stage.recommend("200m")
    await stage.sized("200m", "200m", "200m")
    await stage.cleared("UpdateBackoff")


@concurrent
async def test_U43_no_pod_is_evicted_for_an_injected_sidecar(stage):
    await stage.autoscale("100m")
    await stage.deploy_through_webhook(labels=INJECT)
    (_, sidecar) = stage.pods[0]["spec"]["containers"]
    await stage.recommend([recommendation("100m"), recommendation("5", container=sidecar["name"])])
    await stage.stays_at(0)
    assert {each["vpaObservedContainers"] for each in annotations_of(stage)} == {"app"}
