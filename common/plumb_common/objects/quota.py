"""ResourceQuotas, as far as they bound the CPU and memory of pods."""

import operator
import re
from collections.abc import Callable, Container, Mapping
from typing import Literal, TypeAlias

from plumb_common.objects.meta import Kind, ObjectMeta, Record, Resource, Wire, decoder
from plumb_common.objects.selectors import Requirement
from plumb_common.quantity import RESOURCES, Amount, Quantities, parse_amount

Side: TypeAlias = Literal["requests", "limits"]
QuotaKey: TypeAlias = tuple[Side, str]  # ("limits", "cpu") is a quota's `limits.cpu`

SIDES: tuple[Side, ...] = ("requests", "limits")
QUOTA_KEYS: tuple[QuotaKey, ...] = tuple(
    (side, resource) for side in SIDES for resource in RESOURCES
)

_KEY_NAMED: dict[str, QuotaKey] = {".".join(key): key for key in QUOTA_KEYS}
_KEY_NAMED |= {resource: ("requests", resource) for resource in RESOURCES}
_CHARGED_TO_PODS = re.compile(
    r"(count/)?pods|ephemeral-storage|hugepages-.*|(requests|limits)\.(?!storage$).*"
)


def is_charged(name: str, requested: Container[str]) -> bool:
    """Whether a pod that requests these resources counts against a quota's entry of this name."""
    resource = name.removeprefix("requests.").removeprefix("limits.")
    return name in ("pods", "count/pods") or resource in requested


class Quota(Record):
    namespace: str
    name: str
    hard: Mapping[QuotaKey, Amount]
    used: Mapping[QuotaKey, Amount]
    scopes: tuple[Requirement, ...] = ()  # keyed by scope name; a pod must match all
    overdrawn: tuple[
        str, ...
    ] = ()  # other resources that pods are charged to, where used exceeds hard
    exhausted: tuple[str, ...] = ()  # and those where it has reached it


class _ScopeRequirement(Wire):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(Wire):
    match_expressions: tuple[_ScopeRequirement, ...] = ()


class _Spec(Wire):
    hard: Quantities = None
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class _Status(Wire):
    hard: Quantities = None
    used: Quantities = None


class _Quota(Wire):
    metadata: ObjectMeta
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _lowest(*sources: Quantities) -> dict[QuotaKey, Amount]:
    amounts: dict[QuotaKey, Amount] = {}
    for source in sources:
        for name, quantity in (source or {}).items():
            if key := _KEY_NAMED.get(name):
                amount = parse_amount(key[1], quantity)
                amounts[key] = min(amount, amounts.get(key, amount))
    return amounts


def _others(status: _Status, past: Callable[[Amount, Amount], bool]) -> tuple[str, ...]:
    used = status.used or {}
    return tuple(
        name
        for name, hard in (status.hard or {}).items()
        if name not in _KEY_NAMED
        and _CHARGED_TO_PODS.fullmatch(name)
        and past(parse_amount(name, used.get(name, 0)), parse_amount(name, hard))
    )


def _to_quota(wire: _Quota) -> Quota:
    spec, selected = wire.spec, wire.spec.scope_selector.match_expressions
    return Quota(
        namespace=wire.metadata.namespace,
        name=wire.metadata.name,
        # Admission enforces the status, which follows the spec a moment later.
        hard=_lowest(spec.hard, wire.status.hard),
        used=_lowest(wire.status.used),
        overdrawn=_others(wire.status, operator.gt),
        exhausted=_others(wire.status, operator.ge),
        scopes=(
            *(Requirement(scope, "Exists") for scope in spec.scopes),
            *(Requirement(scope.scope_name, scope.operator, scope.values) for scope in selected),
        ),
    )


QUOTAS = Kind(Resource("v1", "resourcequotas", "ResourceQuota"), decoder(_Quota, _to_quota))
