"""Setting workloads up in the sandbox and reading back what became of them."""

from plumb_sandbox import eventually
from tests.support.manifests import job_of, vpa_status

VPA = "VerticalPodAutoscaler"
CHECKPOINT = "VerticalPodAutoscalerCheckpoint"


async def pods(api, namespace, app=None):
    """The pods that are not being deleted; with `app`, those of the workload of that name."""
    listed = await api.list("Pod", namespace, labels=f"app={app}" if app else "")
    return [pod for pod in listed if "deletionTimestamp" not in pod["metadata"]]


async def ready_pods(api, namespace, count, app=None):
    """Wait until there are exactly `count` pods, all Ready."""
    return await eventually(
        lambda: pods(api, namespace, app),
        lambda found: len(found) == count and all(map(is_ready, found)),
        what=f"{count} ready pods in {namespace}",
    )


async def deploy(api, workload):
    """Create a workload from `manifests.workload`, and return its pods once all are Ready."""
    created = await api.create(workload)
    namespace, name = created["metadata"]["namespace"], created["metadata"]["name"]
    if created["kind"] == "CronJob":
        created = await api.create(job_of(created))
    if created["kind"] == "DaemonSet":
        created = await eventually(
            lambda: api.get("DaemonSet", name, namespace),
            lambda found: found["status"]["desiredNumberScheduled"],
        )
        count = created["status"]["desiredNumberScheduled"]
    else:
        count = created["spec"]["parallelism" if created["kind"] == "Job" else "replicas"]
    return await ready_pods(api, namespace, count, name)


async def recommend(api, namespace, recommendation, name="app"):
    """Preset a VPA's recommendation, given as for `manifests.vpa_status`."""
    status = {"status": vpa_status(recommendation)}
    return await api.patch(VPA, name, namespace, status, subresource="status")


async def events(api, namespace, reason=None):
    return await api.list("Event", namespace, fields=f"reason={reason}" if reason else "")


def condition(resource, type):
    conditions = resource.get("status", {}).get("conditions", [])
    return next((found for found in conditions if found["type"] == type), None)


def is_ready(pod):
    return (condition(pod, "Ready") or {}).get("status") == "True"


def uids(resources):
    return {resource["metadata"]["uid"] for resource in resources}


def resources_of(pod, container="app"):
    """A container's resources in the pod's spec."""
    containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
    return {found["name"]: found for found in containers}[container].get("resources", {})


def container_status(pod, container="app"):
    status = pod["status"]
    statuses = status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
    return {found["name"]: found for found in statuses}[container]
