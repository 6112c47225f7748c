"""Who holds how much of each quota, from the pods themselves.

A quota's own status lags, and does not say whose pods it counts.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from plumb_common.capacity.pod_totals import held_totals, same_footprint
from plumb_common.cluster import Cluster
from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import Pod, Resources
from plumb_common.objects.quota import LINES, Line, Quota
from plumb_common.objects.selectors import Requirement
from plumb_common.objects.workload import Workload
from plumb_common.quantity import RESOURCES, Amount

Charge: TypeAlias = dict[Line, Amount]

# Set anew on a pod that is about to be evicted, if its successor needs this pod's part of a quota.
SUCCESSOR_WAITS = "status.plumb.autoscaling/successor-waits"


def charge_of(totals: Resources) -> Charge:
    return {(side, name): getattr(totals, side).get(name, 0) for side, name in LINES}


def _nothing() -> Charge:
    return dict.fromkeys(LINES, 0)


def _owner(pod: Pod) -> Ref | None:
    return pod.owner.ref(pod.namespace) if pod.owner else None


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

    def absorb(self, other: "Holding", times: int = 1) -> None:
        _add(self.active, other.active, times)
        _add(self.leaving, other.leaving, times)
        _add(self.awaited, other.awaited, times)
        self.active_pods += other.active_pods * times
        self.leaving_pods += other.leaving_pods * times
        self.awaited_pods += other.awaited_pods * times


@dataclass(slots=True)
class _Account:
    """The pods of one controller."""

    latest: tuple[Traits, Charge]
    holdings: dict[Traits, Holding] = field(default_factory=dict)
    # Outlives the pod, because a quota's status does.
    predecessor: Pod | None = None

    @property
    def active_pods(self) -> int:
        return sum(holding.active_pods for holding in self.holdings.values())


@dataclass(slots=True)
class _Statement:
    """The accounts as seen through one set of scopes."""

    outdated: set[Ref | None]
    everyone: Holding = field(default_factory=Holding)
    by_owner: dict[Ref | None, Holding] = field(default_factory=dict)


class QuotaLedger:
    """Keeps books for a namespace between `open` and `close`: only where there is a quota."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._accounts: dict[str, dict[Ref | None, _Account]] = {}
        self._statements: dict[str, dict[tuple[Requirement, ...], _Statement]] = {}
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

    def of_everyone(self, quota: Quota) -> Holding:
        return self._statement(quota).everyone

    def of_workload(self, quota: Quota, target: Ref | None) -> Holding:
        """Return the holding of all the pods below a workload."""
        by_owner, total = self._statement(quota).by_owner, Holding()
        refs = [target] if target else []
        for ref in refs:
            if holding := by_owner.get(ref):
                total.absorb(holding)
            # Each object has one controller, so a cycle can only lead back to the target.
            refs += (child for child in self._cluster.ownership.children_of(ref) if child != target)
        return total

    def inheritance(self, arriving: Pod) -> tuple[Charge, Charge]:
        """Return what a new pod's predecessor leaves it, and how much of that is still booked."""
        owner = _owner(arriving)
        account = self._accounts[arriving.namespace].get(owner)
        if account is None or account.predecessor is None:
            return _nothing(), _nothing()
        marked = account.predecessor
        charge = charge_of(held_totals(marked))
        pod = self._cluster.pods.get(marked.namespace, marked.name)
        if pod is None or pod.uid != marked.uid or pod.finished:
            return charge, _nothing()
        # A full ReplicaSet creates a pod only after an eviction, even if no watch has shown it yet.
        if pod.deleting or account.active_pods >= self._replicas(owner):
            return charge, charge
        return _nothing(), _nothing()

    def _statement(self, quota: Quota) -> _Statement:
        accounts = self._accounts[quota.namespace]
        statements = self._statements.setdefault(quota.namespace, {})
        if quota.scopes not in statements:
            statements[quota.scopes] = _Statement(set(accounts))
        statement = statements[quota.scopes]
        while statement.outdated:
            owner = statement.outdated.pop()
            if old := statement.by_owner.pop(owner, None):
                statement.everyone.absorb(old, -1)
            if account := accounts.get(owner):
                statement.by_owner[owner] = self._holding(owner, account, quota.scopes)
                statement.everyone.absorb(statement.by_owner[owner])
        return statement

    def _outdate(self, namespace: str, owner: Ref | None) -> None:
        exists = owner in self._accounts[namespace]
        for statement in self._statements.get(namespace, {}).values():
            if exists or owner in statement.by_owner:
                statement.outdated.add(owner)
            else:  # It came and went unread, as a CronJob's Jobs do for ever.
                statement.outdated.discard(owner)

    def _holding(
        self, owner: Ref | None, account: _Account, scopes: tuple[Requirement, ...]
    ) -> Holding:
        total = Holding()
        for traits, holding in account.holdings.items():
            if traits.within(scopes):
                total.absorb(holding)
        traits, charge = account.latest
        missing = self._replicas(owner) - account.active_pods
        if missing > 0 and traits.within(scopes):
            total.awaited_pods = missing
            _add(total.awaited, charge, missing)
        return total

    def _replicas(self, owner: Ref | None) -> int:
        # Only the watched kinds: nothing would tell when to drop another kind's empty account.
        store = self._cluster.workloads.get(owner.kind) if owner else None
        workload = store.get(owner.namespace, owner.name) if store is not None and owner else None
        return (workload.replicas or 0) if workload else 0

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or pod.namespace not in self._accounts:
            return
        if not (old and new and same_footprint(old, new)):
            if old:
                self._book(old, -1)
            if new:
                self._book(new, 1)
        if new and (account := self._accounts[new.namespace].get(_owner(new))):
            if old is None and account.active_pods >= self._replicas(_owner(new)):
                account.predecessor = None
            elif old and old.annotations.get(SUCCESSOR_WAITS) != new.annotations.get(
                SUCCESSOR_WAITS
            ):
                account.predecessor = new

    def _workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        workload = new or old
        if workload and workload.namespace in self._accounts:
            self._drop_if_spent(workload.namespace, workload.ref)
            self._outdate(workload.namespace, workload.ref)

    def _book(self, pod: Pod, sign: int) -> None:
        if pod.finished:
            return
        owner = _owner(pod)
        traits, charge = Traits.of(pod), charge_of(held_totals(pod))
        account = self._accounts[pod.namespace].setdefault(owner, _Account((traits, charge)))
        holding = account.holdings.setdefault(traits, Holding())
        if pod.deleting:
            holding.leaving_pods += sign
            _add(holding.leaving, charge, sign)
        else:
            holding.active_pods += sign
            _add(holding.active, charge, sign)
            account.latest = traits, charge
        if not (holding.active_pods or holding.leaving_pods):
            del account.holdings[traits]
            self._drop_if_spent(pod.namespace, owner)
        self._outdate(pod.namespace, owner)

    def _drop_if_spent(self, namespace: str, owner: Ref | None) -> None:
        account = self._accounts[namespace].get(owner)
        if account and not account.holdings and not self._replicas(owner):
            del self._accounts[namespace][owner]
