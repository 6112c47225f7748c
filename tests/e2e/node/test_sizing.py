"""Real usage in, right-sized pods out, judged by the cgroup files."""

import json

import pytest

from plumb_common.quantity import GI, MI
from plumb_sandbox import RECOMMENDER, Prometheus, memory_bytes, millicores
from tests.e2e.node.vm.network import KUBELET
from tests.support import cluster
from tests.support.kubelet.with_plumb import PAGE_CACHE, QUICK, memory, memory_target, until_all
from tests.support.manifests import container
from tests.support.node_stage import CORES, restarts
from tests.support.stage import concurrent

PRESET = [{"name": "nobody"}]
PAGE = 4096


async def until_measured(stage, count, holds):
    def usage(listed):
        return [each["usage"] for pod in listed for each in pod["containers"]]

    await stage.until(
        lambda: stage.api.list("PodMetrics", stage.namespace),
        lambda listed: sum(map(holds, usage(listed))) >= count,
    )


def uses(size):
    return lambda usage: memory_bytes(usage["memory"]) >= memory_bytes(size)


@pytest.mark.parametrize(("mode", "evicted"), [("InPlace", 0), ("Recreate", 2)])
@concurrent
async def test_an_undersized_pod_grows(stage, mode, evicted):
    await stage.use(memory="300Mi")
    await stage.deploy(replicas=2, requests="25m/200Mi", limits="/400Mi")
    await until_measured(stage, 2, uses("300Mi"))
    await stage.autoscale(None, mode=mode)
    for pod in await until_all(stage, 2, lambda pod: memory(pod, "requests") > 300 * MI):
        assert memory(pod, "requests") < 400 * MI
        assert 0 <= 2 * memory(pod, "requests") - await stage.memory_max(pod) < PAGE
        assert await stage.memory_max(pod, None) == await stage.memory_max(pod)
        assert restarts(pod) == 0
    assert stage.evicted == evicted


@concurrent
async def test_an_oversized_pod_shrinks(stage):
    await stage.use(memory="50Mi")
    await stage.deploy(replicas=1, requests="100m/1Gi", limits="/1Gi")
    await until_measured(stage, 1, uses("50Mi"))
    await stage.autoscale(None, mode="InPlaceOrRecreate", recommenders=QUICK)
    [pod] = await until_all(stage, 1, lambda pod: memory(pod, "requests") == 250 * MI)
    lowers_limits = stage.sandbox.kubernetes != "1.33"
    assert await stage.memory_max(pod) == (250 * MI if lowers_limits else GI)
    assert (stage.evicted, restarts(pod)) == (0, 0)


@pytest.mark.parametrize("play", PAGE_CACHE)
@concurrent
async def test_page_cache(stage, play):
    await play(stage)


@concurrent
async def test_a_throttled_container_gets_more_cpu(stage):
    await stage.use(busy=True)
    await stage.deploy(replicas=1, requests="20m/250Mi", limits="50m")
    await until_measured(stage, 1, lambda usage: millicores(usage["cpu"]) >= 40)
    [pod] = stage.pods
    counters = dict(map(str.split, (await stage.cgroup(pod))["cpu.stat"].splitlines()))
    assert int(counters["nr_throttled"]) > 0

    await stage.autoscale(None, mode="InPlace")
    await stage.until(lambda: stage.cpu_max(pod), lambda limit: limit > 100)
    await until_measured(stage, 1, lambda usage: millicores(usage["cpu"]) > 70)
    await stage.use()  # The emulator has better things to do.
    assert restarts(stage.pods[0]) == 0


@concurrent
async def test_an_infeasible_resize_is_named_and_replaced(stage):
    await stage.deploy(replicas=1, requests="20m/50Mi", limits="40m")
    [pod] = stage.pods
    unfitted = {"plumb.autoscaling/fit-to-cluster": "false"}
    too_large = f"{CORES + 1}/50Mi"
    await stage.autoscale(too_large, mode="InPlace", recommenders=PRESET, annotations=unfitted)
    await stage.reported("UpdateBlocked", "ResizeInfeasible")
    assert await stage.cpu_max(pod) == 40

    await stage.recommend("60m/50Mi")
    await stage.until(lambda: stage.cpu_max(pod), lambda limit: limit == 120)
    await stage.cleared("UpdateBlocked")


@concurrent
async def test_restarting_resizes_go_one_at_a_time(stage):
    policy = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    app = container(requests="20m/200Mi", limits="/200Mi", resizePolicy=policy)
    await stage.deploy(replicas=2, containers=[app])
    await stage.autoscale("20m/100Mi", mode="InPlace", recommenders=PRESET)
    pods = await until_all(stage, 2, lambda pod: memory(pod, "limits") == 100 * MI)
    assert [(restarts(pod), await stage.memory_max(pod)) for pod in pods] == [(1, 100 * MI)] * 2

    first, second = sorted(
        (status["lastState"]["terminated"]["finishedAt"], status["state"]["running"]["startedAt"])
        for status in map(cluster.container_status, pods)
    )
    assert first[1] <= second[0]


@concurrent
async def test_a_native_sidecar_is_sized_from_its_own_usage(stage):
    await stage.use("proxy", memory="200Mi")
    sidecar = container("proxy", "20m/100Mi", "/250Mi", restartPolicy="Always")
    await stage.deploy(replicas=1, requests="20m/150Mi", limits="/150Mi", initContainers=[sidecar])
    await until_measured(stage, 1, uses("200Mi"))
    await stage.autoscale(None, mode="InPlace")
    [pod] = stage.pods
    await stage.until(lambda: stage.memory_max(pod, "proxy"), lambda limit: limit > 500 * MI)
    assert await stage.memory_max(pod) <= 150 * MI
    assert restarts(stage.pods[0], "proxy") == 0


@concurrent
async def test_a_boost_ends_once_the_pod_is_ready(stage):
    boost = {"cpu": {"type": "Factor", "factor": 4, "durationSeconds": 0}}
    await stage.autoscale("25m/100Mi", mode="InPlace", recommenders=PRESET, startupBoost=boost)
    await stage.deploy_through_webhook(
        replicas=1,
        requests="25m/100Mi",
        limits="50m/100Mi",
        readinessGates=[{"conditionType": "example.org/warm"}],
        ready=False,
    )
    await stage.until(lambda: stage.cpu_max(stage.pods[0]), lambda limit: limit == 200)

    [pod] = stage.pods
    warm = {"status": {"conditions": [{"type": "example.org/warm", "status": "True"}]}}
    name = pod["metadata"]["name"]
    await stage.api.patch("Pod", name, stage.namespace, warm, subresource="status", strategic=True)
    await stage.until(lambda: stage.cpu_max(pod), lambda limit: limit == 50)
    assert (stage.evicted, restarts(stage.pods[0])) == (0, 0)


@concurrent
async def test_history_comes_from_the_real_cadvisor(stage):
    sandbox, namespace = stage.sandbox, stage.namespace
    job = {
        "job_name": "kubelet",
        "metrics_path": "/metrics/cadvisor",
        "scrape_interval": "15s",
        "scrape_timeout": "15s",
        "static_configs": [{"targets": [KUBELET]}],
    }
    series = f'container_memory_working_set_bytes{{namespace="{namespace}",container="app"}}'
    past = ("--history-length=1h", "--history-resolution=1m")
    async with Prometheus(sandbox.host, jobs=[job]) as prometheus:
        await stage.use(memory="400Mi")
        await stage.deploy(replicas=1, requests="100m/1Gi")
        await stage.until(lambda: prometheus.query(f"{series} offset 70s > {400 * MI}"))
        await stage.use()
        await until_measured(stage, 1, lambda usage: not uses("100Mi")(usage))

        source = f"--prometheus={prometheus.url}"
        result = await sandbox.run("plumb", "report", "-n", namespace, source, *past, "-ojson")
        [workload] = json.loads(result.stdout)["workloads"]
        [app] = workload["containers"]
        assert 400 * MI < app["memory"]["high"] < 420 * MI
        assert 400 * MI < app["memory"]["target"] < 550 * MI
        assert app["cpu"]["high"] < 100

        source = ("--storage=prometheus", f"--prometheus-address={prometheus.url}", *past)
        recommender = await sandbox.launch(RECOMMENDER, *source, "--recommender-name=past")
        await stage.autoscale(None, mode="Off", recommenders=[{"name": "past"}])
        await stage.until(lambda: memory_target(stage), lambda now: now == app["memory"]["target"])
        await recommender.kill()
