"""What is asked of both kubelets. Each scenario notes the states that are then compared.

A scenario waits only for the kubelet to have answered; what it answered is in the recordings.
"""

from tests.support.cluster import condition, container_status, is_ready
from tests.support.manifests import container
from tests.support.node_stage import CORES, is_backing_off, is_resized, restarts

SMALL = {"requests": "20m/50Mi", "limits": "500m/100Mi"}
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def is_done(pod):
    return is_ready(pod) and is_resized(pod)


def resize_says(type, reason=None):
    def holds(pod):
        found = condition(pod, type)
        return found and found.get("reason") == reason

    return holds


@scenario
async def resize_takes_time(run):
    await run.start(**SMALL)
    await run.note("started", is_ready)
    await run.resize(requests="30m/60Mi", limits="600m/200Mi")
    await run.note("in progress", resize_says("PodResizeInProgress"), cgroups=False)
    await run.note("done", is_done)


@scenario
async def amounts_are_rounded(run):
    await run.start(**SMALL)
    await run.resize(requests="1m/60000001", limits="5m/300000001")
    await run.note("below what a cgroup can hold", is_done)
    await run.resize(requests="7m", limits="101m")
    await run.note("on the way up again", resize_says("PodResizeInProgress"), cgroups=False)
    await run.note("odd amounts", is_done)


@scenario
async def sidecar_is_resized(run):
    setup = container("setup", **SMALL, command=["true"])
    sidecar = container("proxy", **SMALL, restartPolicy="Always")
    await run.start(**SMALL, initContainers=[setup, sidecar])
    await run.resize("proxy", requests="30m/60Mi", limits="600m/200Mi")
    await run.note("done", is_done)


@scenario
async def resize_restarts(run):
    policy = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    await run.start(containers=[container(**SMALL, resizePolicy=policy)])
    await run.resize(limits="/80Mi")
    await run.note("done", is_done)


@scenario
async def page_cache_holds_the_limit(run):
    await run.stage.use(cache="300Mi")
    await run.start(requests="20m/50Mi", limits="500m/1Gi")
    await run.stage.until_using("300Mi")
    if await run.resize(requests="30m", limits="600m/200Mi"):
        await run.note("refused", resize_says("PodResizeInProgress", "Error"))
    await run.resize(requests="30m", limits="600m/1Gi")
    await run.note("without the memory limit", is_done)


@scenario
async def limit_falls_once_the_cache_is_gone(run):
    await run.stage.use(cache="100Mi")
    await run.start(**SMALL | {"limits": "500m/200Mi"})
    await run.stage.until_using("100Mi")
    if await run.resize(limits="/60Mi"):
        await run.note("refused", resize_says("PodResizeInProgress", "Error"))
        await run.stage.use()
        await run.note("done", is_done)


@scenario
async def resize_finds_no_room(run):
    await run.start("neighbour", requests="1/10Mi")
    await run.start(requests="20m/50Mi")
    await run.resize(requests=str(CORES + 1))
    await run.note("infeasible", resize_says("PodResizePending", "Infeasible"))
    await run.resize(requests="1100m")
    await run.note("deferred", resize_says("PodResizePending", "Deferred"))
    await run.stage.api.delete("Pod", "neighbour", run.stage.namespace)
    await run.note("done", is_done)


@scenario
async def bound_pod_is_rejected(run):
    await run.stage.run_pod(requests=f"{CORES + 1}/50Mi")
    await run.note("rejected", lambda pod: pod["status"]["phase"] != "Pending", cgroups=False)


@scenario
async def killed_with_no_restart(run):
    await run.stage.use(memory="150Mi")
    await run.stage.run_pod(**SMALL, restartPolicy="Never")
    await run.note("failed", lambda pod: pod["status"]["phase"] == "Failed", cgroups=False)


@scenario
async def killed_by_the_node(run):
    await run.stage.use(memory="300Mi")
    pod = await run.start(requests="20m/256Mi", limits="/8Gi")
    await run.stage.until_using("300Mi")
    await run.stage.kill_by_node(pod)
    await run.note("restarted", lambda pod: restarts(pod) and is_ready(pod))


@scenario
async def limit_too_small_to_start(run):
    tiny = container(requests="20m/100Ki", limits="/100Ki")
    await run.stage.run_pod(containers=[tiny, container("other", "20m/50Mi")])

    def has_failed(pod):
        running = "running" in container_status(pod, "other")["state"]
        return running and restarts(pod) and is_backing_off(pod)

    await run.note("backing off", has_failed, cgroups=False)


@scenario
async def resized_while_down(run):
    await run.stage.use(memory="150Mi")
    await run.stage.run_pod(**SMALL)
    # By then the back-off is long enough for the resize to land within it.
    down = await run.note("down", lambda p: restarts(p) >= 3 and is_backing_off(p), cgroups=False)
    await run.resize(limits="/300Mi")
    await run.note(
        "killed under the new limit",
        lambda pod: restarts(pod) > restarts(down) and is_backing_off(pod) and is_resized(pod),
    )
