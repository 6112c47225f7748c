"""Caps a new pod to the room that is free now, where it cannot count on another node."""

import math
from collections.abc import Iterable, Mapping

from plumb_common.capacity.nodes.caps import score
from plumb_common.capacity.nodes.index import CpuMemory, NodeIndex
from plumb_common.capacity.pod_totals import held_totals
from plumb_common.model import Autoscaler
from plumb_common.objects.node import Node
from plumb_common.objects.pod import Pod

# The updater sets this condition, and so tells the webhook that waiting for a node has not helped.
NODES_FULL = "NodesFull"


def nodes_are_full(autoscaler: Autoscaler) -> bool:
    return autoscaler.has(NODES_FULL)


def free_room(
    index: NodeIndex, nodes: Iterable[Node], leaving: Iterable[Pod]
) -> dict[str, CpuMemory]:
    """Return what is free on each node once the `leaving` pods are gone."""
    free = {node.name: index.free(node) for node in nodes}
    for pod in leaving:
        if pod.node in free:
            free[pod.node] = free[pod.node].plus(CpuMemory.of(held_totals(pod).requests))
    # On an over-full node the scheduler still places a pod that requests none of that resource.
    return {name: CpuMemory(max(cpu, 0), max(memory, 0)) for name, (cpu, memory) in free.items()}


def best_share(
    free: Mapping[str, CpuMemory], pods: int, least: CpuMemory, wanted: CpuMemory
) -> CpuMemory | None:
    """Return the most that one of so many pods may take, and leave `least` for each of the rest."""
    places = [
        (
            room,
            min([pods, *(has // needs for has, needs in zip(room, least, strict=True) if needs)]),
        )
        for room in free.values()
        if room.holds(least)
    ]
    total, shares = sum(count for _, count in places), []
    for room, count in places:
        takers = min(count, math.ceil(pods * count / total))
        shares.append(CpuMemory(*(max(amount // takers, min(amount, 1)) for amount in room)))
    return max(shares, key=lambda share: score(share, wanted), default=None)
