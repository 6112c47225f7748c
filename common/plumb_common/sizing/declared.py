"""A pod as the webhook meets it: which containers it has then, and with what resources.

Sizing always starts from these, never from its own earlier results. That is why limits do not
drift, and why the updater can tell what a replacement would get.
"""

from plumb_common.objects.pod import NO_RESOURCES, Container, Pod, Resources, Role
from plumb_common.objects.workload import Workload
from plumb_common.sizing import annotations


def sizable_containers(
    pod: Pod, template: Workload | None, *, injected_too: bool, at_admission: bool = False
) -> list[Container]:
    """Return the containers that the webhook patches: not those injected after it has run."""
    containers = pod.long_running_containers
    observed = annotations.observed_containers(pod)
    if injected_too or (observed is None and at_admission):
        return containers
    templated = {container.name for container in template.containers} if template else set()
    if observed is None:
        return [c for c in containers if c.name in templated] if templated else containers
    # Upstream's webhook never lists native sidecars, and a template may carry a stale list.
    return [
        c
        for c in containers
        if c.name in observed or (c.name in templated and (at_admission or c.role is Role.SIDECAR))
    ]


def declared_pod_resources(pod: Pod, template: Workload | None) -> Resources:
    """Leave out pod-level requests that the API server derived from those that Plumb added."""
    stated = pod.pod_resources
    if stated is NO_RESOURCES or template is None or not template.pod_resources.limits:
        return stated
    written = (template.pod_resources, *(c.resources for c in template.containers))
    names = {name for each in written for name in (*each.requests, *each.limits)}
    return Resources({k: v for k, v in stated.requests.items() if k in names}, stated.limits)
