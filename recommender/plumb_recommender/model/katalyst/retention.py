"""Makes a Katalyst VPA's workload its owner, for as long as `retentionPolicy` asks for that."""

from typing import Any

from plumb_common.model import Autoscaler
from plumb_common.objects.meta import OwnerReference, Ref
from plumb_common.objects.workload import Workload

RETENTION_ANNOTATION = "vpa.katalyst.kubewharf.io/retentionPolicy"
# Tells a former target from an owner that someone else has added. Stored data: KIND/NAME.
RETAINED_BY_ANNOTATION = "status.plumb.autoscaling/retained-by"

_OWNERS = "/metadata/ownerReferences"
_MARK = f"/metadata/annotations/{RETAINED_BY_ANNOTATION.replace('/', '~1')}"


def retention_patch(kvpa: Autoscaler, workload: Workload | None) -> list[dict[str, Any]]:
    """Return a JSON patch, or nothing if all is in order. `workload` is its target, if known."""
    owners = kvpa.katalyst.owners if kvpa.katalyst else ()
    target = _named(kvpa.target) if kvpa.target else None
    marked = kvpa.annotations.get(RETAINED_BY_ANNOTATION)
    # A target that is gone stays an owner, or the garbage collector could miss its deletion.
    wanted = target if kvpa.annotations.get(RETENTION_ANNOTATION) == "retain" else None

    operations: list[dict[str, Any]] = []
    if wanted and workload and workload.uid and all(o.uid != workload.uid for o in owners):
        new = OwnerReference(workload.kind, workload.name, workload.api_version, workload.uid)
        path, value = (f"{_OWNERS}/-", new) if owners else (_OWNERS, [new])
        operations.append({"op": "add", "path": path, "value": value})
    for index, owner in reversed(list(enumerate(owners))):
        if _named(owner) in {marked, target} - {wanted}:
            path = f"{_OWNERS}/{index}"
            operations += _test(f"{path}/uid", owner.uid), {"op": "remove", "path": path}
    if marked != wanted:
        mark = {"op": "add", "value": wanted} if wanted else {"op": "remove"}
        operations.append({**mark, "path": _MARK})
    # The cache may not show a new target yet.
    return [_test("/metadata/generation", kvpa.generation), *operations] if operations else []


def _named(workload: Ref | OwnerReference) -> str:
    return f"{workload.kind}/{workload.name}"


def _test(path: str, value: object) -> dict[str, Any]:
    return {"op": "test", "path": path, "value": value}
