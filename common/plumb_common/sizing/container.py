"""Sizes one resource of one container, before the pod's totals are looked at."""

import math
from fractions import Fraction

from plumb_common.model import ContainerPolicy, ControlledValues
from plumb_common.quantity import MAX_INT64, Amount
from plumb_common.settings import PREFIX, LimitRule, SizingSettings
from plumb_common.sizing.constraints import Bound, Range
from plumb_common.sizing.frame import Frame
from plumb_common.sizing.result import Reason
from plumb_common.sizing.slot import LIMIT, REQUEST, LimitCurve, Size, Slot

_PEAK = "the recent memory peak"


def keeps_limit(policy: ContainerPolicy, settings: SizingSettings, resource: str) -> bool:
    return (
        policy.controlled_values is ControlledValues.REQUESTS_ONLY
        or settings.limit_policy(resource).rule is LimitRule.KEEP
    )


def release(slot: Slot, policy: ContainerPolicy, settings: SizingSettings, frame: Frame) -> None:
    """Make a slot Plumb's to move. This decides how its limit follows; none is ever added."""
    slot.policy = policy
    request, limit = slot.start
    allowed = frame.container_range
    if limit and not keeps_limit(policy, settings, slot.resource):
        slot.curve = limit_curve(request or limit, limit, settings, frame)
        slot.high = math.floor(slot.curve.most)
    elif limit is not None:
        slot.high = math.floor(limit)
    if allowed.min:
        slot.low = max(math.ceil(allowed.min.amount), 1)


def limit_curve(
    request: Amount, limit: Amount, settings: SizingSettings, frame: Frame
) -> LimitCurve:
    policy, allowed = settings.limit_policy(frame.resource), frame.container_range
    curve = LimitCurve(limit, request, max_ratio=allowed.ratio.amount if allowed.ratio else None)
    if policy.rule is LimitRule.RATIO:
        curve.over, curve.under = policy.ratio.as_integer_ratio()
    elif policy.rule is LimitRule.NEVER_LOWER:
        curve.least = limit
    if ceiling := settings.limit_ceiling(frame.resource):
        curve.most = min(
            max(ceiling, curve.least, math.ceil(allowed.min.amount) if allowed.min else 0),
            MAX_INT64,
        )
    if allowed.max:
        curve.most = min(curve.most, allowed.max.amount)
    if frame.pod_level.limit is not None:
        curve.most = min(curve.most, frame.pod_level.limit)
    return curve


def aim(slot: Slot, target: Amount, frame: Frame, limit_floor: int = 0) -> None:
    """Give a released slot the size nearest to `target` that its policy and LimitRange allow."""
    assert slot.policy is not None
    least = slot.policy.min_allowed.get(slot.resource)
    most = slot.policy.max_allowed.get(slot.resource)
    slot.size = Size(target, slot.size.limit)
    if limit_floor and slot.curve:
        _cover_peak(slot, slot.curve, limit_floor, most)
    if least:
        _raise_to(slot, least, Reason.MIN_ALLOWED, "minAllowed")
    if most:
        _cut_to(slot, most, Reason.MAX_ALLOWED, "maxAllowed")
    fit_container(slot, frame)


def fit_container(slot: Slot, frame: Frame) -> None:
    """Bring the request within what the API server allows one container, and set the limit."""
    allowed, curve = frame.container_range, slot.curve
    if allowed.max and curve and curve.most == allowed.max.amount:
        _keep_ratio_under(slot, curve, allowed.max)
    if allowed.min:
        _raise_to(slot, slot.low, Reason.LIMIT_RANGE, allowed.min.cause)
    if allowed.ratio and slot.size.limit:
        _meet_ratio(slot, allowed.ratio)
    _cut_to_limit(slot, frame)
    if not slot.request:  # under a limit of zero
        slot.size = slot.start
    elif curve:
        slot.size = slot.at(slot.request)
        _explain_limit(slot, curve, frame)


def _cover_peak(slot: Slot, curve: LimitCurve, floor: Amount, max_allowed: int | None) -> None:
    if max_allowed:
        # Or else each OOM at the limit would raise the limit again, without end.
        floor = min(floor, max(max_allowed * curve.over // curve.under, slot.start.limit or 0))
    curve.least = max(curve.least, floor)
    if curve.over == curve.under and slot.request < floor:  # A Guaranteed pod stays Guaranteed.
        slot.move(Size(floor, slot.size.limit), Reason.MEMORY_PEAK, _PEAK)


def _keep_ratio_under(slot: Slot, curve: LimitCurve, most: Bound) -> None:
    """Cut the request along with its limit, but give the ratio up sooner than `minAllowed`."""
    least = slot.policy.min_allowed.get(slot.resource, 1) if slot.policy else 1
    _cut_to(slot, max(curve.request_for(most.amount), least), Reason.LIMIT_RANGE, most.cause)


def _meet_ratio(slot: Slot, ratio: Bound) -> None:
    limit = min(slot.curve.least, slot.curve.most) if slot.curve else slot.size.limit
    least = math.ceil(Fraction(limit or 0) / ratio.amount)
    slot.low = max(slot.low, least)
    cause = f"maxLimitRequestRatio of {ratio.cause}"
    if slot.curve is None:
        _raise_to(slot, least, Reason.LIMIT_RANGE, cause)
    elif slot.request < least:  # This moves with every new peak, so the bounds do not follow it.
        slot.move(Size(least, slot.size.limit), Reason.LIMIT_RANGE, cause)


def _cut_to_limit(slot: Slot, frame: Frame) -> None:
    if slot.curve:
        if slot.high < MAX_INT64 or slot.request > MAX_INT64:
            _cut_to(slot, slot.high, *_cause_of_most(slot.curve, frame))
    else:
        _cut_to(slot, slot.high, Reason.CONTAINER_LIMIT, "the container's limit")


def _cause_of_most(curve: LimitCurve, frame: Frame) -> tuple[Reason, str]:
    allowed: Range = frame.container_range
    if allowed.max and curve.most == allowed.max.amount:
        return Reason.LIMIT_RANGE, allowed.max.cause
    if curve.most == frame.pod_level.limit:
        return Reason.POD_RESOURCES, "the pod-level limit"
    if curve.most == MAX_INT64:
        return Reason.CONTAINER_LIMIT, "the largest quantity"
    return Reason.LIMIT_POLICY, f"{PREFIX}{frame.resource}-limit-ceiling"


def _explain_limit(slot: Slot, curve: LimitCurve, frame: Frame) -> None:
    limit, in_ratio = slot.size.limit or 0, slot.request * curve.over // curve.under
    if in_ratio < limit == slot.start.limit:
        slot.record(LIMIT, in_ratio, limit, Reason.LIMIT_POLICY, "the declared limit")
    elif limit > max(in_ratio, slot.request):
        slot.record(LIMIT, in_ratio, limit, Reason.MEMORY_PEAK, _PEAK)
    elif limit < in_ratio and limit == curve.most:
        slot.record(LIMIT, in_ratio, limit, *_cause_of_most(curve, frame))
    elif limit < in_ratio and (ratio := frame.container_range.ratio):
        cause = f"maxLimitRequestRatio of {ratio.cause}"
        slot.record(LIMIT, in_ratio, limit, Reason.LIMIT_RANGE, cause)


def _raise_to(slot: Slot, least: Amount, reason: Reason, cause: str) -> None:
    if slot.lower_bound is not None and slot.lower_bound < least:
        slot.lower_bound = least
    if slot.request < least:
        slot.record(REQUEST, slot.request, least, reason, cause)
        slot.size = Size(least, slot.size.limit)


def _cut_to(slot: Slot, most: Amount, reason: Reason, cause: str) -> None:
    if slot.upper_bound is not None and slot.upper_bound > most:
        slot.upper_bound = most
    if slot.request > most:
        slot.record(REQUEST, slot.request, most, reason, cause)
        slot.size = Size(most, slot.size.limit)
