"""What the pods on each node request, as in the scheduler's NodeInfo."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from plumb_common.capacity.nodes.filters import suits
from plumb_common.capacity.pod_totals import held_totals, pod_totals, same_footprint
from plumb_common.cluster import Cluster
from plumb_common.objects.meta import EMPTY, Ref, shared
from plumb_common.objects.node import Node
from plumb_common.objects.pod import Placement, Pod, Resources
from plumb_common.objects.workload import Workload
from plumb_common.quantity import CPU, MEMORY, Amounts
from plumb_common.workloads.kinds import DAEMON_SET, node_overhead_key
from plumb_common.workloads.state import WorkloadState

_LARGEST_AWAITED_PART = 4  # a quarter of a node


class CpuMemory(NamedTuple):
    cpu: int
    memory: int

    @classmethod
    def of(cls, amounts: Amounts) -> "CpuMemory":
        return cls(math.ceil(amounts.get(CPU, 0)), math.ceil(amounts.get(MEMORY, 0)))

    def holds(self, other: "CpuMemory") -> bool:
        return self.cpu >= other.cpu and self.memory >= other.memory

    def plus(self, other: "CpuMemory", times: int = 1) -> "CpuMemory":
        return CpuMemory(self.cpu + other.cpu * times, self.memory + other.memory * times)

    def without(self, other: "CpuMemory") -> "CpuMemory":
        return CpuMemory(self.cpu - other.cpu, self.memory - other.memory)


def demand(requests: Amounts) -> dict[str, int]:
    """Return what a pod with these total requests takes of a node's allocatable."""
    return {"pods": 1} | {name: math.ceil(amount) for name, amount in requests.items() if amount}


class NodeIndex:
    def __init__(
        self,
        cluster: Cluster,
        defaults: Callable[[str], Resources],
        on_overhead_change: Callable[[str], None],
    ) -> None:
        self.unschedulable: dict[str, tuple[Pod, CpuMemory]] = {}  # with its requests, by UID
        self.visits = 0  # how often a node's room was checked, so that a caller can bound its work
        self._cluster = cluster
        self._defaults = defaults
        self._on_overhead_change = on_overhead_change
        self._requested: dict[str, Counter[str]] = {}
        # Lists, since a node has few pods and a dictionary for each would take far more memory.
        self._pods: dict[str, list[Pod]] = {}
        self._daemons: dict[str, list[tuple[Ref, CpuMemory]]] = {}
        self._templates: dict[Ref, tuple[Placement, CpuMemory]] = {}  # of the DaemonSets
        self._overheads: dict[str, tuple[Node, CpuMemory]] = {}
        self.templates_changed()
        for pod in cluster.pods:
            self._pod_changed(None, pod)
        cluster.pods.subscribe(self._pod_changed)
        cluster.workloads[DAEMON_SET].subscribe(self._daemon_set_changed)

    def requested(self, node: str) -> Mapping[str, int]:
        return self._requested.get(node, EMPTY)

    def pods_on(self, node: str) -> Sequence[Pod]:
        return self._pods.get(node, ())

    def free(self, node: Node) -> CpuMemory:
        return CpuMemory.of(node.allocatable).without(CpuMemory.of(self.requested(node.name)))

    def fits(self, node: Node, needed: Mapping[str, int], reserved: Mapping[str, int]) -> bool:
        self.visits += 1
        requested, allocatable = self.requested(node.name), node.allocatable
        for name, amount in needed.items():
            if amount + requested.get(name, 0) + reserved.get(name, 0) > allocatable.get(name, 0):
                return False
        return True

    def overhead(self, node: Node, apart_from: Ref | None = None) -> CpuMemory:
        """Return what DaemonSets and static pods take of a node.

        A DaemonSet keeps its template's room while its pod is replaced, so that caps stay steady.
        One that wants much of the node is more likely not to run there at all.
        """
        if apart_from is None and (known := self._overheads.get(node.name)) and known[0] is node:
            return known[1]
        sizes, whole = (
            dict(sorted(self._daemons.get(node.name, ()))),
            CpuMemory.of(node.allocatable),
        )
        for key, (placement, size) in self._templates.items():
            modest = whole.holds(size.plus(size, _LARGEST_AWAITED_PART - 1))
            if key not in sizes and modest and suits(node, placement):
                sizes[key] = size
        others = [size for key, size in sizes.items() if key != apart_from]
        total = CpuMemory(sum(size.cpu for size in others), sum(size.memory for size in others))
        if apart_from is None:
            self._overheads[node.name] = node, total
        return total

    def templates_changed(self) -> None:
        for each in self._cluster.workloads[DAEMON_SET]:
            self._daemon_set_changed(None, each)

    def forget_node(self, name: str) -> None:
        self._overheads.pop(name, None)

    def _daemon_set_changed(self, old: Workload | None, new: Workload | None) -> None:
        either, template = new or old, None
        if new and not new.deleting:
            workload, defaults = WorkloadState(new.ref, new, ()), self._defaults(new.namespace)
            if pod := workload.next_pod(self._cluster.ownership, defaults):
                template = new.placement, CpuMemory.of(pod_totals(pod).requests)
        if either and template != self._templates.get(either.ref):
            self._templates.pop(either.ref, None)
            if template:
                self._templates[either.ref] = template
            self._overheads.clear()
            self._on_overhead_change("")

    def _daemon_changed(self, name: str) -> None:
        known = self._overheads.pop(name, None)
        if known and self.overhead(known[0]) != known[1]:
            self._on_overhead_change(name)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.unschedulable:
            self.unschedulable.pop(old.uid, None)
        if new and new.awaits_room:
            self.unschedulable[new.uid] = new, CpuMemory.of(held_totals(new).requests)
        if old and old.node:
            self._pods[old.node] = [pod for pod in self._pods[old.node] if pod is not old]
            if not self._pods[old.node]:
                del self._pods[old.node]
        if new and new.node:
            self._pods.setdefault(new.node, []).append(new)
        if not (old and new and same_footprint(old, new)):
            if old and old.node and not old.finished:
                self._remove(old)
            if new and new.node and not new.finished:
                self._add(new)
            for node in {pod.node for pod in (old, new) if pod and node_overhead_key(pod)}:
                self._daemon_changed(node)

    def _add(self, pod: Pod) -> None:
        requests = held_totals(pod).requests
        self._requested.setdefault(pod.node, Counter()).update(demand(requests))
        if key := node_overhead_key(pod):
            self._daemons.setdefault(pod.node, []).append(shared((key, CpuMemory.of(requests))))

    def _remove(self, pod: Pod) -> None:
        requests, requested = held_totals(pod).requests, self._requested[pod.node]
        requested.subtract(demand(requests))
        if key := node_overhead_key(pod):
            self._daemons[pod.node].remove((key, CpuMemory.of(requests)))
        if not requested["pods"]:
            del self._requested[pod.node]
            self._daemons.pop(pod.node, None)
