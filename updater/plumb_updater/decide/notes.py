"""The annotations that a resize leaves on a pod, so that a restart changes no decision."""

from plumb_common.kubelet import memory_limits, pod_cgroup
from plumb_common.kubelet.boosts import UNBOOSTED
from plumb_common.objects.node import Node
from plumb_common.objects.pod import Pod
from plumb_common.sizing.annotations import boosted_containers
from plumb_common.times import format_time
from plumb_updater.decide.sizes import Size


def notes_for_resize(pod: Pod, size: Size, node: Node | None, now: float) -> dict[str, str | None]:
    """Return the annotations to change; None removes one."""
    notes = pod_cgroup.annotations_for_resize(pod, size, node, now)
    retry_at = memory_limits.retry_time(pod)
    if memory_limits.kubelet_refuses_lower_limit(pod):
        notes[memory_limits.LOWER_LIMIT_REFUSED] = format_time(now)
    elif retry_at is not None and now >= retry_at:
        notes[memory_limits.LOWER_LIMIT_REFUSED] = None
    if not boosted_containers(pod):
        notes[UNBOOSTED] = None
    return {key: value for key, value in notes.items() if pod.annotations.get(key) != value}
