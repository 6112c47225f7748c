"""Upstream's defects and the faults that its users met, against the real updater and webhook."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import cluster
from tests.support.manifests import (
    container,
    container_policy,
    limit_range,
    manifest,
    owner_reference,
    pdb,
    pod,
    recommendation,
    scripted,
)
from tests.support.stage import concurrent, name_of

IPOR = "InPlaceOrRecreate"


def resizing(stage):
    return stage.requests(in_force=False).count("200m")


@concurrent
async def test_B5_of_two_autoscalers_one_acts_and_the_other_says_so(stage):
    await stage.deploy()
    await stage.autoscale("200m", "a-older", mode="Initial")
    await stage.autoscale("300m", "b-newer")
    assert "a-older" in await stage.reported("Superseded", "SameTarget", "b-newer")
    await stage.stays_at(0)
    await stage.api.delete(cluster.VPA, "a-older", stage.namespace)
    await stage.sized("300m", "300m", "300m")
    await stage.cleared("Superseded", "b-newer")


@concurrent
async def test_B9_a_boosted_pod_lifts_min_replicas_for_its_unboost_only(stage):
    await stage.deploy(replicas=2)
    boost = {"cpu": {"type": "Factor", "factor": 2}}
    await stage.autoscale("200m", update_policy={"minReplicas": 3}, startupBoost=boost)
    await stage.reported("UpdateBlocked", "TooFewReplicas")
    boosted = {"metadata": {"annotations": {"vpaCpuStartupBoost/app": "{}"}}}
    await stage.api.patch("Pod", name_of(stage.pods[0]), stage.namespace, boosted)
    await stage.sized("100m", "200m")
    await stage.stays_at(0)


async def owned_by_unscalable_kind(stage, count):
    owner = await stage.api.create(manifest("v1", "ConfigMap", stage.namespace, "app"))
    other = await stage.api.create(manifest("v1", "ConfigMap", stage.namespace, "other"))
    bystander = owner_reference(other)
    del bystander["controller"]
    for number in range(count):
        member = pod(stage.namespace, f"app-{number}")
        member["metadata"]["ownerReferences"] = [bystander, owner_reference(owner)]
        await stage.api.create(member)
    return {"apiVersion": "v1", "kind": "ConfigMap", "name": "app"}


@concurrent
async def test_B10_N32_an_owner_without_scale_has_a_budget_and_odd_pods_are_skipped(stage):
    target = await owned_by_unscalable_kind(stage, 4)
    mirror = pod(stage.namespace, "static")
    mirror["metadata"]["ownerReferences"] = [owner_reference(await stage.api.get("Node", "node-1"))]
    await stage.api.create(mirror)
    await stage.adopt(5)
    await stage.autoscale("200m", targetRef=target)
    await stage.reported("UpdateBackoff", "ReplacementRefused")
    await stage.stays_at(1)
    assert "static" in map(name_of, stage.pods)
    assert not stage.updater.service.logs(level="error")


@concurrent
async def test_B11_unfinished_resizes_count_against_the_budget(stage):
    await stage.deploy(replicas=4)
    stage.script(resize="deferred")
    await stage.autoscale("200m", mode="InPlace")
    await stage.reported("UpdateBlocked", "ResizeFailing")
    await stage.stays_at(0)
    assert resizing(stage) == 2
    stage.script(resize="fit")
    await stage.sized(*["200m"] * 4)
    await stage.cleared("UpdateBlocked")


@concurrent
async def test_B12_each_resize_has_its_own_timeout(stage):
    await stage.deploy(replicas=2)
    await stage.autoscale("200m", mode=IPOR)
    await stage.sized("200m", "200m")
    timed_out = time.time() + 15
    await stage.until(lambda: time.time() > timed_out)
    stage.script(resize="stuck")
    began = time.time()
    await stage.recommend("300m")
    await stage.until(lambda: stage.evicted)
    assert time.time() - began >= 15


@concurrent
async def test_an_infeasible_resize_is_not_repeated_until_the_target_falls(stage):
    await stage.deploy(replicas=1, **await stage.own_node())
    unfitted = {"plumb.autoscaling/fit-to-cluster": "false"}
    await stage.autoscale("999", mode="InPlace", annotations=unfitted)
    await stage.reported("UpdateBlocked", "ResizeInfeasible")
    await stage.recommend("2000")
    await stage.stays_at(0)
    assert stage.requests(in_force=False) == ["999"]
    await stage.recorded("InPlaceResizeSkipped", 1)
    await stage.recommend("200m")
    await stage.sized("200m")


@concurrent
async def test_N02_a_pod_limit_range_causes_no_eviction_of_a_pod_on_target(stage):
    await stage.api.create(limit_range(stage.namespace, "Pod", max="/500Mi"))
    sizes = {"a": "/100Mi", "b": "/200Mi"}
    await stage.deploy(containers=[container(name, size, size) for name, size in sizes.items()])
    b = recommendation("/200Mi", "/100Mi", "/900Mi", container="b")
    await stage.autoscale([recommendation("/100Mi", container="a"), b])
    await stage.stays_at(0)


async def crash_looping(stage, kind="Deployment", replicas=2, beside=()):
    containers = [container(limits="/100Mi"), *beside]
    hungry = {"containers": containers, "annotations": scripted(memory="200Mi")}
    await stage.deploy(kind, replicas=replicas, ready=False, **hungry)
    await stage.until(lambda: all(cluster.container_status(p)["restartCount"] for p in stage.pods))


@concurrent
async def test_N22_a_budget_that_blocks_a_rescue_is_reported_and_a_resize_gets_past_it(stage):
    # With one container unlimited the pod's own cgroup is too, so any resize takes effect.
    await crash_looping(stage, beside=[container("unlimited")])
    await stage.api.create(pdb(stage.namespace, minAvailable=1))
    await stage.autoscale("/300Mi")
    message = await stage.reported("UpdateBlocked", "PodDisruptionBudget")
    assert "unhealthyPodEvictionPolicy" in message
    in_place = {"spec": {"updatePolicy": {"updateMode": IPOR}}}
    await stage.api.patch(cluster.VPA, "app", stage.namespace, in_place)
    await stage.sized("300Mi", "300Mi", resource="memory")
    await stage.until(lambda: all(map(cluster.is_ready, stage.pods)))
    assert stage.evicted == 0


@concurrent
async def test_N23_a_lone_pod_is_resized(stage):
    await stage.deploy(replicas=1)
    await stage.autoscale("500m", mode=IPOR)
    await stage.sized("500m")
    assert stage.evicted == 0


@concurrent
async def test_N24_a_daemon_set_with_no_ready_pod_recovers(stage):
    await crash_looping(stage, "DaemonSet", 3)
    await stage.autoscale("/300Mi")
    await stage.sized("300Mi", "300Mi", "300Mi", resource="memory")


@concurrent
async def test_N25_no_ready_pod_goes_while_half_are_unready(stage):
    await stage.deploy(replicas=4)
    healthy = [name_of(each) for each in stage.pods[:2]]
    stage.script(ready=False)
    for name in healthy:
        stage.script(name, ready=True)
    await stage.until(lambda: sum(map(cluster.is_ready, stage.pods)) == 2)
    await stage.autoscale("200m")
    await stage.sized("100m", "100m", "200m", "200m")
    await stage.stays_at(2)
    assert set(healthy) <= set(map(name_of, stage.pods))


@concurrent
async def test_N26_a_pod_marked_unsafe_to_evict_stays(stage):
    await stage.deploy(annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"})
    await stage.autoscale("200m")
    assert "safe-to-evict" in await stage.reported("UpdateBlocked", "DoNotEvict")
    await stage.stays_at(0)


@concurrent
async def test_N26_a_setting_spares_running_jobs(stage):
    await stage.deploy("Job")
    await stage.autoscale("200m", annotations={"plumb.autoscaling/spare-running-jobs": "true"})
    await stage.reported("UpdateBlocked", "RunningJob")
    await stage.stays_at(0)


@concurrent
async def test_a_job_counts_an_eviction_as_a_failure_and_keeps_half_its_retries(stage):
    slow_exit = scripted(shutdown_after=15)
    await stage.deploy("Job", replicas=4, spec={"backoffLimit": 2}, annotations=slow_exit)
    await stage.autoscale("200m")
    await stage.until(
        lambda: stage.api.get("Job", "app", stage.namespace), lambda job: job["status"]["failed"]
    )
    await stage.reported("UpdateBlocked", "JobWouldFail")
    await stage.stays_at(1)


@concurrent
async def test_N27_a_best_effort_pod_is_recreated_without_a_doomed_resize(stage):
    await stage.deploy(replicas=2, requests=None)
    await stage.autoscale("25m/250Mi", mode=IPOR)
    await stage.sized("25m", "25m")
    (event, *_) = await stage.until(lambda: stage.events("EvictedByVPA"))
    assert "BestEffort" in event["message"]
    failed = "vpa_updater_failed_in_place_update_attempts_total"
    assert await stage.updater.service.metric(failed, vpa_namespace=stage.namespace) == 0


@concurrent
async def test_N27_a_resize_stays_just_under_the_limit_to_keep_the_class(stage):
    await stage.deploy(replicas=2, requests="1/512Mi", limits="1/1Gi")
    policies = [container_policy(controlledValues="RequestsOnly")]
    await stage.autoscale("2/2Gi", mode=IPOR, policies=policies)
    await stage.sized(str(2**30 - 1), str(2**30 - 1), resource="memory")
    await stage.stays_at(0)


@concurrent
async def test_N28_eviction_requirements_gate_only_the_fallback(stage):
    await stage.deploy(replicas=2)
    only_down = [{"resources": ["memory"], "changeRequirement": "TargetLowerThanRequests"}]
    await stage.autoscale("/200Mi", mode=IPOR, update_policy={"evictionRequirements": only_down})
    await stage.sized("200Mi", "200Mi", resource="memory")
    stage.script(resize="infeasible")
    await stage.recommend("/300Mi")
    await stage.reported("UpdateBlocked", "EvictionRequirements")
    assert stage.evicted == 0


@concurrent
async def test_N29_a_passing_kubelet_error_is_not_remembered(stage):
    await stage.deploy(replicas=1)
    stage.script(resize="error")
    await stage.autoscale("/200Mi", mode="InPlace")
    await stage.reported("UpdateBlocked", "ResizeFailing")
    stage.script(resize="fit")
    await stage.sized("200Mi", resource="memory")
    await stage.recommend("/300Mi")
    await stage.sized("300Mi", resource="memory")


@concurrent
async def test_N31_a_pod_is_not_evicted_for_a_size_that_no_node_has_room_for(stage):
    await stage.deploy(replicas=3, requests="100m/1Gi", **await stage.own_node())
    await stage.autoscale("/999Gi")
    assert "node" in await stage.reported("CappedToFit", "CappedByCluster")
    await stage.reported("UpdateBlocked", "NoRoom")
    await stage.stays_at(0)


@concurrent
async def test_N31_pods_grow_as_far_as_the_quota_lets_them(stage):
    hard = {"hard": {"requests.cpu": "900m"}}
    await stage.api.create(manifest("v1", "ResourceQuota", stage.namespace, "team", spec=hard))
    await stage.deploy()
    await stage.autoscale("2")
    assert "ResourceQuota team" in await stage.reported("CappedToFit", "CappedByCluster")
    await stage.until(stage.requests, lambda now: len(now) == 3 and "100m" not in now)
    assert all(200 <= int(request.removesuffix("m")) <= 300 for request in stage.requests())
    await stage.stays_at(3)


@concurrent
async def test_N31_pods_grow_although_no_successor_fits_beside_its_predecessor(stage):
    hard = {"hard": {"requests.cpu": "1"}}
    await stage.api.create(manifest("v1", "ResourceQuota", stage.namespace, "team", spec=hard))
    await stage.autoscale("250m")
    await stage.deploy_through_webhook()
    await stage.sized("250m", "250m", "250m")
    await stage.adopt(3)
    stage.script(shutdown_after=1)
    await stage.recommend("2")
    await stage.sized("300m", "300m", "300m")
    assert stage.fewest_ready == 2


@pytest.mark.parametrize("mode", ["Recreate", IPOR])
@concurrent
async def test_a_larger_release_rolls_out_in_a_quota_that_grown_pods_fill(stage, mode):
    hard = {"hard": {"requests.cpu": "1"}}
    await stage.api.create(manifest("v1", "ResourceQuota", stage.namespace, "team", spec=hard))
    await stage.autoscale("2", mode=mode)
    await stage.deploy_through_webhook()
    await stage.sized("300m", "300m", "300m")
    await stage.adopt(3)
    release = {"spec": {"template": {"spec": {"containers": [container(requests="200m/100Mi")]}}}}
    await stage.api.patch("Deployment", "app", stage.namespace, release)
    await stage.until(lambda: stage.evicted == sum(map(cluster.is_ready, stage.pods)) == 3)
    assert stage.fewest_ready >= 2


@concurrent
async def test_N55_an_oom_costs_one_eviction_and_the_replacement_has_more_memory(stage):
    await stage.deploy(replicas=2, requests="100m/1Gi", limits="/1Gi")
    victim, other = map(name_of, stage.pods)
    protected = {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}
    await stage.api.patch("Pod", other, stage.namespace, protected)
    stage.sandbox.oom_kill(stage.namespace, victim)
    await stage.until(lambda: cluster.container_status(stage.pods[0])["restartCount"])
    await stage.autoscale("200m/1Gi")
    await stage.stays_at(0)
    await stage.recommend("200m/1536Mi")
    await stage.sized("1Gi", "1536Mi", resource="memory")
    await stage.stays_at(1)
    await stage.recorded("EvictedByVPA", 1)


@concurrent
async def test_a_resource_that_an_hpa_scales_on_is_left_alone(stage):
    await stage.deploy(replicas=2)
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"},
        "minReplicas": 2,
        "maxReplicas": 2,
    }
    hpa = manifest("autoscaling/v2", "HorizontalPodAutoscaler", stage.namespace, "web", spec=spec)
    await stage.api.create(hpa)
    await stage.updater.sweeps(1)
    await stage.autoscale("200m/200Mi", mode=IPOR)
    assert "web" in await stage.reported("HPAConflict", "ScaledOnUtilization")
    await stage.sized("200Mi", "200Mi", resource="memory")
    assert stage.requests() == ["100m", "100m"]


@pytest.mark.parametrize(("mode", "sizes"), [("Recreate", "100m"), (IPOR, "200m")])
@concurrent
async def test_a_closed_window_holds_evictions_but_not_resizes(stage, mode, sizes):
    await stage.deploy(replicas=2)
    closed = f"{datetime.now(UTC) + timedelta(days=3):%a} 00:00-24:00"
    await stage.autoscale(
        "200m", mode=mode, annotations={"plumb.autoscaling/update-windows": closed}
    )
    if mode == "Recreate":
        assert closed in await stage.reported("UpdateBlocked", "OutsideWindow")
    await stage.sized(sizes, sizes)
    await stage.stays_at(0)
