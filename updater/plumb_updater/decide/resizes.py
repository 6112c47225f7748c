"""How far a pod's resize has come."""

from dataclasses import dataclass
from enum import StrEnum

from plumb_common.kubelet.memory_limits import kubelet_refuses_lower_limit
from plumb_common.objects.pod import Pod, ResizeCondition
from plumb_updater.decide.ledger import Resize
from plumb_updater.decide.rules import UpdateRules
from plumb_updater.decide.sizes import same_size, size_in_force, size_in_spec


class Stage(StrEnum):
    UNANSWERED = "not yet answered"
    DEFERRED = "Deferred"
    IN_PROGRESS = "in progress"
    INFEASIBLE = "Infeasible"
    FAILING = "failing"
    LIMIT_REFUSED = "held up by a lower memory limit"


@dataclass(frozen=True)
class Progress:
    stage: Stage
    message: str = ""  # the kubelet's
    deadline: float | None = None

    def hopeless(self, now: float) -> bool:
        """Whether InPlaceOrRecreate gives up on the resize."""
        if self.deadline is not None:
            return now >= self.deadline
        return self.stage in (Stage.INFEASIBLE, Stage.FAILING, Stage.LIMIT_REFUSED)


def progress_of(pod: Pod, ours: Resize | None, rules: UpdateRules) -> Progress | None:
    """Return None if no resize is under way. Each resize is timed from its own start."""
    if ours and not ours.observed:
        return Progress(Stage.UNANSWERED)

    def deadline(verdict: ResizeCondition | None, timeout: float) -> float | None:
        starts = [at for at in (verdict and verdict.since, ours and ours.at) if at]
        return max(starts) + timeout if starts else None

    if pending := _about_latest_spec(pod, pod.resize_pending):
        if pending.reason == "Deferred":
            until = deadline(pending, rules.resize_deferred_timeout)
            return Progress(Stage.DEFERRED, pending.message, until)
        stage = Stage.INFEASIBLE if pending.reason == "Infeasible" else Stage.FAILING
        return Progress(stage, pending.message)
    if pod.resize_in_progress and kubelet_refuses_lower_limit(pod):
        return Progress(Stage.LIMIT_REFUSED, pod.resize_in_progress.message)
    if running := _about_latest_spec(pod, pod.resize_in_progress):
        if running.reason or running.message:
            # The kubelet tries again by itself, as it does with a Deferred resize.
            until = deadline(running, rules.resize_deferred_timeout)
            return Progress(Stage.FAILING, running.message, until)
        return Progress(Stage.IN_PROGRESS, "", deadline(running, rules.resize_in_progress_timeout))
    if same_size(size_in_spec(pod), size_in_force(pod)):
        return None
    earlier = pod.resize_pending or pod.resize_in_progress
    return Progress(Stage.UNANSWERED, "", deadline(earlier, rules.resize_in_progress_timeout))


def _about_latest_spec(pod: Pod, verdict: ResizeCondition | None) -> ResizeCondition | None:
    # Kubelets before 1.34 do not say which spec they judged.
    return None if verdict and 0 < verdict.observed_generation < pod.generation else verdict
