"""A cluster in memory, for the capacity decisions. Sizes are written as in `manifests`."""

import itertools

import yaml
from msgspec.structs import replace

from plumb_common.capacity.flags import CapacityFlags
from plumb_common.capacity.model import CapacityModel
from plumb_common.capacity.result import Reservations
from plumb_common.cluster import Cluster
from plumb_common.flags import parse_flags
from plumb_common.kube.capacity import capacity_informers
from plumb_common.kube.client import Client
from plumb_common.kube.informer import Informer, Informers
from plumb_common.model import Autoscaler
from plumb_common.objects.meta import OwnerReference, Ref
from plumb_common.objects.vpa import VPA
from plumb_common.times import format_time
from plumb_sandbox import Node
from tests.support import manifests, records
from tests.support.records import NAMESPACE, decoded

NOW = 1_767_607_200.0  # 2026-01-05 10:00 UTC
POOL = "cloud.google.com/gke-nodepool"


def quota(namespace, hard, *, name="budget", **spec):
    return manifests.manifest("v1", "ResourceQuota", namespace, name, spec={"hard": hard, **spec})


def status_config_map(text, name="cluster-autoscaler-status", namespace="kube-system"):
    return manifests.manifest("v1", "ConfigMap", namespace, name, data={"status": text})


def status_yaml(groups, written=NOW, scale_up="NoActivity"):
    """Cluster Autoscaler's status, from {name: (min, max, target)}."""
    entries = [
        {
            "name": name,
            "health": {
                "status": "Healthy",
                "cloudProviderTarget": target,
                "minSize": low,
                "maxSize": high,
            },
            "scaleUp": {"status": scale_up},
        }
        for name, (low, high, target) in groups.items()
    ]
    time = format_time(written).replace("T", " ").replace("Z", ".123456789 +0000 UTC")
    return yaml.safe_dump({"time": time, "autoscalerStatus": "Running", "nodeGroups": entries})


async def listed_fit(sandbox):
    known = Cluster()
    fit = CapacityModel(known, CapacityFlags())
    async with Client.connect(str(sandbox.kubeconfig)) as client:
        informers = [Informer(client, store) for store in known.stores]
        await Informers([*informers, *capacity_informers(client, fit)]).list_once()
    return fit


class World:
    def __init__(self, *flags):
        self.cluster = Cluster()
        self.capacity = CapacityModel(self.cluster, parse_flags(CapacityFlags, "test", flags)[0])
        self._numbers = itertools.count()

    def put(self, store, manifest):
        record = decoded(store.kind, manifest)
        store.put(record)
        return record

    def node(self, name, size="4/16Gi", *, pool=None, labels=(), **fields):
        cpu, memory = size.split("/")
        labels = dict(labels) | ({POOL: pool} if pool else {})
        return self.put(
            self.capacity.nodes, Node(name, cpu, memory, labels=labels, **fields).manifest()
        )

    def status(self, groups, **options):
        self.put(
            self.capacity.node_groups.statuses, status_config_map(status_yaml(groups, **options))
        )

    def quota(self, hard, *, used=None, **options):
        manifest = quota(NAMESPACE, hard, **options) | {"status": {"used": used}}
        self.put(self.capacity.quotas, manifest)

    def workload(self, name="app", *, kind="ReplicaSet", replicas=1, **template):
        manifest = manifests.workload(kind, NAMESPACE, name, replicas=replicas, **template)
        return self.put(self.cluster.workloads[kind], manifest)

    def arriving(self, workload):
        """The workload's next pod, as the webhook sees it."""
        return replace(
            records.pod(""),
            owner=OwnerReference(workload.kind, workload.name, controller=True),
            containers=workload.containers,
            placement=workload.placement,
        )

    def start(self, workload, size=None, *, node=""):
        """Store the workload's next pod; with `size`, as if the webhook had set that."""
        pod, name = self.arriving(workload), f"{workload.name}-{next(self._numbers)}"
        if size:
            resources = records.resources(size) if isinstance(size, str) else size
            pod = replace(pod, containers=(replace(pod.containers[0], resources=resources),))
        return self.update(pod, name=name, uid=name, node=node)

    def update(self, pod, **changes):
        pod = replace(pod, **changes)
        self.cluster.pods.put(pod)
        return pod

    def delete(self, pod):
        self.cluster.pods.remove(pod.namespace, pod.name)

    def caps(self, pod, wanted="1000/1000Gi"):
        target = Ref(NAMESPACE, pod.owner.kind, pod.owner.name)
        return self.capacity.caps_for(
            pod, Autoscaler(VPA, NAMESPACE, "app", target), records.resources(wanted)
        )

    def ceiling(self, pod, wanted="1000/1000Gi", side="requests"):
        """The lowest cap on each resource."""
        caps = sorted(self.caps(pod, wanted), key=lambda cap: -cap.amount)
        return {cap.resource: cap.amount for cap in caps if cap.side == side}

    def room(self, pod, wanted, reserved=None, *, now=NOW, **options):
        return self.capacity.room_for(
            pod, records.resources(wanted), reserved or Reservations(), now, **options
        )
