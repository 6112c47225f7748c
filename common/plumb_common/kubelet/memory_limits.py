"""When a running container's memory limit cannot be lowered.

Kubernetes 1.33 lowers none without a restart. Later kubelets compare the new limit with all usage,
page cache included, and if it is lower carry out no part of the resize.
"""

import math
from datetime import datetime

from msgspec.structs import replace

from plumb_common.objects.meta import shared_map
from plumb_common.objects.node import Node
from plumb_common.objects.pod import Container, Pod
from plumb_common.quantity import MEMORY, Amount
from plumb_common.times import HOUR

# When a lower limit was last refused. Limits stay while the pod has this annotation.
LOWER_LIMIT_REFUSED = "status.plumb.autoscaling/lower-memory-limit-refused"

_RETRY_AFTER = 6 * HOUR
_LOWERS_LIMITS_FROM = (1, 34)


def why_limits_stay(pod: Pod, node: Node | None) -> str:
    """Name what keeps a resize from lowering the pod's memory limits, or return ""."""
    if node and node.kubelet_version and node.kubelet_version < _LOWERS_LIMITS_FROM:
        return "Kubernetes 1.33, which lowers no memory limit without a restart"
    if LOWER_LIMIT_REFUSED in pod.annotations or kubelet_refuses_lower_limit(pod):
        return "the node, which refused a lower memory limit (page cache counts as usage there)"
    return ""


def kubelet_refuses_lower_limit(pod: Pod) -> bool:
    failing = pod.resize_in_progress and pod.resize_in_progress.reason == "Error"
    return bool(failing) and any(
        limit_to_keep(pod, container) > container.resources.limits.get(MEMORY, 0)
        for container in pod.long_running_containers
    )


def api_server_refuses_lower_limit(message: str) -> bool:
    """Recognise 1.33's "memory limits cannot be decreased (or added) unless resizePolicy is..."."""
    return "memory limits cannot be" in message and "RestartContainer" in message


def limit_to_keep(pod: Pod, container: Container) -> Amount:
    """Return the lowest limit that is no decrease, or 0 if a restart makes any limit possible."""
    asked = container.resources.limits.get(MEMORY)
    if not asked or MEMORY in container.restarts_on_resize:
        return 0
    in_force = pod.resources_in_force(container).limits.get(MEMORY, 0)
    return in_force if in_force > math.ceil(asked) else asked


def retry_time(pod: Pod) -> float | None:
    """Return when a refused limit may be tried again, or None if none was refused."""
    text = pod.annotations.get(LOWER_LIMIT_REFUSED)
    try:
        return None if text is None else datetime.fromisoformat(text).timestamp() + _RETRY_AFTER
    except ValueError:  # Edited by hand.
        return 0.0


def without_refusal(pod: Pod) -> Pod:
    others = {key: value for key, value in pod.annotations.items() if key != LOWER_LIMIT_REFUSED}
    return replace(pod, annotations=shared_map(others))
