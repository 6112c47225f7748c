"""JSON patches for a Sizing, in upstream's order. Annotation names are in `annotations`."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import jsonpointer

from plumb_common.model import Autoscaler
from plumb_common.objects.pod import Pod, Role
from plumb_common.objects.pod_wire import annotation_bytes
from plumb_common.quantity import format_amount
from plumb_common.sizing import annotations
from plumb_common.sizing.result import Adjustment, AdjustmentReason, ContainerSizing, Sizing

Operation: TypeAlias = dict[str, Any]

_escape = lru_cache(maxsize=256)(jsonpointer.escape)
_ANNOTATIONS = "/metadata/annotations"
_MAX_ANNOTATION_BYTES = 256 * 1024
_NOTES = {
    AdjustmentReason.MIN_ALLOWED: "capped to minAllowed",
    AdjustmentReason.MAX_ALLOWED: "capped to maxAllowed",
    AdjustmentReason.CONTAINER_LIMIT: "capped to container limit",
}


def admission_patch(pod: Pod, sizing: Sizing, autoscaler_name: str) -> list[Operation]:
    """Return the webhook's whole patch: resources, then annotations; none if they do not fit."""
    written = dict(sizing.annotations)
    if updates := describe_updates(sizing, autoscaler_name):
        written[annotations.UPDATES] = updates
    names = (container.name for container in sizing.containers)
    written[annotations.OBSERVED_CONTAINERS] = annotations.format_observed_containers(names)
    if pod.annotation_bytes + annotation_bytes(written) > _MAX_ANNOTATION_BYTES:
        return []
    return resource_patch(sizing) + annotation_patch(pod, written)


def resource_patch(sizing: Sizing) -> list[Operation]:
    """Return the operations on container resources. This is the body for `pods/resize`."""
    return [operation for container in sizing.containers for operation in _operations(container)]


def resize_policy_patch(pod: Pod, sizing: Sizing, autoscaler: Autoscaler) -> Iterator[Operation]:
    """Make resizes restart the containers whose policy says so. Only a new pod can take this."""
    for sized in sizing.containers if pod.restart_policy != "Never" else ():
        policy, present = autoscaler.policy_for(sized.name), sized.container.restarts_on_resize
        wanted = sorted({*present, *policy.controlled_resources})
        if policy.restart_on_resize and len(wanted) > len(present):
            rules = [{"resourceName": name, "restartPolicy": "RestartContainer"} for name in wanted]
            yield _add(f"{sized.container.path}/resizePolicy", rules)


def annotation_patch(pod: Pod, written: Mapping[str, str]) -> list[Operation]:
    """Return one `add` per key, or one of the whole map if the pod has no annotations."""
    if pod.has_annotations or not written:
        return [_add(f"{_ANNOTATIONS}/{_escape(key)}", value) for key, value in written.items()]
    return [_add(_ANNOTATIONS, dict(written))]


def describe_updates(sizing: Sizing, autoscaler_name: str) -> str:
    """Return the value of `vpaUpdates`, or "" if nothing is patched."""
    parts = [
        f"{_label(container)}: {', '.join(_items(container))}"
        for container in sizing.containers
        if container.requests_set or container.limits_set
    ]
    return f"Pod resources updated by {autoscaler_name}: {'; '.join(parts)}" if parts else ""


def _add(path: str, value: object) -> Operation:
    return {"op": "add", "path": path, "value": value}


def _operations(sized: ContainerSizing) -> list[Operation]:
    if not (sized.requests_set or sized.limits_set):
        return []
    old, new, path = sized.old, sized.new, f"{sized.container.path}/resources"
    # Adding a member that exists replaces it, which would drop the container's resource claims.
    exists = old.requests or old.limits or sized.container.has_claims
    operations = [] if exists else [_add(path, {})]
    for side, present, amounts, names in (
        ("requests", old.requests, new.requests, sized.requests_set),
        ("limits", old.limits, new.limits, sized.limits_set),
    ):
        if names and not present:
            operations.append(_add(f"{path}/{side}", {}))
        for name in names:
            value = format_amount(name, amounts[name])
            operations.append(_add(f"{path}/{side}/{_escape(name)}", value))
    return operations


def _label(sized: ContainerSizing) -> str:
    kind = "container" if sized.container.role is Role.APP else "init container"
    return f"{kind} {sized.container.index}"


def _items(sized: ContainerSizing) -> Iterable[str]:
    """Return upstream's notes, then what was set."""
    items = [note for step in sized.adjustments if (note := _note(step))]
    if sized.limits_set:
        items += [
            f"{name}: limit NOT set since originalLimit is nil or 0"
            for name in sized.requests_set
            if not sized.new.limits.get(name)
        ]
    items += [f"{name} request" for name in sized.requests_set]
    items += [f"{name} limit" for name in sized.limits_set]
    return dict.fromkeys(items)


def _note(step: Adjustment) -> str:
    if step.side != "requests":
        return ""
    if step.reason in _NOTES:
        return f"{step.resource} {_NOTES[step.reason]}"
    if step.reason is AdjustmentReason.LIMIT_RANGE:
        bound = "Min" if step.after > step.before else "Max"
        return f"{step.resource} capped to fit {bound} in container LimitRange"
    if step.reason in (AdjustmentReason.CAPACITY, AdjustmentReason.POD_RESOURCES):
        return f"{step.resource} capped by {step.cause}"
    return ""
