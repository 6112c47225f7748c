"""The two conditions in which a Katalyst VPA reports on its pods."""

from collections.abc import Iterator, Sequence

from plumb_common.conditions import Condition, condition
from plumb_common.model import UpdateMode
from plumb_common.ownership import ENABLE_ANNOTATION
from plumb_updater.decide.group import sizing_refusal
from plumb_updater.decide.snapshot import Snapshot
from plumb_updater.decide.state.resizes import ResizePhase
from plumb_updater.decide.triggers import Candidate
from plumb_updater.decide.types import Decision, HoldReason

UPDATED = "RecommendationUpdated"
APPLIED = "RecommendationApplied"

_STUCK = (ResizePhase.INFEASIBLE, ResizePhase.FAILING, ResizePhase.DEFERRED)
_REFUSALS = (
    HoldReason.GROUP_HELD,
    HoldReason.EVICTION_REFUSED,
    HoldReason.WOULD_BE_REFUSED,
    HoldReason.RESIZE_REFUSED,
    HoldReason.NEEDS_RECREATION,
)


def katalyst_conditions(
    snapshot: Snapshot, candidates: Sequence[Candidate], decisions: Sequence[Decision]
) -> Iterator[Condition]:
    idle = _why_idle(snapshot, candidates)
    illegal = min(_refusals(snapshot, candidates, decisions), default="")
    yield condition(UPDATED, not illegal, "Illegal" if illegal else "Updated", illegal or idle)

    behind = any(each.awaits_node for each in snapshot.state.evictions.values()) or any(
        each.reasons or sizing_refusal(each) or each.state.resize for each in candidates
    )
    if behind:
        phases = {each.resize.phase for each in snapshot.pods.values() if each.resize}
        why = next((f": a resize is {phase}" for phase in _STUCK if phase in phases), "")
        message = f"Not every pod runs at its new size{why}"
        yield condition(APPLIED, False, "PodSpecNoUpdate", message)
    else:
        yield condition(APPLIED, True, "PodSpecUpdated", idle)


def _why_idle(snapshot: Snapshot, candidates: Sequence[Candidate]) -> str:
    """Both conditions hold when there is nothing to do, which must not pass for success."""
    autoscaler = snapshot.autoscaler
    if not autoscaler.acts:
        return f"{autoscaler.mode_in_words} changes no pod"
    if not snapshot.context.cluster.ownership.may_act(autoscaler):
        return (
            f'No pod is changed until the workload has the annotation {ENABLE_ANNOTATION}: "true"'
        )
    if not candidates:
        return "No running pod is this autoscaler's to change"
    if not any(each.target.diffs for each in candidates):
        return "No recommendation applies to any container of the pods"
    return ""


def _refusals(
    snapshot: Snapshot, candidates: Sequence[Candidate], decisions: Sequence[Decision]
) -> Iterator[str]:
    if snapshot.autoscaler.mode is UpdateMode.INITIAL:
        yield "Recreate cannot size historical pods, since their replacements would be fresh ones"
    for candidate in candidates:
        if refusal := sizing_refusal(candidate):
            yield f"Pod {candidate.state.pod.name} is left as it is, since {refusal}"
    yield from (hold.message for d in decisions if (hold := d.hold) and hold.reason in _REFUSALS)
