"""The status conditions that the updater owns. Their words change only when their cause does."""

from collections.abc import Iterator, Sequence

from plumb_common.capacity.vacancy import NODES_FULL
from plumb_common.conditions import Condition, condition
from plumb_common.kubelet.boosts import (
    IN_PLACE_UNAVAILABLE,
    NODE_CANNOT_RESIZE,
    boosts_cannot_end,
    is_stuck_boosted,
)
from plumb_common.model import Autoscaler
from plumb_common.ownership import Ownership
from plumb_updater.decide.backoff import UPDATE_BACKOFF
from plumb_updater.decide.katalyst import APPLIED, UPDATED
from plumb_updater.decide.needs import Case
from plumb_updater.decide.obstacles import NO_RESIZE_SUBRESOURCE, refused_eviction
from plumb_updater.decide.plan import LASTING, Action, Hold, Reason, Verb, Verdict
from plumb_updater.decide.situation import Situation

UPDATE_BLOCKED = "UpdateBlocked"
CAPPED_TO_FIT = "CappedToFit"
HPA_CONFLICT = "HPAConflict"
OOM_NOT_RESCUED = "OOMNotRescued"
MEMORY_LIMIT_KEPT = "MemoryLimitKept"
SUPERSEDED = "Superseded"
OWNED_CONDITIONS = (
    UPDATE_BACKOFF,
    UPDATE_BLOCKED,
    IN_PLACE_UNAVAILABLE,
    CAPPED_TO_FIT,
    NODES_FULL,
    HPA_CONFLICT,
    OOM_NOT_RESCUED,
    MEMORY_LIMIT_KEPT,
    SUPERSEDED,
    UPDATED,
    APPLIED,
)

_MOST_CAUSES = 4
_BOOST_CANNOT_END = (
    "A node refused the resize that ends a startup boost, as it does with a static CPU manager, so "
    "new pods get no boost. To try again, remove startupBoost and add it back"
)


def lost_target(ownership: Ownership, autoscaler: Autoscaler) -> Iterator[Condition]:
    winner = ownership.winner_on(autoscaler.target) if autoscaler.target else None
    if winner and winner.key != autoscaler.key and ownership.may_act(autoscaler):
        message = (
            f"{winner.resource.kind} {winner.name} has the same target and precedence, so this one "
            "changes no pod. Delete one, or turn it Off"
        )
        yield condition(SUPERSEDED, True, "SameTarget", message)


def unrescued(cases: Sequence[Case]) -> Iterator[Condition]:
    if causes := {cause for case in cases for cause in case.unrescued}:
        yield condition(OOM_NOT_RESCUED, True, "MemoryCapped", _listed(causes))


def conditions_for(situation: Situation, verdicts: Sequence[Verdict]) -> Iterator[Condition]:
    if situation.ledger.backoff:
        yield situation.ledger.backoff.condition
    holds = [hold for verdict in verdicts if (hold := _hold_of(situation, verdict))]
    if lasting := [hold for hold in holds if hold.reason in LASTING]:
        first = min(lasting, key=lambda hold: (LASTING.index(hold.reason), -len(hold.message)))
        yield condition(UPDATE_BLOCKED, True, first.reason, first.message)
    unboosting = any(hold.reason is Reason.IN_PLACE_UNAVAILABLE for hold in holds)
    autoscaler = situation.autoscaler
    if not situation.outlook.can_resize and (
        situation.mode.resizes or unboosting or autoscaler.boosts
    ):
        outcome = "evicted instead" if situation.mode.evicts else "left as they are"
        message = f"{NO_RESIZE_SUBRESOURCE}; running pods are {outcome}"
        yield condition(IN_PLACE_UNAVAILABLE, True, "NoResizeSubresource", message)
    # The webhook reads this condition, so it outlasts the pods that showed its cause.
    elif autoscaler.boosts and (
        boosts_cannot_end(autoscaler) or any(is_stuck_boosted(v.pod) for v in verdicts)
    ):
        yield condition(IN_PLACE_UNAVAILABLE, True, NODE_CANNOT_RESIZE, _BOOST_CANNOT_END)
    if caps := situation.proposals.caps:
        yield condition(CAPPED_TO_FIT, True, "CappedByCluster", _listed(caps))
    if kept := situation.proposals.kept_limits:
        yield condition(MEMORY_LIMIT_KEPT, True, "CannotLowerInPlace", _listed(kept))
    if conflicts := situation.proposals.hpa_conflicts:
        yield condition(HPA_CONFLICT, True, "ScaledOnUtilization", _listed(conflicts))


def _hold_of(situation: Situation, verdict: Verdict) -> Hold | None:
    """A refusal stands until a retry succeeds, so that the condition does not flap."""
    pod, step, ledger = verdict.pod, verdict.step, situation.ledger
    if verdict.need is None:
        return None
    retrying = isinstance(step, Action) or (step and step.reason is Reason.AWAITING_REPLACEMENT)
    if retrying and (refusal := ledger.refused_evictions.get(pod.uid)):
        return refused_eviction(pod, refusal, verdict.need)
    if isinstance(step, Hold):
        return step
    if step and step.verb is not Verb.EVICT and pod.uid in ledger.refused_resizes:
        standing = situation.autoscaler.condition(UPDATE_BLOCKED)
        if standing and standing.reason in LASTING:
            return Hold(Reason(standing.reason), standing.message)
    return None


def _listed(causes: set[str]) -> str:
    return "; ".join(sorted(causes)[:_MOST_CAUSES])
