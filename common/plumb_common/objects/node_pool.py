"""Karpenter's NodePools."""

from collections.abc import Mapping

from plumb_common.objects.meta import EMPTY, Kind, ObjectMeta, Record, Resource, Wire, decoder
from plumb_common.quantity import Quantities, parse_whole_amounts


class NodePool(Record):
    name: str
    limits: Mapping[str, int] = EMPTY
    used: Mapping[str, int] = EMPTY
    replicas: int | None = None  # a static pool has so many nodes, whatever pods are Pending
    ready: bool = True  # Karpenter launches nothing for a pool that is unready or being deleted
    namespace: str = ""


class _Spec(Wire):
    limits: Quantities = None
    replicas: int | None = None


class _Condition(Wire):
    type: str = ""
    status: str = ""


class _Status(Wire):
    resources: Quantities = None
    conditions: tuple[_Condition, ...] = ()


class _NodePool(Wire):
    metadata: ObjectMeta
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _to_node_pool(wire: _NodePool) -> NodePool:
    limits, used = map(parse_whole_amounts, (wire.spec.limits, wire.status.resources))
    unready = any(c.type == "Ready" and c.status != "True" for c in wire.status.conditions)
    ready = not (unready or wire.metadata.deletion_timestamp)
    return NodePool(wire.metadata.name, limits, used, wire.spec.replicas, ready)


NODE_POOLS = Kind(
    Resource("karpenter.sh/v1", "nodepools", "NodePool", namespaced=False),
    decoder(_NodePool, _to_node_pool),
)
