"""The real scheduler and quota admission accept a pod at its cap, and nothing above it."""

import pytest

from plumb_common.capacity.pod_totals import pod_totals
from plumb_common.model import Autoscaler
from plumb_common.objects.pod_wire import PODS
from plumb_common.objects.vpa import VPA
from plumb_common.quantity import format_amounts
from plumb_sandbox import ApiError, Node, eventually
from tests.support import cluster, manifests, records
from tests.support.capacity import listed_fit, quota
from tests.support.manifests import container, size
from tests.support.records import decoded

TAINT = {"key": "capacity-test", "effect": "NoSchedule"}
PLACEMENT = {"nodeSelector": {"suite": "capacity"}, "tolerations": [TAINT]}


async def caps_at_admission(sandbox, manifest, wanted):
    fit = await listed_fit(sandbox)
    pod = decoded(PODS, manifest)
    return fit.caps_for(pod, Autoscaler(VPA, pod.namespace, "app", None), records.resources(wanted))


async def scheduling_outcome(api, manifest):
    namespace, name = manifest["metadata"]["namespace"], manifest["metadata"]["name"]
    await api.create(manifest)
    pod = await eventually(
        lambda: api.get("Pod", name, namespace), lambda pod: cluster.condition(pod, "PodScheduled")
    )
    return pod["spec"].get("nodeName")


async def test_N31_the_scheduler_places_a_pod_at_its_cap_and_no_larger(sandbox, api, namespace):
    labels = PLACEMENT["nodeSelector"]
    barred = {"key": "other-team", "effect": "NoSchedule"}
    await sandbox.add_node(Node("compute", "8", "4Gi", labels=labels, taints=[TAINT]))
    await sandbox.add_node(Node("memory", "2", "7700M", labels=labels, taints=[TAINT]))
    await sandbox.add_node(Node("barred", "16", "64Gi", labels=labels, taints=[TAINT, barred]))
    agent = manifests.workload("DaemonSet", namespace, "agent", requests="250m/300Mi", **PLACEMENT)
    await api.create(agent)
    await cluster.ready_pods(api, namespace, 2)

    def pod(name, requests):
        return manifests.pod(namespace, name, requests=requests, **PLACEMENT)

    caps = await caps_at_admission(sandbox, pod("new", "100m/100Mi"), "3/9Gi")
    ceiling = {cap.resource: cap.amount for cap in caps}
    for resource, amount in ceiling.items():
        above = format_amounts(ceiling | {resource: amount + 1})
        assert await scheduling_outcome(api, pod(f"more-{resource}", above)) is None
    assert await scheduling_outcome(api, pod("capped", format_amounts(ceiling))) == "memory"


async def test_quota_counts_odd_pods_as_plumb_does_and_admits_up_to_the_cap(
    sandbox, api, namespace
):
    hard = {"cpu": "8", "memory": "8Gi", "limits.cpu": "20", "limits.memory": "20Gi"}
    await api.create(quota(namespace, hard, scopes=["NotTerminating"]))

    def status():
        return api.get("ResourceQuota", "budget", namespace)

    await eventually(status, lambda found: found["status"].get("used"))
    # Admission reads the quota from a cache, and refuses every pod until it has the status.
    await eventually(lambda: api.create(manifests.pod(namespace, limits="1/1Gi"), dry_run=True))
    inits = [
        container("early", "50m/50Mi", "100m/100Mi", restartPolicy="Always"),
        container("setup", "1/10Mi", "2/20Mi"),
        container("late", "70m/70Mi", "140m/140Mi", restartPolicy="Always"),
    ]
    whole = {"requests": size("500m/1Gi"), "limits": size("1/2Gi")}
    counted = [
        await api.create(manifests.pod(namespace, "inits", limits="1/1Gi", initContainers=inits)),
        await api.create(manifests.pod(namespace, "whole", limits="1/1Gi", resources=whole)),
    ]
    await api.create(
        manifests.pod(namespace, "exempt", requests="3/3Gi", activeDeadlineSeconds=600)
    )
    sums = [pod_totals(decoded(PODS, pod)) for pod in counted]
    requests = {name: sum(total.requests[name] for total in sums) for name in ("cpu", "memory")}
    await eventually(
        status, lambda q: format_amounts(requests).items() <= q["status"]["used"].items()
    )

    caps = await caps_at_admission(sandbox, manifests.pod(namespace, "new"), "30/30Gi")
    quota_caps = [cap for cap in caps if "budget" in cap.cause]
    assert len(quota_caps) == len(hard)

    def sized(exceeding=None):
        sides = {"requests": {}, "limits": {}}
        for cap in quota_caps:
            sides[cap.side] |= format_amounts({cap.resource: cap.amount + (cap is exceeding)})
        return manifests.pod(namespace, "new", **sides)

    await api.create(sized(), dry_run=True)
    for cap in quota_caps:
        with pytest.raises(ApiError, match="exceeded quota"):
            await api.create(sized(exceeding=cap), dry_run=True)
