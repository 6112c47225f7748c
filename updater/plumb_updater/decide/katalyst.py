"""The two conditions in which a Katalyst VPA reports on its pods."""

from collections.abc import Iterator, Sequence

from plumb_common.conditions import Condition, condition
from plumb_common.model import Autoscaler, UpdateMode
from plumb_common.ownership import ENABLE_ANNOTATION, Ownership
from plumb_updater.decide.needs import Case
from plumb_updater.decide.plan import Reason, Verdict
from plumb_updater.decide.resizes import Stage
from plumb_updater.decide.situation import Situation

UPDATED = "RecommendationUpdated"
APPLIED = "RecommendationApplied"

_STUCK = (Stage.INFEASIBLE, Stage.FAILING, Stage.DEFERRED)
_REFUSALS = (
    Reason.GROUP_HELD,
    Reason.EVICTION_REFUSED,
    Reason.WOULD_BE_REFUSED,
    Reason.RESIZE_REFUSED,
    Reason.NEEDS_RECREATION,
)


def gated(case: Case) -> str:
    """Say why the gates of sizing leave a pod with no size to head for, and so with no need."""
    closed = (each for each in (case.proposal, case.goal) if not (case.need or each.gaps))
    return max((each.sizing.refusal for each in closed), default="")


def katalyst_conditions(
    ownership: Ownership, situation: Situation, cases: Sequence[Case], verdicts: Sequence[Verdict]
) -> Iterator[Condition]:
    idle = _why_idle(ownership, situation.autoscaler, cases)
    illegal = min(_refusals(situation, cases, verdicts), default="")
    yield condition(UPDATED, not illegal, "Illegal" if illegal else "Updated", illegal or idle)

    behind = situation.ledger.evictions or any(
        case.need or gated(case) or case.pod.uid in situation.resizes for case in cases
    )
    if behind:
        stages = {progress.stage for progress in situation.resizes.values()}
        why = next((f": a resize is {stage}" for stage in _STUCK if stage in stages), "")
        message = f"Not every pod runs at its new size{why}"
        yield condition(APPLIED, False, "PodSpecNoUpdate", message)
    else:
        yield condition(APPLIED, True, "PodSpecUpdated", idle)


def _why_idle(ownership: Ownership, autoscaler: Autoscaler, cases: Sequence[Case]) -> str:
    """Both conditions hold when there is nothing to do, which must not pass for success."""
    if not autoscaler.acts:
        return f"{autoscaler.mode_in_words} changes no pod"
    if not ownership.may_act(autoscaler):
        return (
            f'No pod is changed until the workload has the annotation {ENABLE_ANNOTATION}: "true"'
        )
    if not cases:
        return "No running pod is this autoscaler's to change"
    if not any(case.goal.gaps for case in cases):
        return "No recommendation applies to any container of the pods"
    return ""


def _refusals(
    situation: Situation, cases: Sequence[Case], verdicts: Sequence[Verdict]
) -> Iterator[str]:
    if situation.autoscaler.mode is UpdateMode.INITIAL:
        yield "Recreate cannot size historical pods, since their replacements would be fresh ones"
    for case in cases:
        if refusal := gated(case):
            yield f"Pod {case.pod.name} is left as it is, since {refusal}"
    yield from (hold.message for v in verdicts if (hold := v.hold) and hold.reason in _REFUSALS)
