"""With the real scheduler and no node autoscaler, a pod that Plumb made too large gets to run."""

import asyncio

from plumb_sandbox import Node, eventually
from tests.support import cluster, manifests, webhook

TAINT = {"key": "crowded", "effect": "NoSchedule"}


async def test_a_pod_that_its_size_keeps_pending_ends_up_running(
    sandbox, api, new_namespace, updater
):
    async def scenario(mode):
        node, namespace = f"crowded-{mode.lower()}", await new_namespace(mode.lower())
        await sandbox.add_node(Node(node, "4", "16Gi", taints=[TAINT]))
        there = {"nodeSelector": {"kubernetes.io/hostname": node}, "tolerations": [TAINT]}
        await api.create(manifests.pod(namespace, "other", requests="3/1Gi", **there))
        await cluster.ready_pods(api, namespace, 1)
        await api.create(manifests.vpa(namespace, mode=mode, recommend="2/1Gi"))
        owner = await api.create(manifests.deployment(namespace, replicas=0, **there))
        await eventually(
            lambda: api.create(webhook.pod_of(owner, **there), dry_run=True),
            lambda pod: cluster.resources_of(pod)["requests"]["cpu"] == "2",
        )

        await api.patch("Deployment", "app", namespace, {"spec": {"replicas": 1}})
        await eventually(
            lambda: cluster.pods(api, namespace, "app"),
            lambda pods: any(map(cluster.is_ready, pods)),
            timeout=150,
        )

    await asyncio.gather(*map(scenario, ("Recreate", "InPlace", "Initial")))
