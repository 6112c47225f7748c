"""The pod's own cgroup, whose memory limit is the total of its containers' limits.

A kubelet that takes a resize while the container is down restarts it with the new limit, reports
that limit, and leaves the pod's cgroup at the old total (kubernetes/kubernetes#138760). No status
shows this, so the updater notes the old total on the pod before it sends such a resize.
"""

import math
from collections.abc import Mapping

import msgspec

from plumb_common.objects.meta import EMPTY, Wire
from plumb_common.objects.node import Node
from plumb_common.objects.pod import ContainerStatus, Pod, Resources, Role, Termination
from plumb_common.quantity import MEMORY
from plumb_common.times import MINUTE

RESIZED_WHILE_DOWN = "status.plumb.autoscaling/resized-while-down"

_MENDED_IN = (1, 37)
# A status lags, so a container that has only just started may be dead by the time a resize lands.
_STAYS_UP_AFTER = 2 * MINUTE


class _Note(Wire):
    pod_memory_limit: int  # before the resize
    last_start: float  # of any container before the resize, by the node's clock


def annotations_for_resize(
    pod: Pod, size: Mapping[str, Resources], node: Node | None, now: float
) -> dict[str, str | None]:
    """Return how the note changes if the pod is resized to `size`; None removes it."""
    before, after = _memory_limit(pod), _memory_limit(pod, size)
    mended = node and node.kubelet_version and node.kubelet_version >= _MENDED_IN
    if mended or not before < after < math.inf:
        return {}
    for container in pod.long_running_containers:
        old, status = pod.resources_in_force(container), pod.status_of(container.name)
        resized = size.get(container.name, old).limits[MEMORY] != old.limits[MEMORY]
        if resized and status and now - (status.running_since or now) > _STAYS_UP_AFTER:
            # Resizing any running container sets the pod's cgroup right.
            return {RESIZED_WHILE_DOWN: None}
    last_start = max(map(_last_start, pod.statuses), default=0.0)
    if not last_start:
        return {}
    earlier = _note(pod)
    if earlier and any(_start(status.last_run) > earlier.last_start for status in pod.statuses):
        last_start = earlier.last_start  # A kill that was in doubt stays in doubt.
    return {RESIZED_WHILE_DOWN: msgspec.json.encode(_Note(int(before), last_start)).decode()}


def stale_limit(pod: Pod, run: Termination) -> int:
    """Return the pod's old memory limit if that may still have bound this run, else 0.

    A run that began before the resize and met its new limit was resized while it ran.
    """
    note = _note(pod)
    if note is None or _start(run) <= note.last_start:
        return 0
    return note.pod_memory_limit if note.pod_memory_limit < _memory_limit(pod) else 0


def _memory_limit(pod: Pod, size: Mapping[str, Resources] = EMPTY) -> float:
    """The pod's cgroup has no limit unless every container has one."""
    together, alone = 0.0, 0.0
    for container in pod.containers:
        resources = size.get(container.name) or pod.resources_in_force(container)
        limit = math.ceil(resources.limits.get(MEMORY, 0)) or math.inf
        if container.role is Role.INIT:
            alone = max(alone, limit)
        else:
            together += limit
    return max(together, alone)


def _note(pod: Pod) -> _Note | None:
    text = pod.annotations.get(RESIZED_WHILE_DOWN)
    try:
        return msgspec.json.decode(text, type=_Note) if text else None
    except ValueError:  # Edited by hand.
        return None


def _start(run: Termination | None) -> float:
    """A container that failed to start has only a time of finishing."""
    return (run.started or run.finished or 0.0) if run else 0.0


def _last_start(status: ContainerStatus) -> float:
    return status.running_since or _start(status.last_run)
