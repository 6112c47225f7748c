"""Nodes sorted into shapes, so that a question about 5,000 nodes is asked of a few dozen."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from statistics import median_high

from plumb_common.capacity.node_groups.groups import pool_of, template_among
from plumb_common.capacity.node_groups.headroom import NodeGroups
from plumb_common.capacity.nodes.filters import (
    in_service,
    label_keys,
    named_nodes,
    permanent_taints,
    suits,
)
from plumb_common.capacity.nodes.index import CpuMemory, NodeIndex
from plumb_common.cluster import Cluster
from plumb_common.objects.node import Node
from plumb_common.objects.pod import Placement, Resources

# Both caches start again when full, which bounds memory however placements come and go.
_MOST_LABEL_SETS = 64
_MOST_PLACEMENTS = 8192


class NodeShape:
    """Nodes that are alike in pool, size, taints and the labels that some pod asks about."""

    def __init__(self, pool: str, index: NodeIndex, nodes: Iterable[Node] = ()) -> None:
        self.pool = pool
        self.nodes = {node.name: node for node in nodes}
        self._index = index

    @property
    def example(self) -> Node:
        return next(iter(self.nodes.values()))

    @cached_property
    def room(self) -> CpuMemory:
        """What is left beside the DaemonSets. The median ignores a node that has yet to get its."""
        overhead = median_high(map(self._index.overhead, self.nodes.values()))
        return CpuMemory.of(self.example.allocatable).without(overhead)

    @cached_property
    def in_service(self) -> bool:
        return any(map(in_service, self.nodes.values()))

    @cached_property
    def template(self) -> Node | None:
        return template_among(self.nodes.values())

    @cached_property
    def title(self) -> str:
        return f"node group {self.pool}" if self.pool else f"node {min(self.nodes)}"

    def forget(self) -> None:
        for name in ("room", "in_service", "template", "title"):
            self.__dict__.pop(name, None)


class NodeShapes:
    def __init__(
        self, cluster: Cluster, node_groups: NodeGroups, defaults: Callable[[str], Resources]
    ) -> None:
        self._nodes = node_groups.nodes
        self._pool_label = node_groups.flags.node_pool_label
        self._by_label_set: dict[frozenset[str], dict[Hashable, NodeShape]] = {}
        self._by_placement: dict[Placement, list[NodeShape]] = {}
        self.index = NodeIndex(cluster, defaults, self._overhead_changed)
        node_groups.nodes.subscribe(self._node_changed)

    def suiting(self, placement: Placement) -> list[NodeShape]:
        if names := named_nodes(placement):
            nodes = filter(None, (self._nodes.get("", name) for name in sorted(names)))
            return [self.alone(node) for node in nodes if suits(node, placement)]
        shapes = self._by_placement.get(placement)
        if shapes is None:
            if any(term.match_fields for term in placement.required_node_terms):
                candidates: Iterable[NodeShape] = map(self.alone, self._nodes)
                return [shape for shape in candidates if suits(shape.example, placement)]
            candidates = self._sorted_by(label_keys(placement)).values()
            if len(self._by_placement) >= _MOST_PLACEMENTS:
                self._by_placement.clear()
            shapes = [shape for shape in candidates if suits(shape.example, placement)]
            self._by_placement[placement] = shapes
        return shapes

    def alone(self, node: Node) -> NodeShape:
        """Return a shape of just this node, in no pool: no other node can stand in for it."""
        return NodeShape("", self.index, [node])

    def _key(self, node: Node, keys: frozenset[str]) -> Hashable:
        return (
            pool_of(node, self._pool_label),
            frozenset(node.allocatable.items()),
            permanent_taints(node),
            frozenset((key, node.labels.get(key)) for key in keys),
        )

    def _sorted_by(self, keys: frozenset[str]) -> dict[Hashable, NodeShape]:
        if keys not in self._by_label_set:
            if len(self._by_label_set) >= _MOST_LABEL_SETS:
                self._by_label_set.clear()
                self._by_placement.clear()
            self._by_label_set[keys] = {}
            for node in self._nodes:
                self._add(node, keys)
        return self._by_label_set[keys]

    def _add(self, node: Node, keys: frozenset[str]) -> None:
        shapes, key = self._by_label_set[keys], self._key(node, keys)
        if key not in shapes:
            shapes[key] = NodeShape(pool_of(node, self._pool_label), self.index)
            self._by_placement.clear()
        shapes[key].nodes[node.name] = node
        shapes[key].forget()

    def _remove(self, node: Node, keys: frozenset[str]) -> None:
        shapes, key = self._by_label_set[keys], self._key(node, keys)
        del shapes[key].nodes[node.name]
        shapes[key].forget()
        if not shapes[key].nodes:
            del shapes[key]
            self._by_placement.clear()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old:
            self.index.forget_node(old.name)
        for keys in self._by_label_set:
            if old:
                self._remove(old, keys)
            if new:
                self._add(new, keys)

    def _overhead_changed(self, name: str) -> None:
        node = self._nodes.get("", name)
        for keys, shapes in self._by_label_set.items():
            for shape in [shapes[self._key(node, keys)]] if node else shapes.values():
                shape.forget()
