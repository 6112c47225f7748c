"""What the pods on each node take of it."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from plumb_common.capacity.placement import suits
from plumb_common.capacity.pod_totals import held_totals, same_footprint
from plumb_common.objects.meta import EMPTY, Ref
from plumb_common.objects.node import Node
from plumb_common.objects.pod import Placement, Pod
from plumb_common.objects.workload import Workload
from plumb_common.quantity import CPU, MEMORY, Amounts
from plumb_common.store import Store

DAEMON_SET = "DaemonSet"


class Size(NamedTuple):
    cpu: int
    memory: int

    @classmethod
    def of(cls, amounts: Amounts) -> "Size":
        return cls(math.ceil(amounts.get(CPU, 0)), math.ceil(amounts.get(MEMORY, 0)))

    def holds(self, other: "Size") -> bool:
        return self.cpu >= other.cpu and self.memory >= other.memory

    def plus(self, other: "Size", times: int = 1) -> "Size":
        return Size(self.cpu + other.cpu * times, self.memory + other.memory * times)

    def without(self, other: "Size") -> "Size":
        return Size(self.cpu - other.cpu, self.memory - other.memory)


class Waiting(NamedTuple):
    """What a pod that found no node asks for."""

    placement: Placement
    size: Size

    @classmethod
    def of(cls, pod: Pod) -> "Waiting":
        return cls(pod.placement, Size.of(held_totals(pod).requests))


def demand(requests: Amounts) -> dict[str, int]:
    """Return what a pod with these total requests takes of a node's allocatable."""
    return {"pods": 1} | {name: math.ceil(amount) for name, amount in requests.items() if amount}


def resident_key(pod: Pod) -> Ref | None:
    """Identify a DaemonSet's pod or a static pod, which no other pod can take the place of."""
    if pod.owner and pod.owner.kind == DAEMON_SET:
        return pod.owner.ref(pod.namespace)
    return Ref(pod.namespace, "Pod", pod.name) if pod.owner and pod.owner.kind == "Node" else None


def is_stranded(pod: Pod) -> bool:
    return pod.unschedulable and pod.active and not pod.node


class Occupancy:
    def __init__(
        self,
        nodes: Store[Node],
        daemon_sets: Store[Workload],
        on_overhead_change: Callable[[str], None],
    ) -> None:
        self._nodes = nodes
        self._daemon_sets = daemon_sets
        self._on_overhead_change = on_overhead_change
        self._taken: dict[str, Counter[str]] = {}
        self._residents: dict[str, dict[Ref, Size]] = {}
        self.waiting: Counter[Waiting] = Counter()

    def taken(self, node: str) -> Mapping[str, int]:
        return self._taken.get(node, EMPTY)

    def free(self, node: Node) -> Size:
        return Size.of(node.allocatable).without(Size.of(self.taken(node.name)))

    def overhead(self, node: str, apart_from: Ref | None = None) -> Size:
        sizes = [
            size for key, size in self._residents.get(node, EMPTY).items() if key != apart_from
        ]
        return Size(sum(size.cpu for size in sizes), sum(size.memory for size in sizes))

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and is_stranded(new):
            self.waiting[Waiting.of(new)] += 1
        if old and is_stranded(old):
            self.waiting[waiting := Waiting.of(old)] -= 1
            if not self.waiting[waiting]:
                del self.waiting[waiting]
        if old and new and same_footprint(old, new):
            return
        if new and new.node and not new.finished:
            requests = held_totals(new).requests
            self._taken.setdefault(new.node, Counter()).update(demand(requests))
            if key := resident_key(new):
                self._set_resident(new.node, key, Size.of(requests))
        elif old and (key := resident_key(old)) and not self._comes_back(old.node, key):
            self._set_resident(old.node, key, None)
        if old and old.node and not old.finished:
            taken = self._taken[old.node]
            taken.subtract(demand(held_totals(old).requests))
            if not taken["pods"]:
                del self._taken[old.node]

    def daemon_set_changed(self, old: Workload | None, new: Workload | None) -> None:
        if old and (new is None or new.placement != old.placement):
            for node in [node for node, sizes in self._residents.items() if old.ref in sizes]:
                if not self._comes_back(node, old.ref):
                    self._set_resident(node, old.ref, None)

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and new is None:
            self._residents.pop(old.name, None)

    def _comes_back(self, node_name: str, key: Ref) -> bool:
        """A DaemonSet keeps its place while its pod is replaced, so that caps do not flicker."""
        node = self._nodes.get("", node_name)
        daemon_set = self._daemon_sets.get(key.namespace, key.name)
        return bool(
            key.kind == DAEMON_SET and node and daemon_set and suits(node, daemon_set.placement)
        )

    def _set_resident(self, node: str, key: Ref, size: Size | None) -> None:
        residents = self._residents.get(node, {})
        if residents.get(key) == size:
            return
        if size is None:
            del residents[key]
        else:
            residents[key] = size
        if residents:
            self._residents[node] = residents
        else:
            del self._residents[node]
        self._on_overhead_change(node)
