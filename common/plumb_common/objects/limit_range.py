"""LimitRanges."""

from plumb_common.objects.meta import Kind, ObjectMeta, Record, Resource, Wire, decoder
from plumb_common.objects.pod import Resources
from plumb_common.quantity import Amounts, Quantities, parse_amounts, parse_quantity


class LimitRangeItem(Record):
    type: str
    min: Amounts
    max: Amounts
    max_ratio: Amounts  # limit over request
    defaults: Resources


class LimitRange(Record):
    namespace: str
    name: str
    items: tuple[LimitRangeItem, ...]


class _Item(Wire):
    type: str = ""
    min: Quantities = None
    max: Quantities = None
    default: Quantities = None
    default_request: Quantities = None
    max_limit_request_ratio: Quantities = None


class _Spec(Wire):
    limits: tuple[_Item, ...] | None = None


class _WireLimitRange(Wire):
    metadata: ObjectMeta
    spec: _Spec = _Spec()


def _item(wire: _Item) -> LimitRangeItem:
    ratios = wire.max_limit_request_ratio or {}
    return LimitRangeItem(
        type=wire.type,
        min=parse_amounts(wire.min),
        max=parse_amounts(wire.max),
        max_ratio={name: parse_quantity(ratio) for name, ratio in ratios.items()},
        defaults=Resources(parse_amounts(wire.default_request), parse_amounts(wire.default)),
    )


def _to_limit_range(wire: _WireLimitRange) -> LimitRange:
    items = tuple(map(_item, wire.spec.limits or ()))
    return LimitRange(wire.metadata.namespace, wire.metadata.name, items)


LIMIT_RANGES = Kind(
    Resource("v1", "limitranges", "LimitRange"), decoder(_WireLimitRange, _to_limit_range)
)
