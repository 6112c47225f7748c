"""The recommender's interval is an hour here, so only its reactions can pass these tests."""

import time

import pytest

from plumb_common.quantity import GI
from plumb_common.times import format_time
from plumb_sandbox import RECOMMENDER, FaultProxy, eventually
from tests.support import cluster
from tests.support.manifests import container_policy, deployment, manifest, scripted, vpa, workload
from tests.support.recommender import (
    AFTER_OOM_AT_1GI,
    amounts,
    condition_of,
    memory_target_becomes,
    old_checkpoint,
    saved_status,
    vpa_when,
)

SMALL = {"replicas": 1, "requests": "100m/200Mi", "limits": "/1Gi"}


@pytest.fixture(scope="module")
async def faults(sandbox):
    async with FaultProxy(sandbox) as running:
        yield running


@pytest.fixture(scope="module")
async def recommender(launch_for_module, faults):
    service = await launch_for_module(
        RECOMMENDER, "--recommender-interval=1h", kubeconfig=faults.kubeconfig
    )
    await eventually(service.passes)
    return service


async def watched_pod(api, namespace, **options):
    (pod,) = await cluster.deploy(
        api, deployment(namespace, **SMALL, annotations=scripted(memory="600Mi"))
    )
    await api.create(vpa(namespace, **options))
    await vpa_when(api, namespace, "app", lambda found: found["status"])
    return pod["metadata"]


def counted(recommender, namespace):
    lines = recommender.logs(msg="Counted an OOM")
    return sum(f" {namespace}/" in line["autoscaler"] for line in lines)


async def test_R10_the_bump_ratio_of_the_policy_applies(api, sandbox, namespace, recommender):
    pod = await watched_pod(api, namespace, policies=[container_policy(oomBumpUpRatio="3")])
    sandbox.oom_kill(namespace, pod["name"])
    found = await vpa_when(api, namespace, "app", lambda v: amounts(v)["app"]["memory"] >= 3 * GI)
    assert amounts(found, "lowerBound")["app"]["memory"] == 3 * GI
    assert await recommender.metric("plumb_oom_kills_total", namespace=namespace) == 1


async def test_N43_a_pod_first_seen_dead_counts(api, namespace, recommender):
    dying = {"annotations": scripted(memory="10G", metrics="false"), "restartPolicy": "Never"}
    await api.create(workload("Job", namespace, **SMALL, **dying, spec={"backoffLimit": 0}))
    await eventually(
        lambda: cluster.pods(api, namespace), lambda pods: pods[0]["status"]["phase"] == "Failed"
    )
    await api.create(vpa(namespace, kind="Job"))
    await memory_target_becomes(api, namespace, "app", AFTER_OOM_AT_1GI)


async def test_an_eviction_for_memory_counts_with_its_usage(api, namespace, recommender):
    pod = await watched_pod(api, namespace)
    annotations = {
        "offending_containers": "app",
        "offending_containers_usage": "1048576Ki",
        "starved_resource": "memory",
    }
    about = {"kind": "Pod", "namespace": namespace, "name": pod["name"], "uid": pod["uid"]}
    fields = {
        "reason": "Evicted",
        "involvedObject": about,
        "firstTimestamp": format_time(time.time()),
    }
    await api.create(
        manifest("v1", "Event", namespace, "evicted", annotations=annotations, **fields)
    )
    await memory_target_becomes(api, namespace, "app", AFTER_OOM_AT_1GI)


async def test_N45_a_kill_counts_once_through_a_relist_errors_and_a_crash(
    api, sandbox, namespace, recommender, faults
):
    pod = await watched_pod(api, namespace)
    faults.hang(method="WATCH", path="/pods")
    sandbox.oom_kill(namespace, pod["name"])
    await eventually(
        lambda: api.get("Pod", pod["name"], namespace),
        lambda found: cluster.container_status(found)["restartCount"],
    )
    faults.expire_watches("/pods")
    faults.clear()
    refusal = faults.fail(500, method="PATCH", path=f"{namespace}.*/status$", times=2)
    await memory_target_becomes(api, namespace, "app", AFTER_OOM_AT_1GI)
    await saved_status(api, namespace, "app-app")
    assert refusal.hits == 2

    await recommender.kill()
    await recommender.restart()
    await eventually(recommender.passes)
    assert counted(recommender, namespace) == 1

    sandbox.oom_kill(namespace, pod["name"])
    await eventually(lambda: counted(recommender, namespace) == 2)


async def test_kills_are_answered_while_other_checkpoints_are_still_being_read(
    api, sandbox, new_namespace, recommender, faults, request
):
    request.addfinalizer(faults.clear)
    await recommender.stop()
    slow, before, after = [await new_namespace(name) for name in ("slow", "before", "after")]
    pods = {}
    for namespace in (slow, before, after):
        (pods[namespace],) = await cluster.deploy(api, deployment(namespace, **SMALL))
        await api.create_all(vpa(namespace), old_checkpoint(namespace, "app", memoryHistogram={}))
    sandbox.oom_kill(before, name := pods[before]["metadata"]["name"])
    await eventually(
        lambda: api.get("Pod", name, before),
        lambda found: cluster.container_status(found)["restartCount"],
    )

    faults.hang(method="GET", path=f"/{slow}/verticalpodautoscalercheckpoints/")
    await recommender.start()
    await memory_target_becomes(api, before, "app", AFTER_OOM_AT_1GI)
    sandbox.oom_kill(after, pods[after]["metadata"]["name"])
    await memory_target_becomes(api, after, "app", AFTER_OOM_AT_1GI)
    assert await recommender.passes() == 0

    faults.clear()
    await eventually(recommender.passes)
    await recommender.restart()
    await eventually(recommender.passes)
    assert counted(recommender, before) == counted(recommender, after) == 1
    assert 11520 <= (await saved_status(api, after, "app-app"))["totalSamplesCount"] < 11530


async def test_a_kill_counts_although_its_pod_is_deleted_at_once(
    api, namespace, recommender, faults
):
    await api.create(deployment(namespace, **SMALL, annotations=scripted(start="false")))
    await api.create(vpa(namespace))
    await condition_of(api, namespace, "app", "RecommendationProvided")
    name = (await eventually(lambda: cluster.pods(api, namespace)))[0]["metadata"]["name"]
    run = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": format_time(time.time())}
    status = {"name": "app", "state": {"terminated": run}}

    faults.hang(method="WATCH", path="/pods")
    await api.patch(
        "Pod", name, namespace, {"status": {"containerStatuses": [status]}}, subresource="status"
    )
    await api.delete("Pod", name, namespace)
    await eventually(lambda: api.find("Pod", name, namespace), lambda found: not found)
    faults.clear()
    await memory_target_becomes(api, namespace, "app", AFTER_OOM_AT_1GI)


async def test_N37_history_is_saved_when_another_recommender_takes_over(
    api, namespace, recommender
):
    await watched_pod(api, namespace)
    assert await api.find(cluster.CHECKPOINT, "app-app", namespace) is None
    await api.patch(cluster.VPA, "app", namespace, {"spec": {"recommenders": [{"name": "other"}]}})
    await eventually(lambda: api.find(cluster.CHECKPOINT, "app-app", namespace))
