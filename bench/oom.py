"""Times an OOM kill to a running pod with a larger limit, with all services at their defaults."""

import asyncio
import os
import statistics
import time

from bench.pods import pod_spec
from bench.services import PROGRAMS
from plumb_sandbox import Api, Object, Sandbox, eventually, memory_bytes

_MODES = ("InPlace", "InPlaceOrRecreate", "Recreate")
_LIMIT = "512Mi"
_REPLICAS = 2
_LONGEST_RESCUE = 120


async def oom(kills: int) -> Object:
    async with Sandbox() as sandbox:
        api = sandbox.api
        namespaces = {mode: [f"{mode.lower()}-{n}" for n in range(kills)] for mode in _MODES}
        for mode in _MODES:
            await asyncio.gather(*(_deploy(sandbox, each, mode) for each in namespaces[mode]))
        await asyncio.gather(*(sandbox.launch(program) for program in PROGRAMS.values()))
        await eventually(lambda: _in_service(api), what="recommendations and the webhook's Lease")
        results = {}
        for mode in _MODES:
            seconds = [await _time_rescue(sandbox, each) for each in namespaces[mode]]
            results[mode] = {
                "kills": kills,
                "median_seconds": statistics.median(seconds),
                "worst_seconds": max(seconds),
                "load_average": os.getloadavg()[0],
            }
    return results


async def _deploy(sandbox: Sandbox, namespace: str, mode: str) -> None:
    await sandbox.create_namespace(namespace)
    sandbox.script(namespace, cpu="200m", memory="400Mi")
    resources = {"requests": {"cpu": "250m", "memory": _LIMIT}, "limits": {"memory": _LIMIT}}
    metadata, labels = {"name": "web", "namespace": namespace}, {"app": "web"}
    target = {"apiVersion": "apps/v1", "kind": "Deployment"}
    template = {"metadata": {"labels": labels}, "spec": pod_spec({"app": resources})}
    spec = {"replicas": _REPLICAS, "selector": {"matchLabels": labels}, "template": template}
    await sandbox.api.create_all(
        {**target, "metadata": metadata, "spec": spec},
        {
            "apiVersion": "autoscaling.k8s.io/v1",
            "kind": "VerticalPodAutoscaler",
            "metadata": metadata,
            "spec": {"targetRef": target | {"name": "web"}, "updatePolicy": {"updateMode": mode}},
        },
    )
    await eventually(
        lambda: sandbox.api.get("Deployment", "web", namespace),
        lambda found: found["status"]["readyReplicas"] == _REPLICAS,
    )


async def _in_service(api: Api) -> bool:
    await api.get("Lease", "vpa-admission-controller", "kube-system")
    return all(each["status"]["recommendation"] for each in await api.list("VerticalPodAutoscaler"))


async def _time_rescue(sandbox: Sandbox, namespace: str) -> float:
    """The clock stops for the killed pod or its replacement, not for its sibling."""
    killed, spared = 0.0, set()
    async with asyncio.timeout(_LONGEST_RESCUE):
        async for event, body in sandbox.api.follow("Pod", namespace):
            if event == "LISTED":
                if any(map(_runs_larger, body["items"])):
                    raise RuntimeError(f"a pod in {namespace} grew before any OOM")
                victim, *others = (pod["metadata"]["name"] for pod in body["items"])
                killed, spared = time.monotonic(), set(others)
                sandbox.oom_kill(namespace, victim)
            elif body["metadata"]["name"] not in spared and _runs_larger(body):
                break
    return time.monotonic() - killed


def _runs_larger(pod: Object) -> bool:
    return any(
        "running" in status["state"]
        and memory_bytes(status["resources"]["limits"]["memory"]) > memory_bytes(_LIMIT)
        for status in pod["status"].get("containerStatuses", ())
    )
