"""A pod as the webhook meets it: which containers it has then, and with what resources.

Sizing always starts from these, never from its own earlier results. That is why limits do not
drift, and why the updater can tell what a replacement would get.
"""

from plumb_common.capacity.pod_totals import defaulted
from plumb_common.objects.pod import NO_RESOURCES, Container, Pod, Resources, Role
from plumb_common.objects.workload import Workload
from plumb_common.quantity import RESOURCES, Amounts
from plumb_common.sizing import annotations
from plumb_common.sizing.constraints import Constraints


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


def declared_resources(pod: Pod, container: Container, constraints: Constraints) -> Resources:
    """Return what a container had before Plumb touched it, as far as that can be told."""
    found = annotations.resources_before_boost(pod, container.name)
    if found is None:
        found = annotations.declared_resources(pod).get(container.name)
    if found is None and constraints.template:
        matches = (c.resources for c in constraints.template.containers if c.name == container.name)
        found = next(matches, None)
    defaults = constraints.limit_rules.defaults
    current = defaulted(container.resources, defaults)
    if found is None:
        return current
    found = defaulted(found, defaults)
    # Plumb never adds a limit. One that only the pod has comes from another webhook.
    known = [name for name in RESOURCES if name in found.limits or name not in current.limits]
    return Resources(
        _overlay(current.requests, found.requests, known),
        _overlay(current.limits, found.limits, known),
    )


def declared_pod_resources(pod: Pod, template: Workload | None) -> Resources:
    """Leave out pod-level requests that the API server derived from those that Plumb added."""
    stated = pod.pod_resources
    if stated is NO_RESOURCES or template is None or not template.pod_resources.limits:
        return stated
    written = (template.pod_resources, *(c.resources for c in template.containers))
    names = {name for each in written for name in (*each.requests, *each.limits)}
    return Resources({k: v for k, v in stated.requests.items() if k in names}, stated.limits)


def _overlay(base: Amounts, top: Amounts, names: list[str]) -> Amounts:
    kept = {name: amount for name, amount in base.items() if name not in names}
    return {name: top[name] for name in names if name in top} | kept
