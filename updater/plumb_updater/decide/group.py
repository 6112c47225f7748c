"""Katalyst's apply strategy Group: no pod is changed unless every pod can be."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from plumb_common.capacity.pod_totals import held_totals, pod_totals
from plumb_common.capacity.quota.usage import charge_of
from plumb_common.capacity.result import FitResult
from plumb_common.quantity import RESOURCES
from plumb_updater.decide.checks.budgets import Budgets
from plumb_updater.decide.checks.table import first_hold
from plumb_updater.decide.methods import Exemption, Method, Option, evicting, resizing
from plumb_updater.decide.snapshot import Snapshot
from plumb_updater.decide.triggers import Candidate
from plumb_updater.decide.types import Hold, HoldReason, Trigger


def group_holds(snapshot: Snapshot, candidates: Sequence[Candidate]) -> dict[str, Hold]:
    """Return by pod UID the holds that follow if some pod cannot take its new size."""
    due = [(each, each.reasons[0]) for each in candidates if each.reasons]
    hold = _trial(snapshot, candidates, ()) if due else None
    if hold is None:
        return {}
    first = [c for c, why in due if c.state.pod.node and why.shrinks and not why.grows]
    if first and _trial(snapshot, candidates, first) is None:
        hold = Hold(
            HoldReason.WORKLOAD_BUDGET, "The group's pods that shrink go first, to make room"
        )
    else:
        first = []
    # A pod that is heading for a size that is out of date does not wait to be called back.
    waiting = {c.state.pod.uid for c, why in due if why.trigger is not Trigger.STALE_RESIZE}
    return dict.fromkeys(waiting - {each.state.pod.uid for each in first}, hold)


def sizing_refusal(candidate: Candidate) -> str:
    """Say why Katalyst's gates leave a pod with no size to head for, and so not due."""
    proposals = () if candidate.reasons else (candidate.resize, candidate.target)
    return max((each.sizing.refusal for each in proposals if each and not each.diffs), default="")


def _trial(
    snapshot: Snapshot, candidates: Sequence[Candidate], shrunk: Sequence[Candidate]
) -> Hold | None:
    """Give one pod after another its new size on paper, with the room of `shrunk` as free."""
    budgets = Budgets(snapshot)
    for candidate in shrunk:
        budgets.reserved.add(_freed_by(snapshot, candidate))
    # In an order of their own, so that the same pod is blamed from pass to pass.
    for candidate in sorted(candidates, key=lambda each: each.state.pod.name):
        if hold := _obstacle(candidate, budgets):
            cause = f"pod {candidate.state.pod.name} cannot take its new size: {hold.message}"
            return replace(
                hold, reason=HoldReason.GROUP_HELD, message=f"The group is held, since {cause}"
            )
    return None


def _obstacle(candidate: Candidate, budgets: Budgets) -> Hold | None:
    snapshot, hold = budgets.snapshot, None
    if not (candidate.reasons and candidate.state.pod.node):
        why = sizing_refusal(candidate)
        return Hold(HoldReason.WOULD_BE_REFUSED, why) if why else None
    for allowed, method in ((snapshot.mode.resizes, resizing), (snapshot.mode.evicts, evicting)):
        if allowed and not (
            hold := _take(method(snapshot, candidate, candidate.reasons[0]), budgets)
        ):
            return None
    return hold


def _take(option: Option, budgets: Budgets) -> Hold | None:
    # A group needs every pod at its whole size, and room for all of them, capped or not.
    option = replace(option, exemptions=option.exemptions - {Exemption.PARTIAL, Exemption.UNFITTED})
    if found := first_hold(option, budgets, for_group=True):
        sizing, (_, hold) = option.proposal.sizing, found
        return replace(hold, message=sizing.refusal or sizing.needs_recreation or hold.message)
    if not (room := budgets.room_for(option)):
        return Hold(HoldReason.NO_ROOM, f"there is too little room {room.lacking}", room.reason)
    if option.method is Method.EVICT:  # Pods are replaced in turn, so they need only their growth.
        pod, quotas = option.pod, budgets.snapshot.context.capacity.quota_admission
        old, new = charge_of(held_totals(pod)), charge_of(pod_totals(pod, option.proposal.size))
        room = replace(room, on_quotas=quotas.growth(pod, old, new))
    budgets.reserved.add(room)
    return None


def _freed_by(snapshot: Snapshot, candidate: Candidate) -> FitResult:
    pod = candidate.state.pod
    old, new = charge_of(held_totals(pod)), charge_of(pod_totals(pod, candidate.target.size))
    freed = snapshot.context.capacity.quota_admission.growth(pod, new, old)
    return FitResult(
        node=pod.node,
        on_node={r: math.ceil(new["requests", r] - old["requests", r]) for r in RESOURCES},
        on_quotas={key: -amount for key, amount in freed.items()},
    )
