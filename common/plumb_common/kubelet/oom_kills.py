"""Which ends of a container are OOM kills. The recommender and the updater both ask here."""

from enum import Enum, auto

from plumb_common.objects.pod import Container, Pod, Role, Termination
from plumb_common.quantity import MEMORY, MI

_SIGKILL = 137
# What runc and crun say when the limit is too small even to start the process.
_NO_MEMORY_TO_START = ("oom-killed", "memory limit")
# A node that is short of memory or of cgroups gives this error too, so it blames only a tiny limit.
_ENOMEM, _ENOUGH_TO_START = "cannot allocate memory", 64 * MI


class OomKill(Enum):
    REPORTED = auto()
    # A runtime can miss the kernel's event and report only the signal (containerd/containerd#8180).
    POSSIBLE = auto()


def oom_kill(pod: Pod, container: Container, run: Termination) -> OomKill | None:
    """Judge one run. Plumb sizes no init container, so their kills are none of its business."""
    if container.role is Role.INIT:
        return None
    if run.oom_killed or _too_small_to_start(container, run.start_error.lower()):
        return OomKill.REPORTED
    killed = run.reason == "Error" and run.exit_code == _SIGKILL
    if (
        killed
        and MEMORY in container.resources.limits
        and not _kubelet_may_kill(pod, container, run)
    ):
        return OomKill.POSSIBLE
    return None


def _too_small_to_start(container: Container, error: str) -> bool:
    tiny = 0 < container.resources.limits.get(MEMORY, 0) < _ENOUGH_TO_START
    return any(words in error for words in _NO_MEMORY_TO_START) or (tiny and _ENOMEM in error)


def _kubelet_may_kill(pod: Pod, container: Container, run: Termination) -> bool:
    """The kubelet sends the same signal to a container that it stops."""
    probed = container.earliest_probe_kill
    # A run's times are cut to whole seconds.
    failed_probe = probed is not None and run.duration + 1 >= probed
    return _is_stopping(pod, container) or failed_probe or bool(container.restarts_on_resize)


def _is_stopping(pod: Pod, container: Container) -> bool:
    # A container that would be restarted cannot have ended its pod: an eviction or a deadline did.
    restarts = container.role is Role.SIDECAR or pod.restart_policy != "Never"
    if pod.deleting or (pod.finished and restarts):
        return True
    # Sidecars are stopped when a Job's work is done, and the phase changes only after that.
    apps = (pod.status_of(each.name) for each in pod.containers if each.role is Role.APP)
    work_is_over = pod.restart_policy != "Always" and all(app and app.terminated for app in apps)
    return container.role is Role.SIDECAR and work_is_over
