"""Comparing the sizes of pods."""

import math
from collections.abc import Mapping
from typing import TypeAlias

from plumb_common.objects.pod import Container, Pod, Resources
from plumb_common.objects.quota import Side
from plumb_common.quantity import CPU, RESOURCES, Amount, Amounts

PodSize: TypeAlias = Mapping[str, Resources]  # by container

# A kubelet reports what the cgroup holds, and that knows no CPU amount below this.
_SMALLEST_REPORTED_MILLICORES = 10


def size_in_spec(pod: Pod) -> PodSize:
    return {container.name: container.resources for container in pod.long_running_containers}


def size_in_status(pod: Pod) -> PodSize:
    return {c.name: pod.resources_in_force(c) for c in pod.long_running_containers}


def amount_in_status(pod: Pod, container: Container, side: Side, resource: str) -> Amount | None:
    """Trust the spec for an amount that is too small for a kubelet to report."""
    reported: Amount | None = getattr(pod.resources_in_force(container), side).get(resource)
    if resource == CPU and reported == _SMALLEST_REPORTED_MILLICORES:
        asked: Amount = getattr(container.resources, side).get(resource) or reported
        return min(asked, reported)
    return reported


def changed_resources(old: Resources, new: Resources) -> list[str]:
    return [
        resource
        for resource in RESOURCES
        if old.requests.get(resource) != new.requests.get(resource)
        or old.limits.get(resource) != new.limits.get(resource)
    ]


def same_size(first: PodSize, second: PodSize) -> bool:
    """Whether the containers in both agree, as far as a kubelet's report can show."""
    return all(
        one is other
        or (
            as_reported(one.requests) == as_reported(other.requests)
            and as_reported(one.limits) == as_reported(other.limits)
        )
        for name, one in first.items()
        if (other := second.get(name))
    )


def as_reported(amounts: Amounts) -> list[int]:
    return [
        max(math.ceil(amounts.get(name, 0)), _SMALLEST_REPORTED_MILLICORES if name == CPU else 0)
        for name in RESOURCES
    ]


def asks_less(new: PodSize, old: PodSize) -> bool:
    """Whether some request is lower, so that `new` might fit where `old` did not."""
    return any(
        resources.requests.get(resource, 0) < old[name].requests.get(resource, 0)
        for name, resources in new.items()
        if name in old
        for resource in RESOURCES
    )


def restarted_containers(pod: Pod, new: PodSize) -> list[str]:
    """Return the containers that a resize to `new` restarts, by their resizePolicy."""
    return [
        container.name
        for container in pod.containers
        if container.restarts_on_resize
        and container.name in new
        and not set(container.restarts_on_resize).isdisjoint(
            changed_resources(pod.resources_in_force(container), new[container.name])
        )
    ]
