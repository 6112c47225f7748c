import asyncio

import pytest

from plumb_sandbox import Node, eventually
from tests.support import cluster
from tests.support.cluster import condition, container_status, is_ready
from tests.support.manifests import WORKLOAD_KINDS, container, pod, scripted, size, workload


async def pod_where(api, namespace, holds, name="app"):
    return await eventually(lambda: api.get("Pod", name, namespace), holds)


async def start(api, namespace, name="app", **template):
    await api.create(pod(namespace, name, **template))
    return await pod_where(api, namespace, is_ready, name)


async def resize(api, namespace, **sides):
    resources = {side: size(value) for side, value in sides.items()}
    patch = {"spec": {"containers": [{"name": "app", "resources": resources}]}}
    await api.patch("Pod", "app", namespace, patch, subresource="resize", strategic=True)


def in_force(found):
    return container_status(found)["resources"]


async def test_every_workload_kind_gets_its_pods(api, namespace):
    workloads = [workload(kind, namespace, kind.lower()) for kind in WORKLOAD_KINDS]
    started = await asyncio.gather(*(cluster.deploy(api, each) for each in workloads))
    assert [len(pods) for pods in started] == [3] * 7


async def test_init_containers_finish_and_sidecars_run(api, namespace):
    inits = [container("setup"), container("proxy", "5m/5Mi", restartPolicy="Always")]
    found = await start(api, namespace, initContainers=inits)
    assert container_status(found, "setup")["state"]["terminated"]["reason"] == "Completed"
    assert "running" in container_status(found, "proxy")["state"]
    assert container_status(found, "proxy")["resources"] == {"requests": size("5m/5Mi")}


async def test_a_deleted_pod_goes(api, namespace):
    await start(api, namespace, terminationGracePeriodSeconds=3600)
    await api.delete("Pod", "app", namespace)
    assert await eventually(lambda: api.list("Pod", namespace), lambda left: not left) == []


async def test_resize_verdicts_follow_the_room_on_the_node(sandbox, api, namespace):
    await sandbox.add_node(Node("small", cpu="2", taints=[{"key": "t", "effect": "NoSchedule"}]))
    first = await start(api, namespace, nodeName="small")
    await start(api, namespace, "neighbour", requests="1", nodeName="small")

    await resize(api, namespace, requests="1")
    await pod_where(api, namespace, lambda p: in_force(p)["requests"]["cpu"] == "1")

    for cpu, verdict in [("3", "Infeasible"), ("2", "Deferred")]:
        await resize(api, namespace, requests=cpu)
        found = await pod_where(
            api,
            namespace,
            lambda p: p["status"]["observedGeneration"] == p["metadata"]["generation"],
        )
        assert condition(found, "PodResizePending")["reason"] == verdict
        assert in_force(found)["requests"]["cpu"] == "1"

    await api.delete("Pod", "neighbour", namespace)
    found = await pod_where(api, namespace, lambda p: in_force(p)["requests"]["cpu"] == "2")
    assert condition(found, "PodResizePending") is None
    assert container_status(found)["containerID"] == container_status(first)["containerID"]


@pytest.mark.parametrize(
    ("outcome", "type", "reason"),
    [
        ("stuck", "PodResizeInProgress", None),
        ("error", "PodResizeInProgress", "Error"),
        ("deferred", "PodResizePending", "Deferred"),
    ],
)
async def test_a_scripted_resize_holds_until_released(
    sandbox, api, namespace, outcome, type, reason
):
    await start(api, namespace, annotations=scripted(resize=outcome))
    await resize(api, namespace, requests="200m")
    found = await pod_where(
        api, namespace, lambda p: condition(p, type) and condition(p, type).get("reason") == reason
    )
    assert in_force(found)["requests"]["cpu"] == "100m"

    sandbox.script(namespace, resize="fit")
    found = await pod_where(api, namespace, lambda p: in_force(p)["requests"]["cpu"] == "200m")
    assert not condition(found, type)


async def test_a_memory_limit_is_not_lowered_below_usage(api, namespace):
    await start(api, namespace, limits="/500Mi", annotations=scripted(memory="300Mi"))
    await resize(api, namespace, limits="/200Mi")
    found = await pod_where(
        api, namespace, lambda p: (condition(p, "PodResizeInProgress") or {})["reason"]
    )
    assert in_force(found)["limits"]["memory"] == "500Mi"


async def test_a_resize_policy_restarts_the_container(api, namespace):
    policy = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    await start(api, namespace, containers=[container(resizePolicy=policy)])
    await resize(api, namespace, requests="/200Mi")
    found = await pod_where(api, namespace, lambda p: in_force(p)["requests"]["memory"] == "200Mi")
    assert container_status(found)["restartCount"] == 1


async def test_a_leak_crash_loops_until_the_limit_is_raised(api, namespace):
    leak = scripted(memory="90Mi", memory_leak="100Mi", leak_for=1)
    # A container with no limit leaves the pod's own cgroup without one.
    containers = [container(limits="/100Mi"), container("unlimited")]
    await api.create(pod(namespace, containers=containers, annotations=leak))
    found = await pod_where(api, namespace, lambda p: "waiting" in container_status(p)["state"])
    assert container_status(found)["lastState"]["terminated"]["reason"] == "OOMKilled"
    assert container_status(found)["restartCount"] >= 1
    assert not is_ready(found)

    await resize(api, namespace, limits="/1Gi")
    await pod_where(
        api, namespace, lambda p: is_ready(p) and in_force(p)["limits"]["memory"] == "1Gi"
    )


async def test_an_oom_kill_fails_a_pod_that_never_restarts(sandbox, api, namespace):
    await start(api, namespace, limits="/100Mi", restartPolicy="Never")
    sandbox.script(namespace, memory=lambda age: "101Mi")
    found = await pod_where(api, namespace, lambda p: p["status"]["phase"] == "Failed")
    assert container_status(found)["state"]["terminated"]["exitCode"] == 137


async def test_one_oom_kill_on_demand(sandbox, api, namespace):
    await start(api, namespace)
    sandbox.oom_kill(namespace, "app")
    found = await pod_where(api, namespace, lambda p: container_status(p)["restartCount"] == 1)
    assert container_status(found)["lastState"]["terminated"]["reason"] == "OOMKilled"


async def test_a_full_node_kills_the_container_furthest_above_its_request(sandbox, api, namespace):
    await sandbox.add_node(
        Node("tight", memory="1Gi", taints=[{"key": "t", "effect": "NoSchedule"}])
    )
    for name, request, used in (("modest", "/600Mi", "600Mi"), ("app", "/100Mi", "200Mi")):
        await start(
            api,
            namespace,
            name,
            requests=request,
            nodeName="tight",
            annotations=scripted(memory=used),
        )
    sandbox.script(namespace, "app", memory="500Mi")
    found = await pod_where(api, namespace, lambda p: container_status(p)["restartCount"])
    assert container_status(found)["lastState"]["terminated"]["reason"] == "OOMKilled"
    assert container_status(await api.get("Pod", "modest", namespace))["restartCount"] == 0


async def test_a_job_completes(api, namespace):
    await api.create(workload("Job", namespace, annotations=scripted(exit_after=0)))
    job = await eventually(
        lambda: api.get("Job", "app", namespace), lambda job: condition(job, "Complete")
    )
    assert job["status"]["succeeded"] == 3


async def test_a_bad_annotation_is_named_and_the_rest_apply(api, namespace, caplog):
    await api.create(pod(namespace, annotations=scripted(cpu="lots", ready="False")))
    found = await pod_where(api, namespace, lambda p: p["status"]["phase"] == "Running")
    assert not is_ready(found)
    assert "sandbox.plumb.autoscaling/cpu: 'lots' is not a quantity" in caplog.text
