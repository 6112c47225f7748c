"""How far a pod's resize has come."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec.structs import replace

from plumb_common.kubelet.memory_limits import kubelet_refuses_lower_limit
from plumb_common.objects.meta import Record
from plumb_common.objects.pod import Pod, ResizeCondition
from plumb_updater.decide.pod_size import (
    restarted_containers,
    same_size,
    size_in_spec,
    size_in_status,
)
from plumb_updater.decide.rules import UpdateRules
from plumb_updater.decide.state.expectations import Resize


class ResizePhase(StrEnum):
    UNANSWERED = "not yet answered"
    DEFERRED = "Deferred"
    IN_PROGRESS = "in progress"
    INFEASIBLE = "Infeasible"
    FAILING = "failing"
    LIMIT_REFUSED = "held up by a lower memory limit"


class ResizeStatus(Record):
    phase: ResizePhase
    message: str  # the kubelet's
    deadline: float | None
    failed_or_timed_out: bool
    restarts: bool  # it restarts a container when it takes effect
    unseen: bool = False  # Plumb has sent it, and the cache does not show it yet


def advance_resizes(
    resizes: Mapping[str, Resize], pods: Mapping[str, Pod], now: float
) -> dict[str, Resize]:
    """Return the resizes that are still under way, given the cached pods by UID."""
    left = {}
    for uid, resize in resizes.items():
        if (pod := pods.get(uid)) is None:
            continue
        if resize.observed or _shows(pod, resize):
            if pod.resize_in_progress or not same_size(size_in_spec(pod), size_in_status(pod)):
                left[uid] = replace(resize, observed=True)
        elif resize.expires_at is None or now < resize.expires_at:
            left[uid] = resize
    return left


def _shows(pod: Pod, resize: Resize) -> bool:
    # Someone else may have changed the spec again before the cache showed Plumb's change.
    overtaken = resize.expires_at is None and pod.generation > resize.generation
    in_spec = overtaken or same_size(size_in_spec(pod), resize.action.sizing.proposed)
    return in_spec and pod.annotations.keys().isdisjoint(resize.action.obsolete_annotations)


def resize_status(
    pod: Pod, ours: Resize | None, rules: UpdateRules, now: float
) -> ResizeStatus | None:
    """Return None if no resize is under way. Each resize is timed from its own start."""
    if ours and not ours.observed:
        return ResizeStatus(ResizePhase.UNANSWERED, "", None, False, ours.action.disruptive, True)
    if (found := _phase(pod, rules)) is None:
        return None
    phase, condition, timeout = found
    starts = [at for at in (condition and condition.since, ours and ours.at) if at]
    deadline = max(starts) + timeout if starts and timeout else None
    refused = timeout is None or phase is ResizePhase.FAILING
    return ResizeStatus(
        phase,
        condition.message if condition and phase is not ResizePhase.UNANSWERED else "",
        deadline,
        now >= deadline if deadline else refused,
        bool(restarted_containers(pod, size_in_spec(pod))),
    )


def _phase(
    pod: Pod, rules: UpdateRules
) -> tuple[ResizePhase, ResizeCondition | None, float | None] | None:
    """Return the phase, the condition that shows it, and how long it is worth waiting."""
    if pending := _about_latest_spec(pod, pod.resize_pending):
        if pending.reason == "Deferred":
            return ResizePhase.DEFERRED, pending, rules.resize_deferred_timeout
        infeasible = pending.reason == "Infeasible"
        return ResizePhase.INFEASIBLE if infeasible else ResizePhase.FAILING, pending, None
    if pod.resize_in_progress and kubelet_refuses_lower_limit(pod):
        return ResizePhase.LIMIT_REFUSED, pod.resize_in_progress, None
    if running := _about_latest_spec(pod, pod.resize_in_progress):
        if running.reason or running.message:
            # The kubelet tries again by itself, as it does with a Deferred resize.
            return ResizePhase.FAILING, running, rules.resize_deferred_timeout
        return ResizePhase.IN_PROGRESS, running, rules.resize_in_progress_timeout
    if same_size(size_in_spec(pod), size_in_status(pod)):
        return None
    earlier = pod.resize_pending or pod.resize_in_progress
    return ResizePhase.UNANSWERED, earlier, rules.resize_in_progress_timeout


def _about_latest_spec(pod: Pod, condition: ResizeCondition | None) -> ResizeCondition | None:
    # Kubelets before 1.34 do not say which spec they judged.
    return None if condition and 0 < condition.observed_generation < pod.generation else condition
