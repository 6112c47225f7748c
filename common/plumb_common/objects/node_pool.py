"""Karpenter's NodePools."""

from collections.abc import Mapping

from plumb_common.objects.meta import EMPTY, Kind, ObjectMeta, Record, Resource, Wire, decoder
from plumb_common.quantity import Quantities, parse_whole_amounts


class NodePool(Record):
    name: str
    limits: Mapping[str, int] = EMPTY
    used: Mapping[str, int] = EMPTY
    namespace: str = ""


class _Spec(Wire):
    limits: Quantities = None


class _Status(Wire):
    resources: Quantities = None


class _NodePool(Wire):
    metadata: ObjectMeta
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _to_node_pool(wire: _NodePool) -> NodePool:
    limits, used = map(parse_whole_amounts, (wire.spec.limits, wire.status.resources))
    return NodePool(wire.metadata.name, limits, used)


NODE_POOLS = Kind(
    Resource("karpenter.sh/v1", "nodepools", "NodePool", namespaced=False),
    decoder(_NodePool, _to_node_pool),
)
