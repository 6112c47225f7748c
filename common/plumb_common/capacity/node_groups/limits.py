"""Cluster-wide limits, computed as Cluster Autoscaler computes them before a scale-up.

Keys are `cpu` (whole cores), `memory` (bytes) and GPU types.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from plumb_common.objects.node import Node
from plumb_common.quantity import CPU, MEMORY, RESOURCES

GPU = "nvidia.com/gpu"
GPU_TYPE_LABELS = (
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "kubernetes.azure.com/accelerator",
    "cluster-api/accelerator",
)

# An absent key is unlimited. None is unknown, and so allows nothing.
Left: TypeAlias = Mapping[str, int | None]


class LimitError(ValueError):
    """The limits cannot be worked out, or leave no room for a single node."""


class GroupSize(NamedTuple):
    template: Node | None
    target: int | None


def delta_for_node(template: Node, maxima: Mapping[str, int]) -> dict[str, int]:
    """Return what one more node of a group adds. GPUs count only if some type is limited."""
    return node_resources(template) if maxima.keys() - RESOURCES else _cores_and_memory(template)


def node_resources(template: Node) -> dict[str, int]:
    return _cores_and_memory(template) | _gpus(template, grouped=True)


def resources_left(
    maxima: Mapping[str, int], groups: Sequence[GroupSize], ungrouped: Iterable[Node] = ()
) -> Left:
    """Return what the maxima leave once every group has reached its target size."""
    strays = [GroupSize(n, 1) for n in ungrouped if n.labels.get("type") != "virtual-kubelet"]
    used: Counter[str] = Counter()
    gpus_known = True
    for index, (template, target) in enumerate((*groups, *strays)):
        if template is None or target is None:
            if any(maxima.get(name) for name in RESOURCES):
                raise LimitError("the size or node shape of a group is unknown")
            gpus_known = False
            continue
        amounts = _cores_and_memory(template)
        try:
            amounts |= _gpus(template, grouped=index < len(groups))
        except LimitError:
            gpus_known = False
        used.update({name: amount * target for name, amount in amounts.items()})
    return {
        name: max(0, most - used[name]) if gpus_known or name in RESOURCES else None
        for name, most in maxima.items()
        if most > 0
    }


def exceeded_by(left: Left, delta: Mapping[str, int]) -> list[str]:
    """Return the resources of which too little is left, sorted."""
    return sorted(name for name in delta if name in left and delta[name] > (left[name] or 0))


def apply_limits(count: int, left: Left, delta: Mapping[str, int]) -> int:
    """Lower a number of new nodes to what fits. Check with `exceeded_by` first that one does."""
    for name in sorted(delta.keys() & left.keys()):
        remaining = left[name]
        if remaining is None:
            raise LimitError(f"how much {name} is left is unknown")
        if count * delta[name] > remaining:
            count = remaining // delta[name]
            if count < 1:
                raise LimitError(f"too little {name} is left for one node")
    return count


def _cores_and_memory(node: Node) -> dict[str, int]:
    return {
        CPU: math.ceil(max(node.capacity.get(CPU, 0), 0) / 1000),
        MEMORY: max(node.capacity.get(MEMORY, 0), 0),
    }


def _gpus(node: Node, *, grouped: bool) -> dict[str, int]:
    gpu_type = next(filter(None, map(node.labels.get, GPU_TYPE_LABELS)), None)
    if gpu_type is None:
        return {}
    if (count := node.allocatable.get(GPU, 0)) > 0:
        return {gpu_type: count}
    if not grouped:
        raise LimitError(f"node {node.name} is labelled {gpu_type} but has no GPU yet")
    count = node.capacity.get(GPU, 0)
    return {gpu_type: count} if count > 0 else {}
