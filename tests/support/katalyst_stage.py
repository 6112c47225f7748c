"""What the Katalyst scenarios do on a `Stage`, whose workload and kvpa are both named "app"."""

from tests.support import cluster, katalyst, webhook
from tests.support.katalyst import ENABLE, KVPA, VPAREC
from tests.support.stage import name_of


async def deploy(stage, kind="StatefulSet", *, replicas=3, requests="1/100Mi", **options):
    spec = {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    await stage.deploy(kind, replicas=replicas, requests=requests, spec=spec, **options)
    await annotate(stage, {ENABLE: "true"})


async def annotate(stage, annotations):
    patch = {"metadata": {"annotations": annotations}}
    await stage.api.patch(stage.kind, "app", stage.namespace, patch)


async def autoscale(stage, default=None, pods=(), **options):
    """Create the kvpa and, if there is anything to recommend, its vparec."""
    owner = await stage.api.create(katalyst.kvpa(stage.namespace, kind=stage.kind, **options))
    if default or pods:
        await stage.api.create(katalyst.vparec(owner, default, pods))
        await stage.until(lambda: status(stage), lambda now: now.keys() - {"conditions"})
    return owner


async def recommend(stage, default=None, pods=()):
    await stage.api.patch(VPAREC, "app", stage.namespace, {"spec": katalyst.offers(default, pods)})


async def status(stage, kind=KVPA, name="app"):
    return (await stage.api.get(kind, name, stage.namespace)).get("status", {})


async def shows(stage, expected):
    """Wait until the one default entry has these sides."""
    wanted = [{"containerName": "app", **expected}]
    await stage.until(lambda: status(stage), lambda now: now.get("containerResources") == wanted)


async def reports(stage, type, holds, reason, kind=KVPA, name="app"):
    """Wait for a condition, and return its message."""

    async def look():
        return cluster.condition({"status": await status(stage, kind, name)}, type) or {}

    wanted = {"status": str(holds), "reason": reason}
    found = await stage.until(look, lambda now: wanted.items() <= now.items())
    return found.get("message", "")


def sizes(stage, resource="cpu", side="requests"):
    """What the kubelet has applied, by pod."""
    running = (pod for pod in stage.pods if pod["status"].get("containerStatuses"))
    return {
        name_of(pod): cluster.container_status(pod)["resources"].get(side, {}).get(resource)
        for pod in running
    }


async def sized(stage, *expected, **which):
    """Wait for these sizes, in the order of the pods' names."""
    await stage.until(lambda: list(sizes(stage, **which).values()), lambda now: now == [*expected])


async def untouched(stage, *expected):
    await stage.stays_at(0)
    pods = await cluster.pods(stage.api, stage.namespace)
    assert [cluster.resources_of(pod)["requests"]["cpu"] for pod in pods] == [*expected]


async def admitted(stage, name="probe", **template):
    """The container of a new pod of the workload, as the API server would store it."""
    owner = await stage.api.get(stage.kind, "app", stage.namespace)
    pod = await stage.api.create(webhook.pod_of(owner, name, **template), dry_run=True)
    return pod["spec"]["containers"][0]


async def admits(stage, cpu, name="probe", requests="1/100Mi", **template):
    """Wait until a new pod would get this CPU request."""
    return await stage.until(
        lambda: admitted(stage, name, requests=requests, **template),
        lambda now: now["resources"]["requests"]["cpu"] == cpu,
    )
