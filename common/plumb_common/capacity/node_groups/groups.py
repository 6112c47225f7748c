"""Node groups, found without a cloud API: by pool label, joined to what the scalers publish."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from plumb_common.objects.meta import Record
from plumb_common.objects.node import Node
from plumb_common.objects.node_pool import NodePool
from plumb_common.objects.scaler_status import ScaledGroup
from plumb_common.quantity import CPU, MEMORY

KARPENTER_LABEL = "karpenter.sh/nodepool"
POOL_LABELS = (
    KARPENTER_LABEL,
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "agentpool",
)


class NodeGroup(Record):
    name: str
    nodes: tuple[Node, ...] = ()
    scaled: ScaledGroup | None = None  # Cluster Autoscaler's figures, summed over zones
    node_pool: NodePool | None = None  # Karpenter's

    @property
    def scalable(self) -> bool:
        return self.scaled is not None or self.node_pool is not None

    @property
    def size(self) -> int:
        if self.node_pool and self.node_pool.replicas is not None:
            return self.node_pool.replicas
        return self.scaled.target if self.scaled else len(self.nodes)


def pool_of(node: Node, extra_label: str) -> str:
    return next(filter(None, map(node.labels.get, (extra_label, *POOL_LABELS))), "")


def template_among(nodes: Iterable[Node]) -> Node | None:
    """Return the Ready node that stands for a new one: the largest, so that limits hold."""
    return max(
        (node for node in nodes if node.ready),
        key=lambda node: (node.capacity.get(CPU, 0), node.capacity.get(MEMORY, 0), node.name),
        default=None,
    )


def find_groups(
    pools: Mapping[str, Collection[Node]],
    scaled: Sequence[ScaledGroup],
    node_pools: Iterable[NodePool],
    mapping: Iterable[tuple[str, str]],
) -> dict[str, NodeGroup]:
    """Return groups by name. One that only a scaler knows of has no nodes, and so no shape."""
    joined = _join(pools.keys(), scaled, {group: pool for pool, group in mapping})
    karpenter = {node_pool.name: node_pool for node_pool in node_pools}
    return {
        name: NodeGroup(
            name,
            tuple(pools.get(name, ())),
            _summed(name, joined[name]) if name in joined else None,
            karpenter.get(name),
        )
        for name in sorted({*pools, *joined, *karpenter})
    }


def _join(
    pools: Collection[str], scaled: Sequence[ScaledGroup], mapped: Mapping[str, str]
) -> dict[str, list[ScaledGroup]]:
    joined: dict[str, list[ScaledGroup]] = {}
    guessed: dict[str, list[ScaledGroup]] = {}
    for group in scaled:
        short = _short_name(group)
        if pool := mapped.get(group.name) or mapped.get(short) or (short in pools and short):
            joined.setdefault(pool, []).append(group)
        else:
            guessed.setdefault(_pool_named_in(short, pools), []).append(group)
    for pool, groups in guessed.items():
        # A pool's groups in several zones differ only by an id of fixed length. A pool that has
        # nodes is not the same as a group that has none.
        alike = len({len(_short_name(group)) for group in groups}) == 1
        if pool and pool not in joined and alike and any(group.target for group in groups):
            joined[pool] = groups
        else:
            for group in groups:
                joined.setdefault(_short_name(group), []).append(group)
    return joined


def _short_name(group: ScaledGroup) -> str:
    return group.name.rpartition("/")[2]


def _pool_named_in(group_name: str, pools: Iterable[str]) -> str:
    """Return the one pool whose name is a run of whole words in the group's, else ""."""
    words = _words(group_name)
    found = [pool for pool in pools if _words(pool) in words]
    longest = max(found, key=len, default="")
    return longest if all(_words(pool) in _words(longest) for pool in found) else ""


def _words(name: str) -> str:
    return f"-{re.sub('[_.]', '-', name.lower())}-"


def _summed(name: str, groups: Sequence[ScaledGroup]) -> ScaledGroup:
    return ScaledGroup(
        name,
        target=sum(group.target for group in groups),
        min_size=sum(group.min_size for group in groups),
        max_size=sum(group.max_size for group in groups),
        failing=all(group.failing or group.target >= group.max_size for group in groups)
        and any(group.failing for group in groups),
    )
