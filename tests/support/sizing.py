"""Calls the sizing function on records."""

from msgspec.structs import replace

from plumb_common.capacity.cap import Cap
from plumb_common.settings import ResolvedSettings
from plumb_common.sizing import annotations
from plumb_common.sizing.constraints import Constraints, merge_limit_ranges
from plumb_common.sizing.patch import describe_updates
from plumb_common.sizing.result import Purpose
from plumb_common.sizing.size import size_pod
from tests.support import manifests, records


def size(pod, autoscaler, *limit_ranges, purpose=Purpose.ADMISSION, unboost=(), **constraints):
    settings = ResolvedSettings().overridden_by(autoscaler.annotations)
    assert not settings.problems
    built = Constraints(merge_limit_ranges(limit_ranges), **constraints)
    return size_pod(pod, autoscaler, settings, built, purpose, unboost)


def admitted(pod, sizing):
    """The pod as the webhook leaves it."""
    pod = records.with_sizing(pod, sizing)
    written = {annotations.OBSERVED_CONTAINERS: ", ".join(c.name for c in sizing.containers)}
    if updates := describe_updates(sizing, "app"):
        written[annotations.UPDATES] = updates
    return replace(pod, annotations=pod.annotations | written)


def caps(requests=None, limits=None, cause="node small"):
    return [
        Cap(resource, side, amount, cause)
        for side, most in (("requests", requests), ("limits", limits))
        for resource, amount in records.amounts(most).items()
    ]


def pod_of(*sizes, **template):
    """Containers a, b, c..., each given as its requests or as (requests, limits)."""
    pairs = (each if isinstance(each, tuple) else (each,) for each in sizes)
    containers = [
        manifests.container(name, *pair) for name, pair in zip("abc", pairs, strict=False)
    ]
    return records.pod(containers=containers, **template)


def recommending(*targets, policy=None, **options):
    """An autoscaler for `pod_of`. A target may be None, or (target, lower, upper)."""
    entries = [
        manifests.recommendation(*(each if isinstance(each, tuple) else (each,)), container=name)
        for name, each in zip("abc", targets, strict=False)
        if each
    ]
    if policy:
        options["policies"] = [manifests.container_policy(**policy)]
    return records.autoscaler(entries, **options)


def new_sizes(sizing):
    return [container.new for container in sizing.containers]


def causes(sizing):
    return [step.cause for step in sizing.adjustments]
