"""Whose pods use how much of each quota, and whose are missing, from the objects as they are now.

A quota's own status lags, and does not say whose pods it counts.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from plumb_common.capacity.pod_totals import held_totals, pod_totals, same_footprint
from plumb_common.cluster import Cluster
from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import Pod, Resources
from plumb_common.objects.quota import QUOTA_KEYS, Quota, QuotaKey
from plumb_common.objects.selectors import Requirement
from plumb_common.objects.workload import Workload
from plumb_common.quantity import RESOURCES, Amount
from plumb_common.sizing.annotations import declared_resources
from plumb_common.workloads.kinds import POD_CONTROLLERS, controller_of, outlives_template
from plumb_common.workloads.state import WorkloadState

Charge: TypeAlias = dict[QuotaKey, Amount]  # what a quota counts for a pod, or for several
_Scopes: TypeAlias = tuple[Requirement, ...]


def charge_of(totals: Resources) -> Charge:
    return {(side, name): getattr(totals, side).get(name, 0) for side, name in QUOTA_KEYS}


def _nothing() -> Charge:
    return dict.fromkeys(QUOTA_KEYS, 0)


def _add(total: Charge, charge: Charge, times: int = 1) -> None:
    for key in QUOTA_KEYS:
        total[key] += charge[key] * times


class ScopeAttributes(NamedTuple):
    """What a quota's scopes ask about a pod."""

    priority_class: str
    has_deadline: bool
    best_effort: bool

    @classmethod
    def of(cls, pod: Pod) -> "ScopeAttributes":
        stated = (pod.pod_resources, *(container.resources for container in pod.containers))
        sized = any(r.requests.get(n) or r.limits.get(n) for r in stated for n in RESOURCES)
        return cls(pod.placement.priority_class, pod.placement.has_deadline, not sized)

    def within(self, scopes: _Scopes) -> bool:
        return all(map(self._matches, scopes))

    def _matches(self, scope: Requirement) -> bool:
        match scope.key:
            case "Terminating" | "NotTerminating":
                return self.has_deadline == (scope.key == "Terminating")
            case "BestEffort" | "NotBestEffort":
                return self.best_effort == (scope.key == "BestEffort")
            case "PriorityClass":
                return scope.matches(
                    {scope.key: self.priority_class} if self.priority_class else {}
                )
        # Pod affinity is not cached. Assuming a match can only hold growth back.
        return scope.key == "CrossNamespacePodAffinity"


class Missing(NamedTuple):
    """The pods that one controller wants and does not have."""

    controller: Ref
    pods: int
    declared: Charge  # for each, at its template's size
    expected: Charge  # for each, at the size of its largest sibling if that is more
    requested: frozenset[str]  # the names of the resources
    has_pods: bool


def admissible(missing: Iterable[Missing], room: Mapping[QuotaKey, Amount]) -> list[Missing]:
    """Return as many of the missing pods as the room holds at their templates' sizes."""
    left, admitted = dict(room), []
    for each in missing:
        places = (left[key] // each.declared[key] for key in left if each.declared[key])
        if (pods := min([each.pods, *places])) > 0:
            admitted.append(each._replace(pods=pods))
            left = {key: amount - each.declared[key] * pods for key, amount in left.items()}
    return admitted


@dataclass(slots=True)
class Usage:
    active: Charge = field(default_factory=_nothing)
    terminating: Charge = field(default_factory=_nothing)  # which a quota still counts
    declared: Charge = field(default_factory=_nothing)  # the active pods, less Plumb's growth
    active_pods: int = 0

    def add(self, other: "Usage", times: int = 1) -> None:
        _add(self.active, other.active, times)
        _add(self.terminating, other.terminating, times)
        _add(self.declared, other.declared, times)
        self.active_pods += other.active_pods * times


class _Footprint(NamedTuple):
    attributes: ScopeAttributes
    amounts: tuple[Amount, ...]  # by QUOTA_KEYS
    terminating: bool
    declared: tuple[Amount, ...]  # by QUOTA_KEYS; empty if the controller's template has to tell


def _counts_alike(old: Pod, new: Pod) -> bool:
    return same_footprint(old, new) and declared_resources(old) == declared_resources(new)


@dataclass(slots=True)
class _Sums:
    """A namespace's usage within one set of scopes. A controller's is summed again when read."""

    outdated: set[Ref | None]
    total: Usage = field(default_factory=Usage)
    by_controller: dict[Ref | None, Usage] = field(default_factory=dict)
    missing: dict[Ref | None, Missing] = field(default_factory=dict)


class QuotaUsage:
    """Follows a namespace between `open` and `close`, so only where there is a quota."""

    def __init__(self, cluster: Cluster, defaults: Callable[[str], Resources]) -> None:
        self._cluster = cluster
        self._defaults = defaults
        self._pods: dict[str, dict[Ref | None, Counter[_Footprint]]] = {}
        self._sums: dict[str, dict[_Scopes, _Sums]] = {}
        cluster.pods.subscribe(self._pod_changed)
        for kind in POD_CONTROLLERS:
            cluster.workloads[kind].subscribe(self._workload_changed)

    def open(self, namespace: str) -> None:
        if namespace not in self._pods:
            self._pods[namespace] = {}
            for pod in self._cluster.pods.in_namespace(namespace):
                self._count(pod, 1)

    def close(self, namespace: str) -> None:
        self._pods.pop(namespace, None)
        self.defaults_changed(namespace)

    def defaults_changed(self, namespace: str) -> None:
        self._sums.pop(namespace, None)

    def total(self, quota: Quota) -> Usage:
        return self._current(quota).total

    def under(self, quota: Quota, target: Ref | None) -> tuple[Usage, list[Ref]]:
        """Return the usage of all the pods below a workload, and the controllers that are."""
        by_controller, total = self._current(quota).by_controller, Usage()
        refs = [target] if target else []
        for ref in refs:
            if usage := by_controller.get(ref):
                total.add(usage)
            # Each object has one controller, so a cycle can only lead back to the target.
            refs += (child for child in self._cluster.ownership.children_of(ref) if child != target)
        return total, refs

    def missing(self, quota: Quota, creating: Ref | None = None) -> list[Missing]:
        """One that is `creating` a pod goes first. Any other with no pod may not get beyond one."""
        missing = self._current(quota).missing.values()
        return [
            each if each.has_pods or each.controller == creating else each._replace(pods=1)
            for each in sorted(missing, key=lambda m: (m.controller != creating, m.controller))
        ]

    def awaited(self, quota: Quota, creating: Ref | None = None) -> list[Missing]:
        """Return the missing pods that the quota would admit if Plumb had grown no pod."""
        declared = self.total(quota).declared
        room = {key: hard - declared[key] for key, hard in quota.hard.items()}
        return admissible(self.missing(quota, creating), room)

    def _current(self, quota: Quota) -> _Sums:
        namespace, by_scopes = quota.namespace, self._sums.setdefault(quota.namespace, {})
        if quota.scopes not in by_scopes:
            stores = (self._cluster.workloads[kind] for kind in POD_CONTROLLERS)
            refs = (workload.ref for store in stores for workload in store.in_namespace(namespace))
            by_scopes[quota.scopes] = _Sums({*self._pods[namespace], *refs})
        sums = by_scopes[quota.scopes]
        while sums.outdated:
            self._sum_up(sums, quota, sums.outdated.pop())
        return sums

    def _sum_up(self, sums: _Sums, quota: Quota, ref: Ref | None) -> None:
        if old := sums.by_controller.pop(ref, None):
            sums.total.add(old, -1)
        sums.missing.pop(ref, None)
        footprints = self._pods[quota.namespace].get(ref, Counter())
        ownership = self._cluster.ownership
        workload = WorkloadState.of(ownership, ref) if ref else None
        # Only a watched kind: no event would tell when another kind's replicas change.
        desired = workload.desired if workload and workload.ref.kind in POD_CONTROLLERS else 0
        if not (footprints or desired):
            return
        pod = workload.next_pod(ownership, self._defaults(quota.namespace)) if workload else None
        declared = charge_of(pod_totals(pod)) if pod else None
        usage, largest = Usage(), declared or _nothing()
        for (attributes, amounts, terminating, noted), count in footprints.items():
            if attributes.within(quota.scopes):
                charge = dict(zip(QUOTA_KEYS, amounts, strict=True))
                largest = {key: max(largest[key], charge[key]) for key in QUOTA_KEYS}
                _add(usage.terminating if terminating else usage.active, charge, count)
                if not terminating:
                    usage.active_pods += count
                    own = dict(zip(QUOTA_KEYS, noted, strict=False)) or declared or charge
                    ungrown = {key: min(charge[key], own[key]) for key in charge}
                    _add(usage.declared, ungrown, count)
        sums.by_controller[ref] = usage
        sums.total.add(usage)
        lacking = (desired or 0) - sum(n for each, n in footprints.items() if not each.terminating)
        if workload and workload.is_ordered:
            lacking = min(lacking, 1)
        if (
            ref
            and pod
            and declared
            and lacking > 0
            and ScopeAttributes.of(pod).within(quota.scopes)
        ):
            requested = frozenset(pod_totals(pod).requests)
            sums.missing[ref] = Missing(
                ref, lacking, declared, largest, requested, bool(footprints)
            )

    def _outdate(self, namespace: str, ref: Ref | None) -> None:
        exists = ref in self._pods[namespace] or (ref and self._cluster.ownership.workload(ref))
        for sums in self._sums.get(namespace, {}).values():
            if exists or ref in sums.by_controller:
                sums.outdated.add(ref)
            else:  # Or a CronJob's Jobs would pile up here while nothing reads the sums.
                sums.outdated.discard(ref)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod and pod.namespace in self._pods and not (old and new and _counts_alike(old, new)):
            if old:
                self._count(old, -1)
            if new:
                self._count(new, 1)

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        workload = new or old
        if workload and workload.namespace in self._pods:
            self._outdate(workload.namespace, workload.ref)

    def _count(self, pod: Pod, sign: int) -> None:
        if pod.finished:
            return
        ref, controllers = controller_of(pod), self._pods[pod.namespace]
        amounts = tuple(charge_of(held_totals(pod)).values())
        noted = declared_resources(pod) if outlives_template(pod) else None
        declared = tuple(charge_of(pod_totals(pod, noted)).values()) if noted else ()
        footprint = _Footprint(ScopeAttributes.of(pod), amounts, pod.deleting, declared)
        footprints = controllers.setdefault(ref, Counter())
        footprints[footprint] += sign
        if not footprints[footprint]:
            del footprints[footprint]
        if not footprints:
            del controllers[ref]
        self._outdate(pod.namespace, ref)
