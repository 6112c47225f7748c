"""Turns finished slots into the result."""

import math
from fractions import Fraction

from plumb_common.objects.pod import Container, Resources
from plumb_common.quantity import Amount
from plumb_common.sizing.result import Adjustment, ContainerSizing
from plumb_common.sizing.slot import Slot


def settle_bounds(slot: Slot, aimed: Amount) -> None:
    """Make the steady size the target. `aimed` is the request before the totals were fitted.

    A bound that the target was pushed towards moves along by the same factor. A cap that shifts a
    little then leaves the running pods within their bounds.
    """
    if slot.target is None:
        return
    target = slot.target = slot.request
    if slot.lower_bound is not None and target < aimed:
        slot.lower_bound = min(slot.lower_bound, aimed) * target // aimed
    if slot.upper_bound is not None and target > aimed > 0:
        slot.upper_bound = math.ceil(Fraction(max(slot.upper_bound, aimed) * target) / aimed)


def container_sizing(
    container: Container, base: Resources, slots: list[Slot], *, frozen: bool
) -> ContainerSizing:
    """Lay the slots over `base`; if `frozen`, keep only their targets."""
    requests, limits = dict(base.requests), dict(base.limits)
    requests_set: tuple[str, ...] = ()
    limits_set: tuple[str, ...] = ()
    targets: dict[str, Amount] = {}
    lower_bounds: dict[str, Amount] = {}
    upper_bounds: dict[str, Amount] = {}
    adjustments: tuple[Adjustment, ...] = ()
    for slot in slots:
        name, target, (request, limit) = slot.resource, slot.target, slot.size
        adjustments += slot.adjustments
        if target:
            targets[name] = target
            if slot.lower_bound is not None:
                lower_bounds[name] = min(slot.lower_bound, target)
            if slot.upper_bound is not None:
                upper_bounds[name] = max(slot.upper_bound, target)
        if slot.policy is None or frozen or request is None:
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
    )
