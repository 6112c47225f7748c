"""Which ends of a container are OOM kills. The recommender and the updater both ask here."""

from enum import Enum, auto

from plumb_common.objects.pod import Container, Pod, Role, Termination
from plumb_common.quantity import MEMORY

_SIGKILL = 137
# What runc and crun say when the limit is too small even to start the process.
_NO_MEMORY_TO_START = ("oom-killed", "memory limit", "cannot allocate memory")


class OomKill(Enum):
    REPORTED = auto()
    # A runtime can miss the kernel's event and report only the signal (containerd/containerd#8180).
    POSSIBLE = auto()


def oom_kill(pod: Pod, container: Container, run: Termination) -> OomKill | None:
    """Judge one run. Plumb sizes no init container, so their kills are none of its business."""
    if container.role is Role.INIT:
        return None
    if run.oom_killed or any(words in run.start_error.lower() for words in _NO_MEMORY_TO_START):
        return OomKill.REPORTED
    killed = run.reason == "Error" and run.exit_code == _SIGKILL
    if (
        killed
        and MEMORY in container.resources.limits
        and not _kubelet_may_kill(pod, container, run)
    ):
        return OomKill.POSSIBLE
    return None


def _kubelet_may_kill(pod: Pod, container: Container, run: Termination) -> bool:
    """The kubelet sends the same signal to a container that it stops."""
    stopping = pod.deleting or (pod.finished and container.role is Role.SIDECAR)
    probed = container.earliest_probe_kill
    # A run's times are cut to whole seconds.
    failed_probe = probed is not None and run.duration + 1 >= probed
    return stopping or failed_probe or bool(container.restarts_on_resize)
