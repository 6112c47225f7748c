"""The rules that one resource of a pod is held to, and the API server's verdict on its sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from plumb_common.capacity.cap import Cap
from plumb_common.objects.pod import Role
from plumb_common.quantity import Amount
from plumb_common.sizing.constraints import UNBOUNDED, Range
from plumb_common.sizing.container_draft import LIMIT, REQUEST, ContainerDraft, RequestLimit
from plumb_common.sizing.result import AdjustmentReason


class Violation(NamedTuple):
    reason: AdjustmentReason
    cause: str


@dataclass(slots=True)
class PodDraft:
    resource: str
    containers: list[
        ContainerDraft
    ]  # every container, init containers and those that are left alone included
    sizable: list[ContainerDraft]  # those of the containers that the result is about
    container_range: Range
    pod_range: Range
    pod_level: RequestLimit
    overhead: Amount
    caps: Sequence[Cap]
    illegal: str = ""  # why a recommendation that is taken as given cannot be applied

    def groups(self) -> list[list[ContainerDraft]]:
        """Return the sets of containers that run at one time. A total is the largest group's."""
        steady: list[ContainerDraft] = []
        groups = [steady]
        for draft in self.containers:
            if draft.container.role is Role.INIT:
                groups.append([draft, *(s for s in steady if s.container.role is Role.SIDECAR)])
            else:
                steady.append(draft)
        return groups

    def total(self, side: int) -> Amount | None:
        """Return the containers' total, or None if none of them has this value."""
        if all(draft.size[side] is None for draft in self.containers):
            return None
        return max(sum(draft.size[side] or 0 for draft in group) for group in self.groups())

    def violation(self) -> Violation | None:
        """Return what validation or the LimitRanger would hold against the present sizes."""
        for draft in self.containers:
            request, limit = draft.size
            if limit is not None and (request or 0) > limit:
                return Violation(AdjustmentReason.CONTAINER_LIMIT, "the container's limit")
            if cause := _outside(draft.size, self.container_range):
                return Violation(AdjustmentReason.LIMIT_RANGE, cause)
        budget = self.request_budget
        if budget is not None and (self.total(REQUEST) or 0) > budget:
            return Violation(AdjustmentReason.POD_RESOURCES, "the pod-level resources")
        if cause := self.outside_pod_range():
            return Violation(AdjustmentReason.POD_LIMIT_RANGE, cause)
        return None

    def outside_pod_range(self) -> str:
        if self.pod_range is UNBOUNDED:
            return ""
        request, limit = self.pod_level
        totals = RequestLimit(
            self.total(REQUEST) if request is None else request,
            self.total(LIMIT) if limit is None else limit,
        )
        return _outside(totals, self.pod_range)

    @property
    def request_budget(self) -> Amount | None:
        """The most that pod-level resources let the containers request together."""
        request, limit = self.pod_level
        return limit if request is None else request


def _outside(size: RequestLimit, allowed: Range) -> str:
    if allowed is UNBOUNDED:
        return ""
    request, limit = size
    if allowed.min and (request is None or request < allowed.min.amount):
        return allowed.min.cause
    if allowed.min and limit is not None and limit < allowed.min.amount:
        return allowed.min.cause
    if allowed.max and (limit is None or max(limit, request or 0) > allowed.max.amount):
        return allowed.max.cause
    if allowed.ratio and not (request and limit and limit <= request * allowed.ratio.amount):
        return f"maxLimitRequestRatio of {allowed.ratio.cause}"
    return ""
