"""The sizes between which a pod moves when room is short: giving room back, and taking it again."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction

import msgspec

from plumb_common.capacity.cap import Cap
from plumb_common.capacity.pod_totals import pod_totals
from plumb_common.objects.meta import Wire
from plumb_common.objects.pod import Pod, Resources
from plumb_common.objects.pod_wire import WireResources, to_resources
from plumb_common.objects.updater_state import Time
from plumb_common.quantity import RESOURCES, Amount, Amounts
from plumb_common.sizing.annotations import format_declared_resources
from plumb_updater.decide.pod_size import PodSize, size_in_spec, size_in_status

# On a pod that has given room back: when it last did, and the size that it had before.
GAVE_BACK = "status.plumb.autoscaling/gave-back"


class _Note(Wire):
    at: Time
    size: dict[str, WireResources]


def gave_back(pod: Pod) -> tuple[float, PodSize] | None:
    if not (text := pod.annotations.get(GAVE_BACK)):
        return None
    try:
        note = msgspec.json.decode(text, type=_Note)
        return note.at, {name: to_resources(each) for name, each in note.size.items()}
    except ValueError:  # Edited by hand.
        return None


def note_giving_back(pod: Pod, now: float) -> str:
    earlier = gave_back(pod)
    size = earlier[1] if earlier else smaller(size_in_spec(pod), size_in_status(pod))
    note = {"at": now, "size": msgspec.Raw(format_declared_resources(size))}
    return msgspec.json.encode(note).decode()


def smaller(size: PodSize, other: PodSize) -> PodSize:
    """Return `size`, with each amount lowered to that in `other` if that is less."""
    return _each_amount(min, size, other)


def larger(size: PodSize, other: PodSize) -> PodSize:
    return _each_amount(max, size, other)


def _each_amount(
    pick: Callable[[Amount, Amount], Amount], size: PodSize, other: PodSize
) -> PodSize:
    def picked(own: Amounts, others: Amounts) -> Amounts:
        return {name: pick(amount, others.get(name, amount)) for name, amount in own.items()}

    return {
        name: Resources(picked(own.requests, bound.requests), picked(own.limits, bound.limits))
        for name, own in size.items()
        for bound in [other.get(name, own)]
    }


def exceeded(pod: Pod, size: PodSize, caps: Iterable[Cap]) -> tuple[Cap, ...]:
    totals = pod_totals(pod, size)
    return tuple(cap for cap in caps if getattr(totals, cap.side).get(cap.resource, 0) > cap.amount)


def cut_to_caps(
    pod: Pod, size: PodSize, floors: PodSize, caps: Iterable[Cap], *, limits_follow: bool
) -> PodSize:
    """Move all containers the same part of the way to their floors, until the caps hold."""
    for cap in caps:
        name, totals = cap.resource, pod_totals(pod, size)
        excess = getattr(totals, cap.side).get(name, 0) - cap.amount
        spare = sum(
            getattr(size[c], cap.side).get(name, 0) - getattr(floors[c], cap.side).get(name, 0)
            for c in size
        )
        if excess <= 0 or spare <= 0:
            continue
        part, cut = min(Fraction(excess) / spare, Fraction(1)), {}
        for container, old in size.items():
            requests, limits, floor = old.requests, old.limits, floors[container]
            if cap.side == "requests":
                requests = _towards(requests, floor.requests, name, part)
            if cap.side == "limits" or limits_follow:
                limits = _towards(limits, floor.limits, name, part)
            within = {r: min(amount, limits.get(r) or amount) for r, amount in requests.items()}
            cut[container] = Resources(within, limits)
        size, floors = cut, smaller(floors, cut)
    return size


def is_guaranteed(pod: Pod) -> bool:
    sizes = (container.resources for container in pod.containers)
    return all(
        r.limits.get(n) and r.requests.get(n) == r.limits[n] for r in sizes for n in RESOURCES
    )


def _towards(amounts: Amounts, floor: Amounts, name: str, part: Fraction) -> Amounts:
    if name not in amounts:
        return amounts
    least = floor.get(name, amounts[name])
    return {**amounts, name: max(math.floor(amounts[name] - (amounts[name] - least) * part), least)}
