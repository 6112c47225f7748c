"""Fits one resource of a pod's containers, together, to the bounds on their totals."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from plumb_common.objects.quota import SIDES
from plumb_common.quantity import Amount
from plumb_common.sizing.constraints import UNBOUNDED, Bound
from plumb_common.sizing.frame import Frame
from plumb_common.sizing.result import Reason
from plumb_common.sizing.slot import LIMIT, REQUEST, Size, Slot


class Ceiling(NamedTuple):
    side: int
    amount: Amount
    reason: Reason
    cause: str


def fit_totals(frame: Frame, *, may_shrink: bool = True) -> None:
    """Move the released slots until the pod is valid and under its caps.

    Without `may_shrink`, a ceiling only takes back growth.
    """
    groups = frame.groups()
    if frame.pod_range.min:
        _raise_to_minimum(frame, groups[0], frame.pod_range.min)
    for ceiling in _ceilings(frame):
        for group in reversed(groups):  # What a start-up step denies a sidecar goes to the others.
            if _excess(group, ceiling) <= 0:
                continue
            if ceiling.reason is Reason.POD_LIMIT_RANGE:
                _scale_down(group, ceiling, into_declared=False)
            _take_back_growth(group, ceiling)
            if may_shrink:
                _scale_down(group, ceiling, into_declared=True)
    if frame.container_range is not UNBOUNDED or frame.pod_range is not UNBOUNDED:
        _retreat_until_valid(frame)


def scale_into_pod_range(frame: Frame) -> None:
    """For a pod that its LimitRange refuses as declared: scale all containers alike."""
    for ceiling in _ceilings(frame):
        if ceiling.reason is Reason.POD_LIMIT_RANGE:
            _scale_down(frame.groups()[0], ceiling, into_declared=True)


def _ceilings(frame: Frame) -> Iterator[Ceiling]:
    # A pod-level value stands in for the containers' total everywhere but in validation.
    pod_level, most = frame.pod_level, frame.pod_range.max
    for side in (LIMIT, REQUEST):
        if most and pod_level[side] is None:
            yield Ceiling(side, most.amount, Reason.POD_LIMIT_RANGE, most.cause)
    if (budget := frame.request_budget) is not None:
        yield Ceiling(REQUEST, budget, Reason.POD_RESOURCES, "the pod-level resources")
    for side in (LIMIT, REQUEST):
        lowest = None
        for cap in frame.caps:
            if cap.side == SIDES[side] and (lowest is None or cap.amount < lowest.amount):
                lowest = cap
        if lowest and pod_level[side] is None:
            yield Ceiling(side, lowest.amount - frame.overhead, Reason.CAPACITY, lowest.cause)


def _excess(group: list[Slot], ceiling: Ceiling) -> Amount:
    return sum([slot.size[ceiling.side] or 0 for slot in group]) - ceiling.amount


def _movable(group: list[Slot], side: int) -> list[Slot]:
    return [
        slot for slot in group if slot.policy and slot.request and (side == REQUEST or slot.curve)
    ]


def _scale_down(group: list[Slot], ceiling: Ceiling, *, into_declared: bool) -> None:
    """Multiply the requests by one factor.

    Without `into_declared`, do nothing if a container would get less than it both wants and
    declares: another's growth is no reason to starve it.
    """
    slots, excess = _movable(group, ceiling.side), _excess(group, ceiling)
    total = sum(slot.size[ceiling.side] or 0 for slot in slots)
    if not 0 < excess < total:
        return
    sizes = [_scaled(slot, ceiling.side, Fraction(total - excess) / total) for slot in slots]
    if into_declared or all(
        (size[side] or 0) >= slot.safe(side)
        for slot, size in zip(slots, sizes, strict=True)
        for side in (REQUEST, LIMIT)
    ):
        for slot, size in zip(slots, sizes, strict=True):
            slot.move(size, ceiling.reason, ceiling.cause)


def _scaled(slot: Slot, side: int, factor: Fraction) -> Size:
    request = min(max(math.floor(slot.request * factor), slot.low), slot.request)
    if side == REQUEST or slot.curve is None or slot.size.limit is None:
        return _with_lower_request(slot, request)
    least = max(math.floor(slot.size.limit * factor), slot.curve.least, request)
    return Size(request, min(slot.curve.at(request), least, slot.size.limit))


def _with_lower_request(slot: Slot, request: Amount) -> Size:
    """The limit follows only as far down as the declared one: it takes no room from requests."""
    request = min(request, slot.request)
    limit = slot.size.limit
    if slot.curve and limit is not None:
        least = slot.safe(LIMIT)
        if slot.curve.max_ratio:
            least = min(least, math.floor(request * slot.curve.max_ratio))
        limit = min(limit, max(slot.curve.at(request), least))
    return Size(request or slot.start.request, limit)


def _take_back_growth(group: list[Slot], ceiling: Ceiling) -> None:
    """Share the room above the declared sizes in proportion to the growth that each one wants."""
    side, excess = ceiling.side, _excess(group, ceiling)
    if excess <= 0:
        return
    growing = [(slot, (slot.size[side] or 0) - slot.safe(side)) for slot in _movable(group, side)]
    wanted = sum(growth for _, growth in growing)
    room = max(wanted - excess, 0)
    for slot, growth in growing:
        if not growth:
            continue
        safe = slot.safe(side)
        value = max(safe, math.floor(safe + Fraction(growth * room) / wanted))
        if side == LIMIT and slot.curve:
            request = max(slot.curve.request_for(value), slot.safe(REQUEST), slot.low)
            size = _with_lower_request(slot, min(request, value))
            size = Size(size.request, min(size.limit or 0, value))
        else:
            size = _with_lower_request(slot, value)
        slot.move(size if value else slot.start, ceiling.reason, ceiling.cause)
        # What rounding leaves over goes to the next container.
        room -= (slot.size[side] or 0) - safe
        wanted -= growth


def _raise_to_minimum(frame: Frame, group: list[Slot], least: Bound) -> None:
    for side in (REQUEST, LIMIT):
        total = frame.total(side)
        if total is None or total >= least.amount or frame.pod_level[side] is not None:
            continue
        slots = _movable(group, side)
        moving = sum(slot.size[side] or 0 for slot in slots)
        short = least.amount - sum(slot.size[side] or 0 for slot in group)
        for slot in slots:
            request = min(math.ceil(Fraction(slot.request * (moving + short)) / moving), slot.high)
            slot.move(slot.at(max(request, slot.request)), Reason.POD_LIMIT_RANGE, least.cause)


def _retreat_until_valid(frame: Frame) -> None:
    """Go back towards the starting sizes, no further than needed.

    This is what makes every result valid: the rules are linear but for rounding, so bisection
    finds the edge, and it only ever settles on sizes that it has checked.
    """
    violation = frame.violation()
    if violation is None:
        return
    slots = [slot for slot in frame.slots if slot.size != slot.start]
    ends = [slot.size for slot in slots]
    distances = [
        abs(math.ceil((end[side] or 0) - (slot.start[side] or 0)))
        for slot, end in zip(slots, ends, strict=True)
        for side in (REQUEST, LIMIT)
    ]
    steps = max([*distances, 1])

    def sizes_at(step: int) -> list[Size]:
        part = Fraction(step, steps)
        return [_between(slot.start, end, part) for slot, end in zip(slots, ends, strict=True)]

    def valid_at(step: int) -> bool:
        for slot, size in zip(slots, sizes_at(step), strict=True):
            slot.size = size
        return frame.violation() is None

    good, bad = (0 if valid_at(0) else steps), steps
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if valid_at(middle) else (good, middle)
    for slot, end, size in zip(slots, ends, sizes_at(good), strict=True):
        slot.size = end
        slot.move(size, *violation)


def _between(start: Size, end: Size, part: Fraction) -> Size:
    def value(a: Amount | None, b: Amount | None) -> Amount | None:
        if part in (0, 1) or b is None:
            return b if part == 1 else a
        return max(math.floor((a or 0) + (b - (a or 0)) * part), min(a or 0, b)) or a

    return Size(value(start.request, end.request), value(start.limit, end.limit))
