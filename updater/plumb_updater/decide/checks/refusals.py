"""Checks on what the kubelet and the API server have refused, or would."""

from plumb_common.objects.pod import Phase
from plumb_common.quantity import MEMORY
from plumb_updater.decide.checks.budgets import Budgets
from plumb_updater.decide.diffs import from_spec
from plumb_updater.decide.methods import Option
from plumb_updater.decide.pod_size import asks_less, same_size, size_in_spec
from plumb_updater.decide.state.expectations import Cause, Refusal
from plumb_updater.decide.state.resizes import ResizePhase, ResizeStatus
from plumb_updater.decide.triggers import reason_for
from plumb_updater.decide.types import Hold, HoldReason, Trigger

NO_RESIZE_SUBRESOURCE = "The cluster does not serve pods/resize, which needs Kubernetes 1.33"
_INFEASIBLE = "The node can never hold the new size; it is tried again once the target falls"
_NOT_STARTED = Hold(HoldReason.NOT_STARTED, "The pod has not started")


def awaits_scheduling(option: Option, budgets: Budgets) -> Hold | None:
    """Only a smaller size can help a pod that no node takes."""
    pod = option.pod
    return None if pod.node or (pod.unschedulable and option.reason.shrinks) else _NOT_STARTED


def still_starting(option: Option, budgets: Budgets) -> Hold | None:
    return _NOT_STARTED if option.pod.phase is Phase.PENDING else None


def no_resize_subresource(option: Option, budgets: Budgets) -> Hold | None:
    can_resize = budgets.snapshot.limits.can_resize
    return None if can_resize else Hold(HoldReason.IN_PLACE_UNAVAILABLE, NO_RESIZE_SUBRESOURCE)


def cannot_resize(option: Option, budgets: Budgets) -> Hold | None:
    return _needs_new_pod(option.candidate.needs_new_pod or option.proposal.sizing.refusal)


def resize_falls_short(option: Option, budgets: Budgets) -> Hold | None:
    return _needs_new_pod(option.proposal.sizing.needs_recreation)


def _needs_new_pod(why: str) -> Hold | None:
    return Hold(HoldReason.NEEDS_RECREATION, f"The change needs a new pod: {why}") if why else None


def resize_refused(option: Option, budgets: Budgets) -> Hold | None:
    refusal = budgets.snapshot.state.refused_resizes.get(option.pod.uid)
    if refusal is None:
        return None
    if refusal.cause is Cause.NODE_CAPACITY and not asks_less(option.proposal.size, refusal.size):
        return Hold(HoldReason.RESIZE_INFEASIBLE, _INFEASIBLE, refusal.message)
    if refusal.cause is Cause.REFUSED and budgets.snapshot.now < refusal.retry_at:
        message = "The API server refuses the resize; see the pod's events"
        return _after(refusal, HoldReason.RESIZE_REFUSED, message)
    return None


def resize_failed(option: Option, budgets: Budgets) -> Hold | None:
    resize, rescue = _standing_resize(option, budgets), option.reason.rescue
    if resize is None or (resize.phase is ResizePhase.LIMIT_REFUSED and not rescue):
        return None
    if resize.phase is ResizePhase.INFEASIBLE:
        return Hold(HoldReason.RESIZE_INFEASIBLE, _INFEASIBLE, resize.message)
    stalled = resize.phase in (ResizePhase.DEFERRED, ResizePhase.FAILING)
    if resize.failed_or_timed_out or (rescue and stalled):
        message = "The kubelet has not carried out the resize; see the pod's conditions"
        return Hold(HoldReason.RESIZE_FAILING, message, resize.message or resize.phase)
    return None


def retrying_resize(option: Option, budgets: Budgets) -> Hold | None:
    refusal = budgets.snapshot.state.refused_resizes.get(option.pod.uid)
    if refusal and budgets.snapshot.now < refusal.retry_at:
        return _after(refusal, HoldReason.RETRYING, "A resize failed")
    return None


def restart_refused(option: Option, budgets: Budgets) -> Hold | None:
    refusal = budgets.snapshot.state.refused_evictions.get(option.pod.uid)
    by_budget = refusal and refusal.cause is Cause.POD_DISRUPTION_BUDGET
    if not (refusal and by_budget and budgets.snapshot.now < refusal.retry_at):
        return None
    if not refusal.repeated:
        return _after(refusal, HoldReason.RETRYING, "A resize failed")
    message = "A PodDisruptionBudget allows no resize that restarts a container"
    return _after(refusal, HoldReason.POD_DISRUPTION_BUDGET, message)


def resize_under_way(option: Option, budgets: Budgets) -> Hold | None:
    resize = _standing_resize(option, budgets)
    return _resizing(resize) if resize else None


def resize_will_do(option: Option, budgets: Budgets) -> Hold | None:
    """Hold an eviction that an unboost, or someone else's resize, is about to make needless."""
    resize = option.state.resize
    if resize is None or resize.failed_or_timed_out:
        return None
    left = reason_for(from_spec(option.pod, option.proposal.diffs), 0, budgets.snapshot.rules)
    return _resizing(resize) if resize.unseen or not left else None


def _resizing(resize: ResizeStatus) -> Hold:
    return Hold(HoldReason.RESIZING, f"A resize is {resize.phase}", resize.message, resize.deadline)


def _standing_resize(option: Option, budgets: Budgets) -> ResizeStatus | None:
    """Return the resize under way, unless the size that it is heading for is itself out of date."""
    resize, reason, size = option.state.resize, option.reason, option.proposal.size
    if resize is None or resize.unseen or same_size(size, heading_for := size_in_spec(option.pod)):
        return resize
    if resize.phase is ResizePhase.LIMIT_REFUSED or reason.gives_back:
        return None
    if reason.trigger is Trigger.BOOST_EXPIRED:
        return resize
    if resize.phase is ResizePhase.INFEASIBLE:
        return None if asks_less(size, heading_for) else resize
    if (
        resize.phase is ResizePhase.DEFERRED
        and resize.failed_or_timed_out
        and asks_less(size, heading_for)
    ):
        return None
    diffs = from_spec(option.pod, option.proposal.diffs)
    more_memory = reason.rescue and any(d.resource == MEMORY and d.change > 0 for d in diffs)
    return None if more_memory or reason_for(diffs, 0, budgets.snapshot.rules) else resize


def eviction_refused(option: Option, budgets: Budgets) -> Hold | None:
    refusal, rescue = (
        budgets.snapshot.state.refused_evictions.get(option.pod.uid),
        option.reason.rescue,
    )
    if refusal is None or budgets.snapshot.now >= refusal.retry_at:
        return None
    if refusal.cause is Cause.TRANSIENT or not (refusal.repeated or rescue):
        return _after(refusal, HoldReason.RETRYING, "An eviction failed")
    if refusal.cause is not Cause.POD_DISRUPTION_BUDGET:
        message = "The API server refuses the eviction; see the pod's events"
        return _after(refusal, HoldReason.EVICTION_REFUSED, message)
    message = "A PodDisruptionBudget refuses the eviction"
    if rescue or not option.pod.ready:
        message += (
            " of a failing pod. Set its unhealthyPodEvictionPolicy to AlwaysAllow, or use "
            "updateMode InPlaceOrRecreate"
        )
    return _after(refusal, HoldReason.POD_DISRUPTION_BUDGET, message)


def _after(refusal: Refusal, reason: HoldReason, message: str) -> Hold:
    return Hold(reason, message, refusal.message, refusal.retry_at)
