"""Caps a new pod to the room that is free now, where it cannot count on another node."""

import math
from collections.abc import Iterable, Mapping

from plumb_common.capacity.node_caps import merit
from plumb_common.capacity.occupancy import Occupancy, Size
from plumb_common.capacity.pod_totals import held_totals
from plumb_common.model import Autoscaler
from plumb_common.objects.node import Node
from plumb_common.objects.pod import Pod

# The updater sets this condition, and so tells the webhook that waiting for a node has not helped.
NODES_FULL = "NodesFull"


def nodes_are_full(autoscaler: Autoscaler) -> bool:
    found = autoscaler.condition(NODES_FULL)
    return found is not None and found.holds


def vacancies(
    occupancy: Occupancy, nodes: Iterable[Node], siblings: Iterable[Pod]
) -> dict[str, Size]:
    """Return what is free on each node once the terminating siblings are gone."""
    free = {node.name: occupancy.free(node) for node in nodes}
    for pod in siblings:
        if pod.node in free and pod.deleting and not pod.finished:
            free[pod.node] = free[pod.node].plus(Size.of(held_totals(pod).requests))
    return free


def best_share(free: Mapping[str, Size], pods: int, least: Size, wanted: Size) -> Size | None:
    """Return the most that one of so many pods may take, and leave `least` for each of the rest."""
    unit = Size(max(least.cpu, 1), max(least.memory, 1))
    places = [
        (room, min(room.cpu // unit.cpu, room.memory // unit.memory))
        for room in free.values()
        if room.holds(unit)
    ]
    total, shares = sum(count for _, count in places), []
    for room, count in places:
        takers = min(count, math.ceil(pods * count / total))
        shares.append(Size(room.cpu // takers, room.memory // takers))
    return max(shares, key=lambda share: merit(share, wanted), default=None)
