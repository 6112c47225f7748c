"""Each replica's part of a ResourceQuota."""

import math
from collections.abc import Iterator, Mapping, Sized
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from plumb_common.capacity.cap import Cap
from plumb_common.capacity.occupancy import DAEMON_SET
from plumb_common.capacity.pod_totals import defaulted, held_totals, pod_totals, written_totals
from plumb_common.capacity.quota_ledger import Charge, Holding, QuotaLedger, Traits, charge_of
from plumb_common.capacity.weights import Weights
from plumb_common.cluster import Cluster
from plumb_common.model import Autoscaler
from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import NO_RESOURCES, Pod, Resources
from plumb_common.objects.quota import QUOTAS, Line, Quota
from plumb_common.objects.workload import Workload
from plumb_common.quantity import RESOURCES, Amount, describe_amount
from plumb_common.store import Store

Claims: TypeAlias = Mapping[tuple[Ref, Line], Amount]

# These create a pod's successor, and a rollout's first new pod, while the old one still counts.
_OVERLAPPING_OWNERS = ("ReplicaSet", "ReplicationController")


class Shortage(NamedTuple):
    quota: str
    why: str  # completes "ResourceQuota NAME ..."


class Quotas:
    def __init__(self, cluster: Cluster, nodes: Sized) -> None:
        self.store = Store(QUOTAS)
        self._cluster = cluster
        self._nodes = nodes
        self._ledger = QuotaLedger(cluster)
        self._weights = Weights()
        self.store.subscribe(self._quota_changed)

    def caps(
        self, pod: Pod, autoscaler: Autoscaler, defaults: Resources, *, exists: bool, replaced: bool
    ) -> Iterator[Cap]:
        target = autoscaler.target
        for quota in self._covering(pod):
            if not quota.hard:
                continue
            if not Traits.of(pod).within(quota.scopes):
                # Any request would bring this BestEffort pod under a quota that may refuse it.
                cause = f"the NotBestEffort scope of ResourceQuota {quota.name}"
                yield from (Cap(resource, "requests", 0, cause) for resource in RESOURCES)
                continue
            everyone, own = self._ledger.of_everyone(quota), self._ledger.of_workload(quota, target)
            replicas = self._replicas(pod, target, own, exists=exists)
            held = charge_of(held_totals(pod))
            ownership = self._cluster.ownership
            written = charge_of(written_totals(pod, ownership, defaults)) if exists else held
            cause = (
                f"ResourceQuota {quota.name}, shared by {replicas} replica{'s' * (replicas > 1)}"
            )
            for line, hard in quota.hard.items():
                # Others keep the room of their missing replicas, and their terminating pods are
                # left out, so that nobody's share moves while somebody's pods are replaced.
                unused = hard - (everyone.active[line] - own.active[line])
                unclaimed = unused - (everyone.awaited[line] - own.awaited[line])
                room = (
                    _less_spare(unclaimed, replicas, written[line]) if _overlaps(pod) else unclaimed
                )
                share = Fraction(room, replicas)
                if autoscaler.parts:
                    share *= self._weights.of(pod, autoscaler, line[1], replicas)
                if exists:
                    most = min(share, room - own.active[line] + held[line])
                    # Shrink only to make room for the workload's own replicas.
                    least = min(held[line], max(Fraction(unused, replicas), written[line]))
                    to_come = max(replicas - own.active_pods, 0) * written[line]
                    all_fit = own.active[line] + to_come <= unused
                    if least < held[line] and all_fit and self._contested(quota, line, autoscaler):
                        # Not `held`, which in a resize is more than the old size or the new.
                        least = max(least, charge_of(pod_totals(pod))[line])
                    if replaced:  # Admission caps no pod below its template, room or not.
                        least = max(least, written[line])
                else:
                    siblings_to_come = max(replicas - own.active_pods - 1, 0)
                    free = self._free(quota, line, pod) - siblings_to_come * written[line]
                    if own.active_pods < replicas:
                        free = min(free, room - own.active[line] - siblings_to_come * written[line])
                    most, least = min(share, free), written[line]
                yield Cap(line[1], line[0], max(math.floor(max(most, least)), 0), cause)

    def claims(self, pod: Pod, wanted: Resources, *, in_place: bool) -> Claims:
        """Return the most that the change adds to each line of each quota."""
        needed = charge_of(wanted)
        freed = charge_of(held_totals(pod) if in_place or not _overlaps(pod) else NO_RESOURCES)
        return {
            (_ref(quota), line): max(needed[line] - freed[line], 0)
            for quota in self._covering(pod)
            for line in quota.hard
        }

    def shortage(
        self, pod: Pod, wanted: Resources, reserved: Claims, *, in_place: bool
    ) -> Shortage | None:
        """Return a quota that stands in the way of the new size."""
        held, needed = charge_of(held_totals(pod)), charge_of(wanted)
        for quota in self._covering(pod):
            free = {k: self._free(quota, k) - reserved.get((_ref(quota), k), 0) for k in quota.hard}
            for line, amount in free.items():
                growth = needed[line] - held[line]
                # A replacement is charged in full, so it cannot even shrink within a quota in debt.
                if growth > amount and (growth > 0 or not in_place):
                    left = f"{describe_amount(line[1], max(amount, 0))} of {'.'.join(line)} left"
                    return Shortage(quota.name, f"has {left}, too little for the new size")
            if not in_place and (why := self._against_replacing(quota, pod, wanted, free)):
                return Shortage(quota.name, why)
        return None

    def _against_replacing(self, quota: Quota, pod: Pod, wanted: Resources, free: Charge) -> str:
        """A quota lets a running pod be, but judges its replacement afresh."""
        for name in quota.overdrawn:
            resource = name.removeprefix("requests.").removeprefix("limits.")
            if name in ("pods", "count/pods") or resource in wanted.requests:
                return f"is overdrawn on {name}"
        for side, resource in quota.hard:
            if resource not in getattr(wanted, side):
                return f"admits no pod without {side}.{resource}"
        held, needed = charge_of(held_totals(pod)), charge_of(wanted)
        left = {line: free[line] + held[line] - needed[line] for line in free}
        for workload, missing, each in self._kept_out(quota, pod):
            admitted_now = all(each[line] <= free[line] for line in free)
            admitted_then = all(each[line] <= free[line] + held[line] for line in free)
            if admitted_then and not admitted_now:
                left = {line: amount - each[line] * missing for line, amount in left.items()}
                if min(left.values()) < 0:
                    return f"keeps out pods of {workload.ref}, which would take the freed room"
        return ""

    def _kept_out(self, quota: Quota, pod: Pod) -> Iterator[tuple[Workload, int, Charge]]:
        """Yield other controllers that lack pods, with how many and what each would be charged."""
        ownership, own = self._cluster.ownership, pod.owner and pod.owner.ref(pod.namespace)
        for kind in (*_OVERLAPPING_OWNERS, "StatefulSet", DAEMON_SET):
            for other in self._cluster.workloads[kind].in_namespace(pod.namespace):
                active = sum(each.active for each in ownership.pods_owned_by(other.ref))
                if (missing := (other.replicas or 0) - active) <= 0 or other.ref == own:
                    continue
                next_pod = Pod(pod.namespace, "", other.containers, placement=other.placement)
                if Traits.of(next_pod).within(quota.scopes):
                    sizes = {c.name: defaulted(c.resources, NO_RESOURCES) for c in other.containers}
                    yield other, missing, charge_of(pod_totals(next_pod, sizes))

    def successor_waits(self, pod: Pod, wanted: Resources, reserved: Claims) -> bool:
        """Whether the pod's successor, made while the pod still counts, fits only after it."""
        needed = charge_of(wanted)
        return _overlaps(pod) and any(
            needed[line] > self._free(quota, line) - reserved.get((_ref(quota), line), 0)
            for quota in self._covering(pod)
            for line in quota.hard
        )

    def _contested(self, quota: Quota, line: Line, autoscaler: Autoscaler) -> bool:
        """Whether another workload would take what a pod gave up for its smaller siblings.

        That would lower their share, so that the pod would have to shrink again, and again.
        """
        for store in self._cluster.autoscaler_stores.values():
            for other in store.in_namespace(quota.namespace):
                if other.key == autoscaler.key or not (other.mode.evicts or other.mode.resizes):
                    continue
                for pod in self._cluster.ownership.pods_of(other):
                    if Traits.of(pod).within(quota.scopes) and _wants_more(pod, other, line[1]):
                        return True
        return False

    def _free(self, quota: Quota, line: Line, arriving: Pod | None = None) -> Amount:
        """Admission goes by the status, but either that or the pod cache may be the one behind."""
        everyone = self._ledger.of_everyone(quota)
        counted, used = everyone.active[line] + everyone.leaving[line], quota.used.get(line, 0)
        if arriving:
            inherited, booked = self._ledger.inheritance(arriving)
            counted, used = counted - booked[line], used - inherited[line]
        return quota.hard[line] - max(counted, used)

    def _covering(self, pod: Pod) -> list[Quota]:
        """Return the quotas that bound the pod once it has requests."""
        quotas = self.store.in_namespace(pod.namespace)
        if not quotas:
            return []
        traits = Traits.of(pod)._replace(best_effort=False)
        return [q for q in quotas if (q.hard or q.overdrawn) and traits.within(q.scopes)]

    def _replicas(self, pod: Pod, target: Ref | None, own: Holding, *, exists: bool) -> int:
        ownership = self._cluster.ownership
        workload = ownership.workload(target) if target else None
        if workload and workload.replicas:
            return workload.replicas
        if workload and workload.kind == DAEMON_SET:  # It creates its first pods, then counts them.
            return max(len(self._nodes), 1)
        owner = ownership.workload(pod.owner.ref(pod.namespace)) if pod.owner else None
        at_once = (owner.replicas or owner.parallelism) if owner else 1
        return max(at_once, own.active_pods + max(own.awaited_pods, not exists), 1)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        if new:
            self._ledger.open(new.namespace)
        elif old and not self.store.in_namespace(old.namespace):
            self._ledger.close(old.namespace)


def _less_spare(room: Amount, replicas: int, written: Amount) -> Amount:
    """Keep one pod's worth where there is that: a rollout stalls without."""
    return room - written if room >= (replicas + 1) * written else room


def _wants_more(pod: Pod, autoscaler: Autoscaler, resource: str) -> bool:
    recommendation = autoscaler.recommendation_for(pod)
    return pod.active and any(
        container.resources.requests.get(resource, 0) < entry.lower_bound.get(resource, 0)
        for container in pod.containers
        if (entry := recommendation.get(container.name))
    )


def _overlaps(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind in _OVERLAPPING_OWNERS


def _ref(quota: Quota) -> Ref:
    return Ref(quota.namespace, "ResourceQuota", quota.name)
