"""Whether nodes can be added: the groups, their maxima and the cluster's limits together."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plumb_common.capacity.flags import CapacityFlags
from plumb_common.capacity.node_groups.groups import NodeGroup, find_groups, pool_of, template_among
from plumb_common.capacity.node_groups.limits import (
    GroupSize,
    Left,
    apply_limits,
    delta_for_node,
    exceeded_by,
    resources_left,
)
from plumb_common.objects.node import NODES, Node
from plumb_common.objects.node_pool import NODE_POOLS
from plumb_common.objects.scaler_status import SCALER_STATUS, ScalerStatus
from plumb_common.quantity import CPU, MAX_INT64, MEMORY
from plumb_common.store import Store
from plumb_common.times import MINUTE

# Cluster Autoscaler rewrites its status on every scan, by default each 10 seconds.
STATUS_LIFETIME = 10 * MINUTE

_FLAG_OF = {CPU: "--cores-total", MEMORY: "--memory-total"}


class Headroom(NamedTuple):
    nodes: int | None  # None is unlimited
    limited_by: str = ""


class NewNode(NamedTuple):
    group: str
    template: Node


class GroupSizes:
    """The groups and what the limits leave, at one moment."""

    def __init__(
        self, flags: CapacityFlags, groups: dict[str, NodeGroup], ungrouped: Sequence[Node]
    ) -> None:
        self.groups = groups
        self.ungrouped = ungrouped
        self._maxima = flags.maxima
        self._max_nodes = flags.max_nodes_total
        sizes = [size for group in groups.values() for size in _sizes(group)]
        self.left = resources_left(self._maxima, sizes, ungrouped)
        self.node_count = len(ungrouped) + sum(size.target or 0 for size in sizes)

    def headroom(
        self, group: NodeGroup, template: Node, planned: Sequence[NewNode] = ()
    ) -> Headroom:
        """Return how many more nodes like the template the group may get, after those planned."""
        own = [new.template for new in planned if new.group == group.name]
        bounds = [
            *_group_bounds(group, own),
            *_node_pool_bounds(group, template, own),
            *self._cluster_bounds(template, planned),
        ]
        if not bounds:
            return Headroom(None)
        nodes, limited_by = min(bounds, key=lambda bound: bound[0])
        return Headroom(max(nodes, 0), limited_by)

    def _cluster_bounds(
        self, template: Node, planned: Sequence[NewNode]
    ) -> Iterator[tuple[int, str]]:
        if self._max_nodes:
            yield self._max_nodes - self.node_count - len(planned), "--max-nodes-total"
        left = self._left_after(planned)
        for name, amount in delta_for_node(template, self._maxima).items():
            if amount and name in left:
                delta = {name: amount}
                nodes = 0 if exceeded_by(left, delta) else apply_limits(MAX_INT64, left, delta)
                yield nodes, _FLAG_OF.get(name, "--gpu-total")

    def _left_after(self, planned: Sequence[NewNode]) -> Left:
        left = dict(self.left)
        for new in planned:
            for name, amount in delta_for_node(new.template, self._maxima).items():
                if remaining := left.get(name):
                    left[name] = max(remaining - amount, 0)
        return left


def _sizes(group: NodeGroup) -> list[GroupSize]:
    """Count a group by its target where that and its shape are known, else node by node."""
    template = template_among(group.nodes) if group.scaled else None
    return [GroupSize(template, group.size)] if template else [GroupSize(n, 1) for n in group.nodes]


def _group_bounds(group: NodeGroup, planned: Sequence[Node]) -> Iterator[tuple[int, str]]:
    if group.scaled:
        yield group.scaled.max_size - group.size - len(planned), "its maximum size"
        if group.scaled.failing:
            yield 0, "failing scale-ups"


def _node_pool_bounds(
    group: NodeGroup, template: Node, planned: Sequence[Node]
) -> Iterator[tuple[int, str]]:
    if group.node_pool is None:
        return
    if group.node_pool.replicas is not None:
        yield 0, "its NodePool's fixed replicas"
    if not group.node_pool.ready:
        yield 0, "its NodePool not being ready"
    added = [{**node.capacity, "nodes": 1} for node in planned]
    for name, limit in group.node_pool.limits.items():
        if each := {**template.capacity, "nodes": 1}.get(name):
            used = group.node_pool.used.get(name, 0) + sum(node.get(name, 0) for node in added)
            yield (limit - used) // each, f"its NodePool's {name} limit"


class NodeGroups:
    """The stores that describe nodes and their scalers."""

    def __init__(self, flags: CapacityFlags) -> None:
        self.flags = flags
        self.nodes = Store(NODES)
        self.node_pools = Store(NODE_POOLS, optional=True)
        self.statuses = Store(SCALER_STATUS)
        self._sizes: tuple[object, GroupSizes] | None = None

    @property
    def status(self) -> ScalerStatus | None:
        flags = self.flags
        return self.statuses.get(flags.status_config_map_namespace, flags.status_config_map_name)

    def status_is_fresh(self, now: float) -> bool:
        written = self.status.written if self.status else None
        return written is not None and now - written <= STATUS_LIFETIME

    def sizes(self, now: float) -> GroupSizes:
        status = self.status
        scaled = status.groups if status and self.status_is_fresh(now) else ()
        inputs = (self.nodes.revision, self.node_pools.revision, scaled)
        if self._sizes is None or self._sizes[0] != inputs:
            pools: dict[str, list[Node]] = {}
            for node in self.nodes:
                pools.setdefault(pool_of(node, self.flags.node_pool_label), []).append(node)
            ungrouped = pools.pop("", [])
            groups = find_groups(pools, scaled, self.node_pools, self.flags.node_group_name)
            self._sizes = inputs, GroupSizes(self.flags, groups, ungrouped)
        return self._sizes[1]
