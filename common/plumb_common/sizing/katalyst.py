"""What the Katalyst API adds to sizing: values taken as given, and gates on the whole pod."""

import math
from dataclasses import replace as replace_settings

from msgspec.structs import replace

from plumb_common.model import (
    Autoscaler,
    ContainerPolicy,
    ContainerRecommendation,
    ControlledValues,
)
from plumb_common.objects.meta import EMPTY
from plumb_common.quantity import MAX_INT64, MEMORY, MI, Amount, describe_amount
from plumb_common.settings import LimitPolicy, LimitRule, SizingSettings
from plumb_common.sizing.container import aim, limit_curve, release
from plumb_common.sizing.frame import Frame
from plumb_common.sizing.result import Reason
from plumb_common.sizing.slot import LIMIT, Size, Slot

_PROPORTIONAL = LimitPolicy(LimitRule.PROPORTIONAL)


def is_literal(autoscaler: Autoscaler, policy: ContainerPolicy) -> bool:
    """Whether requests and limits move only where the recommendation names them."""
    katalyst = autoscaler.katalyst
    return katalyst is not None and (
        bool(katalyst.outside_recommender)
        or policy.controlled_values is ControlledValues.LIMITS_ONLY
    )


def aim_literally(
    slot: Slot,
    entry: ContainerRecommendation,
    policy: ContainerPolicy,
    settings: SizingSettings,
    frame: Frame,
) -> None:
    """Give a slot the values that are named, or say in `frame.illegal` why it cannot have them."""
    name, resource = slot.container.name, slot.resource
    request, limit = entry.target.get(resource), entry.limits.get(resource)
    lower = upper = limit
    if policy.controlled_values is ControlledValues.REQUESTS_ONLY:
        limit = None
    elif policy.controlled_values is ControlledValues.LIMITS_ONLY:
        if request and limit is None:  # Plumb's own advice, which is for one amount.
            limit = max(request, entry.memory_limit_floor if resource == MEMORY else 0)
            lower, upper = entry.lower_bound.get(resource), entry.upper_bound.get(resource)
            if max(limit, policy.min_allowed.get(resource, 0)) <= slot.request:
                return  # The request covers the need. That must not bar the other resource.
        request = None
    if min(request or 0, limit or 0) < 0:
        frame.illegal = f"container {name} would get a negative amount of {resource}"
        return
    request, limit = (_allowed(amount, policy, resource) for amount in (request, limit))
    if resource == MEMORY and min(request or MI, limit or MI) < MI:
        frame.illegal = f"container {name} would get under 1Mi of memory; check the unit"
        return
    # Kubernetes gives a container that has only a limit a request of the same size.
    kept = limit if slot.start.request is None else slot.start.request
    wanted, most = request or kept, limit or slot.start.limit
    if not ((request or limit) and wanted):
        return
    if most and wanted > most:
        amounts = " above its limit of ".join(describe_amount(resource, x) for x in (wanted, most))
        frame.illegal = f"container {name} would have a {resource} request of {amounts}"
        return

    held = replace(policy, controlled_values=ControlledValues.REQUESTS_ONLY)
    release(
        slot,
        held if request else replace(held, min_allowed=EMPTY, max_allowed=EMPTY),
        settings,
        frame,
    )
    if limit:
        _set_limit(slot, wanted, limit, settings, frame)
        slot.limit_bounds = lower or limit, upper or limit
    if request is None:
        slot.low = max(slot.low, wanted)
    slot.lower_bound = slot.upper_bound = wanted
    aim(slot, wanted, frame)
    slot.target = slot.request


def _allowed(amount: int | None, policy: ContainerPolicy, resource: str) -> int | None:
    if not amount:
        return None
    least, most = policy.min_allowed.get(resource, 0), policy.max_allowed.get(resource, MAX_INT64)
    return min(max(amount, least), most)


def _set_limit(
    slot: Slot, request: Amount, limit: Amount, settings: SizingSettings, frame: Frame
) -> None:
    """Tie the limit to the request, so that a cap on the pod's totals can still lower both."""
    plain = replace_settings(
        settings, cpu_limit_policy=_PROPORTIONAL, memory_limit_policy=_PROPORTIONAL
    )
    slot.curve = curve = limit_curve(request, limit, plain, frame)
    allowed = frame.container_range.max
    if allowed and limit > allowed.amount >= request:
        slot.record(LIMIT, limit, allowed.amount, Reason.LIMIT_RANGE, allowed.cause)
        curve.over = allowed.amount
    slot.high = math.floor(curve.most)
    slot.size = Size(slot.size.request, limit)
