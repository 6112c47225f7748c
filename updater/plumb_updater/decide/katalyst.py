"""The two conditions in which a Katalyst VPA reports on its pods."""

from collections.abc import Iterator, Sequence

from plumb_common.conditions import Condition, condition
from plumb_common.model import UpdateMode
from plumb_common.ownership import ENABLE_ANNOTATION, Ownership
from plumb_updater.decide.needs import Case
from plumb_updater.decide.plan import Reason, Verdict
from plumb_updater.decide.situation import Situation

UPDATED = "RecommendationUpdated"
APPLIED = "RecommendationApplied"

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
    autoscaler = situation.autoscaler
    idle = ""
    if not autoscaler.acts:
        idle = f"{autoscaler.mode_in_words} changes no pod"
    elif not ownership.may_act(autoscaler):
        idle = (
            f'No pod is changed until the workload has the annotation {ENABLE_ANNOTATION}: "true"'
        )
    illegal = min(_refusals(situation, cases, verdicts), default="")
    yield condition(UPDATED, not illegal, "Illegal" if illegal else "Updated", illegal or idle)

    behind = situation.ledger.evictions or any(
        case.need or gated(case) or case.pod.uid in situation.resizes for case in cases
    )
    if behind:
        yield condition(APPLIED, False, "PodSpecNoUpdate", "Not every pod runs at its new size")
    else:
        yield condition(APPLIED, True, "PodSpecUpdated", idle)


def _refusals(
    situation: Situation, cases: Sequence[Case], verdicts: Sequence[Verdict]
) -> Iterator[str]:
    if situation.autoscaler.mode is UpdateMode.INITIAL:
        yield "Recreate cannot size historical pods, since their replacements would be fresh ones"
    for case in cases:
        if refusal := gated(case):
            yield f"Pod {case.pod.name} is left as it is, since {refusal}"
    yield from (hold.message for v in verdicts if (hold := v.hold) and hold.reason in _REFUSALS)
