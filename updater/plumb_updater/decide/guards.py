"""What owners of a pod have asked for, or must be spared, when it is evicted or restarted."""

from collections.abc import Sequence

from plumb_common.model import Autoscaler
from plumb_common.objects.pod import Phase, Pod
from plumb_common.settings import DisruptionSettings
from plumb_common.times import MINUTE
from plumb_common.windows import NEVER
from plumb_updater.decide.eligibility import Gap, meets
from plumb_updater.decide.plan import Hold, Reason
from plumb_updater.decide.siblings import Siblings

# Each annotation with the one value that allows eviction.
_PROTECTING = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
    "karpenter.sh/do-not-disrupt": "false",
    "karpenter.sh/do-not-evict": "false",
}


_WEBHOOK_LAG = 2.0


def too_new(autoscaler: Autoscaler, now: float) -> Hold | None:
    until = autoscaler.created + _WEBHOOK_LAG
    if now < until:
        return Hold(
            Reason.NEW_AUTOSCALER, "The webhook may not know the autoscaler yet", until=until
        )
    return None


def protected(pod: Pod) -> Hold | None:
    for annotation, allowing in _PROTECTING.items():
        value = pod.annotations.get(annotation)
        if value is not None and value.strip().lower() != allowing:
            return Hold(Reason.DO_NOT_EVICT, f"The annotation {annotation} protects the pod")
    return None


def spared_job(pod: Pod, siblings: Siblings, settings: DisruptionSettings) -> Hold | None:
    if settings.spare_running_jobs and siblings.owner.kind == "Job" and pod.phase is Phase.RUNNING:
        return Hold(Reason.RUNNING_JOB, "The setting spare-running-jobs leaves Job pods to finish")
    return None


def job_at_risk(siblings: Siblings) -> Hold | None:
    """Leave a Job at least half of its retries for failures of its own."""
    job = siblings.workload.job if siblings.workload else None
    if (
        job
        and job.eviction_is_failure
        and job.failures + siblings.evictions >= job.backoff_limit // 2
    ):
        return Hold(
            Reason.JOB_WOULD_FAIL,
            "The Job would count an eviction as a failure and has too few retries to spare. Raise "
            "backoffLimit, or have its podFailurePolicy ignore DisruptionTarget",
        )
    return None


def outdated(pod: Pod, siblings: Siblings) -> Hold | None:
    """A StatefulSet or DaemonSet makes the replacement from its newest template, good or bad."""
    rollout = siblings.workload.rollout if siblings.workload else None
    if rollout is None or not (pod.ready or rollout.manual) or rollout.keeps_revision(pod):
        return None
    message = "An eviction could bring the pod back as a newer revision. Finish or undo the rollout"
    return Hold(Reason.ROLLOUT_UNFINISHED, message)


def outside_window(settings: DisruptionSettings, now: float) -> Hold | None:
    windows = settings.update_windows
    if not windows or any(window.contains(now) for window in windows):
        return None
    if NEVER in windows:
        message = "The setting update-windows is invalid, so it allows no disruption"
        return Hold(Reason.OUTSIDE_WINDOW, message)
    listed = "; ".join(window.text for window in windows)
    message = f"The setting update-windows allows disruption only at {listed}"
    return Hold(Reason.OUTSIDE_WINDOW, message, until=now - now % MINUTE + MINUTE)


def unmet_requirements(autoscaler: Autoscaler, gaps: Sequence[Gap]) -> Hold | None:
    if not autoscaler.eviction_requirements or meets(autoscaler.eviction_requirements, gaps):
        return None
    return Hold(Reason.EVICTION_REQUIREMENTS, "The change does not meet evictionRequirements")
