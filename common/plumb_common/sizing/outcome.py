"""Turns finished slots into the result."""

import math
from collections.abc import Mapping
from fractions import Fraction

from plumb_common.objects.meta import EMPTY
from plumb_common.objects.pod import Resources
from plumb_common.quantity import Amount
from plumb_common.sizing.frame import Frame
from plumb_common.sizing.result import Adjustment, ContainerSizing, Reason
from plumb_common.sizing.slot import Slot

# Nodes' and quotas' room moves with every neighbour; this close to such a cap is as good as at it.
NEAR_CAP = Fraction(95, 100)


def settle_targets(frames: list[Frame]) -> None:
    """Bring the targets up to date with what fitting the totals did to the requests.

    A bound that the target was pushed towards moves along by the same factor. A cap that shifts a
    little then leaves the running pods within their bounds.
    """
    for frame in frames:
        for slot in frame.sizable:
            aimed, target = slot.target, slot.request
            if not aimed or aimed == target:
                continue
            slot.target = target
            if slot.lower_bound is not None and target < aimed:
                slot.lower_bound = min(slot.lower_bound, aimed) * target // aimed
                if any(step.reason is Reason.CAPACITY for step in slot.adjustments):
                    slot.lower_bound = min(slot.lower_bound, math.floor(target * NEAR_CAP))
            if slot.upper_bound is not None and target > aimed:
                upper = max(slot.upper_bound, aimed)
                slot.upper_bound = math.ceil(Fraction(upper * target) / aimed)


def container_sizings(
    frames: list[Frame], bases: Mapping[str, Resources] = EMPTY
) -> tuple[ContainerSizing, ...]:
    """Lay the released slots over `bases`, by default over the pod's own resources."""
    by_container = zip(*[frame.sizable for frame in frames], strict=True)
    return tuple([_container_sizing(slots, bases) for slots in by_container])


def _container_sizing(slots: tuple[Slot, ...], bases: Mapping[str, Resources]) -> ContainerSizing:
    container = slots[0].container
    base = bases.get(container.name, container.resources)
    requests, limits = dict(base.requests), dict(base.limits)
    requests_set: tuple[str, ...] = ()
    limits_set: tuple[str, ...] = ()
    targets: dict[str, Amount] = {}
    lower_bounds: dict[str, Amount] = {}
    upper_bounds: dict[str, Amount] = {}
    adjustments: tuple[Adjustment, ...] = ()
    limit_bounds = EMPTY
    for slot in slots:
        name, target, (request, limit) = slot.resource, slot.target, slot.size
        adjustments += slot.adjustments
        if target:
            targets[name] = target
            if slot.lower_bound is not None:
                lower_bounds[name] = min(slot.lower_bound, target)
            if slot.upper_bound is not None:
                upper_bounds[name] = max(slot.upper_bound, target)
            if slot.limit_bounds and limit:
                limit_bounds = {**limit_bounds, name: _around(limit, *slot.limit_bounds)}
        if slot.policy is None or request is None:
            continue
        requests[name] = request
        requests_set += (name,)
        if limit is not None and (slot.curve or limit != limits.get(name, limit)):
            limits[name] = limit
            limits_set += (name,)
    return ContainerSizing(
        container,
        Resources(requests, limits),
        requests_set,
        limits_set,
        targets,
        lower_bounds,
        upper_bounds,
        adjustments,
        limit_bounds,
    )


def _around(limit: Amount, lower: Amount, upper: Amount) -> tuple[Amount, Amount, Amount]:
    return (math.floor(limit * NEAR_CAP) if limit < lower else lower), limit, max(upper, limit)
