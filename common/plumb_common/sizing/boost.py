"""The CPU that a container gets on top of its steady size while it starts."""

import math

from plumb_common.kubelet.boosts import boosts_cannot_end
from plumb_common.objects.pod import NO_RESOURCES
from plumb_common.sizing.container import fit_container, release
from plumb_common.sizing.frame import Frame
from plumb_common.sizing.result import Reason
from plumb_common.sizing.slot import Size, Slot
from plumb_common.sizing.steady import Problem
from plumb_common.sizing.totals import fit_totals


def boost_cpu(problem: Problem, frame: Frame) -> list[str]:
    """Boost the sized CPU frame as far as its rules allow. Return the containers that got some."""
    autoscaler, constraints = problem.autoscaler, problem.constraints
    boosts = [
        (slot, boost)
        for slot in frame.sizable
        if (boost := autoscaler.boost_for(slot.container.name))
        and slot.request
        # Ending the boost would make it start again, without one.
        and slot.resource not in slot.container.restarts_on_resize
    ]
    if not (boosts and constraints.boost_enabled):
        return []
    # These pods cannot be resized, so their boost could never end.
    if problem.pod.windows or problem.pod_level != NO_RESOURCES or boosts_cannot_end(autoscaler):
        return []
    for slot, _ in boosts:
        name = slot.container.name
        if slot.policy is None:
            release(slot, autoscaler.policy_for(name), problem.settings.of(name), frame)
    # From here on the steady size is the way back, so a boost never costs a container anything.
    for slot in frame.slots:
        slot.start = slot.size
    for slot, boost in boosts:
        wanted = math.ceil(slot.request * boost.factor + boost.added_millicores)
        _boost(slot, wanted, constraints.max_cpu_boost, frame)
    fit_totals(frame, may_shrink=False)
    return [slot.container.name for slot, _ in boosts if slot.size != slot.start]


def _boost(slot: Slot, wanted: int, max_boost: int | None, frame: Frame) -> None:
    steady, bounds = slot.start, (slot.lower_bound, slot.upper_bound)
    base = slot.request
    # A resize cannot change the QoS class, so a boost that changed it could never end.
    even = steady.request == steady.limit
    if (curve := slot.curve) and steady.limit:
        curve.least, curve.most = steady.limit, max(curve.most, steady.limit)
        if even:
            curve.over = curve.under
    slot.move(Size(wanted, steady.limit), Reason.BOOST, "startupBoost")
    if max_boost and wanted > max_boost:
        capped = Size(max(max_boost, base), steady.limit)
        slot.move(capped, Reason.MAX_BOOST, "--max-allowed-cpu-boost")
    fit_container(slot, frame)
    slot.lower_bound, slot.upper_bound = bounds
    if slot.request == slot.size.limit and not even:
        slot.move(Size(slot.request - 1, slot.size.limit), Reason.QOS_CLASS, "the QoS class")
    if slot.request <= base:
        slot.size = steady
