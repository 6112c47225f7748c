"""Who holds how much of each quota, from the pods themselves.

A quota's own status lags, and does not say whose pods it counts.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from plumb_common.capacity.pod_totals import held_totals
from plumb_common.cluster import Cluster
from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import Pod, Resources
from plumb_common.objects.quota import LINES, Line, Quota
from plumb_common.objects.selectors import Requirement
from plumb_common.objects.workload import Workload
from plumb_common.quantity import RESOURCES, Amount

Charge: TypeAlias = dict[Line, Amount]


def charge_of(totals: Resources) -> Charge:
    return {(side, name): getattr(totals, side).get(name, 0) for side, name in LINES}


def _nothing() -> Charge:
    return dict.fromkeys(LINES, 0)


def _add(total: Charge, charge: Charge, times: int = 1) -> None:
    for line in LINES:
        total[line] += charge[line] * times


class Traits(NamedTuple):
    """What a quota's scopes ask about a pod."""

    priority_class: str
    has_deadline: bool
    best_effort: bool

    @classmethod
    def of(cls, pod: Pod) -> "Traits":
        stated = (pod.pod_resources, *(container.resources for container in pod.containers))
        sized = any(r.requests.get(n) or r.limits.get(n) for r in stated for n in RESOURCES)
        return cls(pod.placement.priority_class, pod.placement.has_deadline, not sized)

    def within(self, scopes: tuple[Requirement, ...]) -> bool:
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


@dataclass(slots=True)
class Holding:
    active: Charge = field(default_factory=_nothing)
    leaving: Charge = field(default_factory=_nothing)  # terminating pods, which still count
    awaited: Charge = field(default_factory=_nothing)  # missing replicas, at the last one's size
    active_pods: int = 0
    leaving_pods: int = 0
    awaited_pods: int = 0

    def absorb(self, other: "Holding") -> None:
        _add(self.active, other.active)
        _add(self.leaving, other.leaving)
        _add(self.awaited, other.awaited)
        self.active_pods += other.active_pods
        self.leaving_pods += other.leaving_pods
        self.awaited_pods += other.awaited_pods


@dataclass(slots=True)
class _Account:
    """The pods of one controller."""

    latest: tuple[Traits, Charge]
    holdings: dict[Traits, Holding] = field(default_factory=dict)


class Statement(NamedTuple):
    everyone: Holding
    under: dict[Ref, Holding]  # by each workload above a pod


class QuotaLedger:
    """Keeps books for a namespace between `open` and `close`: only where there is a quota."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._accounts: dict[str, dict[Ref | None, _Account]] = {}
        self._statements: dict[str, dict[tuple[Requirement, ...], Statement]] = {}
        cluster.pods.subscribe(self._pod_changed)
        for store in cluster.workloads.values():
            store.subscribe(self._workload_changed)

    def open(self, namespace: str) -> None:
        if namespace not in self._accounts:
            self._accounts[namespace] = {}
            for pod in self._cluster.pods.in_namespace(namespace):
                self._book(pod, 1)

    def close(self, namespace: str) -> None:
        self._accounts.pop(namespace, None)
        self._statements.pop(namespace, None)

    def statement(self, quota: Quota) -> Statement:
        statements = self._statements.setdefault(quota.namespace, {})
        if quota.scopes not in statements:
            statement = statements[quota.scopes] = Statement(Holding(), {})
            for owner, account in self._accounts[quota.namespace].items():
                holding = self._holding(owner, account, quota.scopes)
                statement.everyone.absorb(holding)
                for ref in self._lineage(owner):
                    statement.under.setdefault(ref, Holding()).absorb(holding)
        return statements[quota.scopes]

    def _holding(
        self, owner: Ref | None, account: _Account, scopes: tuple[Requirement, ...]
    ) -> Holding:
        total = Holding()
        for traits, holding in account.holdings.items():
            if traits.within(scopes):
                total.absorb(holding)
        traits, charge = account.latest
        missing = self._replicas(owner) - sum(h.active_pods for h in account.holdings.values())
        if missing > 0 and traits.within(scopes):
            total.awaited_pods = missing
            _add(total.awaited, charge, missing)
        return total

    def _lineage(self, owner: Ref | None) -> Iterator[Ref]:
        if owner:
            yield owner
            ownership = self._cluster.ownership
            if workload := ownership.workload(owner):
                yield from (above.ref(owner.namespace) for above in ownership.owners(workload))

    def _replicas(self, owner: Ref | None) -> int:
        # Only the watched kinds: nothing would tell when to drop another kind's empty account.
        store = self._cluster.workloads.get(owner.kind) if owner else None
        workload = store.get(owner.namespace, owner.name) if store is not None and owner else None
        return (workload.replicas or 0) if workload else 0

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or pod.namespace not in self._accounts:
            return
        if old and new and _entry(old) == _entry(new):
            return
        if old:
            self._book(old, -1)
        if new:
            self._book(new, 1)
        self._statements.pop(pod.namespace, None)

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        workload = new or old
        if workload and workload.namespace in self._accounts:
            self._drop_if_spent(workload.namespace, workload.ref)
            self._statements.pop(workload.namespace, None)

    def _book(self, pod: Pod, sign: int) -> None:
        entry = _entry(pod)
        if entry is None:
            return
        owner, traits, charge, leaving = entry
        account = self._accounts[pod.namespace].setdefault(owner, _Account((traits, charge)))
        holding = account.holdings.setdefault(traits, Holding())
        if leaving:
            holding.leaving_pods += sign
            _add(holding.leaving, charge, sign)
        else:
            holding.active_pods += sign
            _add(holding.active, charge, sign)
            account.latest = traits, charge
        if not (holding.active_pods or holding.leaving_pods):
            del account.holdings[traits]
            self._drop_if_spent(pod.namespace, owner)

    def _drop_if_spent(self, namespace: str, owner: Ref | None) -> None:
        account = self._accounts[namespace].get(owner)
        if account and not account.holdings and not self._replicas(owner):
            del self._accounts[namespace][owner]


def _entry(pod: Pod) -> tuple[Ref | None, Traits, Charge, bool] | None:
    if pod.finished:
        return None
    owner = pod.owner.ref(pod.namespace) if pod.owner else None
    return owner, Traits.of(pod), charge_of(held_totals(pod)), pod.deleting
