"""Plumb offers a tied pod the very nodes that the real scheduler lets it have."""

import pytest
from msgspec.structs import replace

from plumb_common.capacity.nodes.topology import HOSTNAME
from plumb_common.capacity.pod_totals import pod_totals
from plumb_common.capacity.result import Reservations
from plumb_common.objects.pod_wire import PODS
from plumb_sandbox import Node, eventually
from tests.support import cluster, manifests
from tests.support.capacity import listed_fit
from tests.support.records import decoded
from tests.support.ties import ZONE, apart, beside, mounting, spread, volume

ZONES = {"tied-a": "x", "tied-b": "x", "tied-c": "y"}


def taint(node):
    return {"key": node, "effect": "NoSchedule"}


PLACEMENT = {"nodeSelector": {"suite": "ties"}, "tolerations": [taint(name) for name in ZONES]}


@pytest.fixture(scope="module", autouse=True)
async def nodes(sandbox):
    for name, zone in ZONES.items():
        labels = {"suite": "ties", ZONE: zone}
        await sandbox.add_node(Node(name, labels=labels, taints=[taint(name)]))


async def offered(sandbox, manifest):
    """Return every node that Plumb offers, by cordoning each in turn."""
    fit = await listed_fit(sandbox)
    pod = decoded(PODS, manifest)
    wanted, found = pod_totals(pod), set()
    idle = replace(pod, containers=())
    while room := fit.room_for(idle, wanted, Reservations(), 0):
        found.add(room.node)
        fit.nodes.put(replace(fit.nodes.get("", room.node), cordoned=True))
    return found


async def bind_volume(api, namespace):
    """The sandbox has no volume controller, so this writes what that would."""
    stored = await api.create(volume(namespace, "data", ZONE, "x"))
    spec = {
        "volumeName": stored["metadata"]["name"],
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    claim = "v1", "PersistentVolumeClaim", namespace, "data"
    await api.create(manifests.manifest(*claim, annotations=bound, spec=spec))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (apart("web"), {"tied-a", "tied-c"}),
        (beside("web", ZONE), {"tied-a", "tied-b"}),
        (spread("web", ZONE), {"tied-c"}),
        (mounting("data"), {"tied-a", "tied-b"}),
    ],
    ids=["anti-affinity", "affinity", "spread", "zonal volume"],
)
async def test_the_scheduler_agrees_on_the_nodes_of_a_tied_pod(
    sandbox, api, namespace, spec, expected
):
    def pod(name, **more):
        return manifests.pod(namespace, name, labels={"app": "web"}, **(PLACEMENT | more))

    async def scheduled(manifest, holds):
        await api.create(manifest)
        return await eventually(
            lambda: api.get("Pod", manifest["metadata"]["name"], namespace),
            lambda now: (cluster.condition(now, "PodScheduled") or {}).get("status") == str(holds),
        )

    if "volumes" in spec:
        await bind_volume(api, namespace)
    await scheduled(pod("first", nodeSelector={HOSTNAME: "tied-b"}), True)
    assert await offered(sandbox, pod("second", **spec)) == expected

    # Each node has a taint of its own, so tolerations choose among them.
    others = [taint(name) for name in ZONES if name not in expected]
    await scheduled(pod("barred", tolerations=others, **spec), False)
    placed = await scheduled(pod("second", **spec), True)
    assert placed["spec"]["nodeName"] in expected
