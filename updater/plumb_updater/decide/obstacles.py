"""What the kubelet and the API server have said against resizing or evicting a pod."""

from plumb_common.objects.pod import Pod
from plumb_common.quantity import MEMORY
from plumb_updater.decide.eligibility import need_of
from plumb_updater.decide.ledger import Cause, Refusal
from plumb_updater.decide.needs import Case, gaps_to_spec
from plumb_updater.decide.plan import Hold, Need, Reason, Trigger
from plumb_updater.decide.resizes import Progress, Stage
from plumb_updater.decide.situation import Situation
from plumb_updater.decide.sizes import asks_less, same_size, size_in_spec

NO_RESIZE_SUBRESOURCE = "The cluster does not serve pods/resize, which needs Kubernetes 1.33"
_INFEASIBLE = "The node can never hold the new size; it is tried again once the target falls"


def to_resizing(situation: Situation, case: Case, need: Need) -> Hold | None:
    """Return why waiting will not get the pod resized. InPlaceOrRecreate then evicts."""
    if not situation.outlook.can_resize:
        return Hold(Reason.IN_PLACE_UNAVAILABLE, NO_RESIZE_SUBRESOURCE)
    sizing = case.proposal.sizing
    # Where there is no falling back, a resize goes as far as it can.
    partial = sizing.changed and not situation.mode.evicts
    if (
        why := case.needs_recreation
        or sizing.refusal
        or ("" if partial else sizing.needs_recreation)
    ):
        return Hold(Reason.NEEDS_RECREATION, f"The change needs a new pod: {why}")
    if refusal := situation.ledger.refused_resizes.get(case.pod.uid):
        if refusal.cause is Cause.NODE_CAPACITY and not asks_less(case.proposal.size, refusal.size):
            return Hold(Reason.RESIZE_INFEASIBLE, _INFEASIBLE, refusal.message)
        if refusal.cause is Cause.REFUSED and situation.now < refusal.retry_at:
            message = "The API server refuses the resize; see the pod's events"
            return Hold(Reason.RESIZE_REFUSED, message, refusal.message, refusal.retry_at)
    progress = situation.resizes.get(case.pod.uid)
    if progress is None or _should_revise(situation, case, need, progress):
        return None
    if progress.stage is Stage.LIMIT_REFUSED and not need.rescue:
        return None
    if progress.stage is Stage.INFEASIBLE:
        return Hold(Reason.RESIZE_INFEASIBLE, _INFEASIBLE, progress.message)
    stalled = progress.stage in (Stage.DEFERRED, Stage.FAILING)
    if progress.hopeless(situation.now) or (need.rescue and stalled):
        message = "The kubelet has not carried out the resize; see the pod's conditions"
        return Hold(Reason.RESIZE_FAILING, message, progress.message or progress.stage)
    return None


def until_later(situation: Situation, case: Case, need: Need) -> Hold | None:
    """Return why a resize has to wait."""
    refusal = situation.ledger.refused_resizes.get(case.pod.uid)
    if refusal and situation.now < refusal.retry_at:
        by_budget = refusal.cause is Cause.POD_DISRUPTION_BUDGET
        if not by_budget or (case.pod.ready and refusal.count == 1):
            return Hold(Reason.RETRYING, "A resize failed", refusal.message, refusal.retry_at)
        if case.pod.ready:  # One that has gone down since has nothing left to lose.
            message = "A PodDisruptionBudget allows no resize that restarts a container"
            return Hold(Reason.POD_DISRUPTION_BUDGET, message, refusal.message, refusal.retry_at)
    progress = situation.resizes.get(case.pod.uid)
    if progress is None or _should_revise(situation, case, need, progress):
        return None
    return _resizing(progress)


def finishing_resize(situation: Situation, case: Case) -> Hold | None:
    """Hold an eviction that an unboost, or someone else's resize, is about to make moot."""
    progress = situation.resizes.get(case.pod.uid)
    if progress is None or progress.hopeless(situation.now):
        return None
    ours = situation.ledger.resizes.get(case.pod.uid)
    unseen = ours and not ours.observed
    falls_short = need_of(gaps_to_spec(case.pod, case.goal.gaps), 0, situation.rules)
    return _resizing(progress) if unseen or not falls_short else None


def _resizing(progress: Progress) -> Hold:
    message = f"A resize is {progress.stage}"
    return Hold(Reason.RESIZING, message, progress.message, progress.deadline)


def _should_revise(situation: Situation, case: Case, need: Need, progress: Progress) -> bool:
    """Whether the size that a resize under way is heading for is itself out of date."""
    ours = situation.ledger.resizes.get(case.pod.uid)
    heading_for = size_in_spec(case.pod)
    if (ours and not ours.observed) or same_size(case.proposal.size, heading_for):
        return False
    if progress.stage is Stage.LIMIT_REFUSED:
        return True
    if need.trigger is Trigger.BOOST_EXPIRED:
        return False
    if progress.stage is Stage.INFEASIBLE:
        return asks_less(case.proposal.size, heading_for)
    gaps = gaps_to_spec(case.pod, case.proposal.gaps)
    if need.rescue and any(g.resource == MEMORY and g.target > (g.request or 0) for g in gaps):
        return True
    return need_of(gaps, 0, situation.rules) is not None


def to_evicting(situation: Situation, pod: Pod, need: Need) -> Hold | None:
    refusal = situation.ledger.refused_evictions.get(pod.uid)
    if refusal is None or situation.now >= refusal.retry_at:
        return None
    return refused_eviction(pod, refusal, need)


def refused_eviction(pod: Pod, refusal: Refusal, need: Need) -> Hold:
    # A budget often refuses once, because its status lags behind a pod turning Ready.
    if refusal.cause is Cause.PASSING or (refusal.count == 1 and not need.rescue):
        return Hold(Reason.RETRYING, "An eviction failed", refusal.message, refusal.retry_at)
    if refusal.cause is not Cause.POD_DISRUPTION_BUDGET:
        message = "The API server refuses the eviction; see the pod's events"
        return Hold(Reason.EVICTION_REFUSED, message, refusal.message, refusal.retry_at)
    message = "A PodDisruptionBudget refuses the eviction"
    if need.rescue or not pod.ready:
        message += (
            " of a failing pod. Set its unhealthyPodEvictionPolicy to AlwaysAllow, or use "
            "updateMode InPlaceOrRecreate"
        )
    return Hold(Reason.POD_DISRUPTION_BUDGET, message, refusal.message, refusal.retry_at)
