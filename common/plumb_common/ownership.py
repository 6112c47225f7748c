"""Which pods belong to which autoscaler, by controller references rather than labels."""

from collections.abc import Collection, Iterator
from typing import TypeVar

from plumb_common.model import Autoscaler
from plumb_common.objects.meta import EMPTY, OwnerReference, Ref
from plumb_common.objects.pod import Pod
from plumb_common.objects.workload import Workload

K = TypeVar("K")
V = TypeVar("V")

# Deeper than any real chain of owners, and so the end of a cycle.
MAX_DEPTH = 8


def _discard(index: dict[Ref, dict[K, V]], ref: Ref, key: K) -> None:
    members = index[ref]
    del members[key]
    if not members:
        del index[ref]


class Ownership:
    """Indexes that store subscriptions keep current. No lookup scans the cluster."""

    def __init__(self) -> None:
        self._workloads: dict[Ref, Workload] = {}
        self._children: dict[Ref, dict[Ref, None]] = {}
        self._pods: dict[Ref, dict[str, Pod]] = {}
        self._autoscalers: dict[Ref, dict[Ref, Autoscaler]] = {}

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.owner:
            _discard(self._pods, old.owner.ref(old.namespace), old.name)
        if new and new.owner:
            self._pods.setdefault(new.owner.ref(new.namespace), {})[new.name] = new

    def workload_changed(self, old: Workload | None, new: Workload | None) -> None:
        # What is indexed may have come from another source than `old`: a watch or a direct read.
        either = new or old
        indexed = self._workloads.pop(either.ref, None) if either else None
        if indexed and indexed.owner:
            _discard(self._children, indexed.owner.ref(indexed.namespace), indexed.ref)
        if new:
            ref = new.ref
            self._workloads[ref] = new
            if new.owner:
                self._children.setdefault(new.owner.ref(new.namespace), {})[ref] = None

    def autoscaler_changed(self, old: Autoscaler | None, new: Autoscaler | None) -> None:
        if old and old.target:
            _discard(self._autoscalers, old.target, old.key)
        if new and new.target:
            self._autoscalers.setdefault(new.target, {})[new.key] = new

    def workload(self, ref: Ref) -> Workload | None:
        return self._workloads.get(ref)

    def owners(self, item: Pod | Workload) -> Iterator[OwnerReference]:
        """Yield the controllers above an object, nearest first, as far as they are known."""
        owner = item.owner
        for _ in range(MAX_DEPTH):
            if owner is None:
                return
            yield owner
            workload = self._workloads.get(owner.ref(item.namespace))
            owner = workload.owner if workload else None

    def autoscalers_on(self, target: Ref) -> list[Autoscaler]:
        """Return the autoscalers with this target: users' first, then by age and name."""
        members = self._autoscalers.get(target)
        return sorted(members.values(), key=_seniority) if members else []

    def winner_on(self, target: Ref) -> Autoscaler | None:
        """Return the one autoscaler of this target that may change its pods."""
        return next((found for found in self.autoscalers_on(target) if found.acts), None)

    def autoscalers_above(self, pod: Pod) -> Iterator[Autoscaler]:
        """Yield every autoscaler that learns from the pod, nearest target first."""
        for owner in self.owners(pod):
            yield from self.autoscalers_on(owner.ref(pod.namespace))

    def autoscaler_of(self, pod: Pod) -> Autoscaler | None:
        """Return the one autoscaler that may change the pod."""
        return next((found for found in self.autoscalers_above(pod) if found.acts), None)

    def children_of(self, owner: Ref) -> Collection[Ref]:
        return self._children.get(owner, ())

    def pods_owned_by(self, owner: Ref) -> Collection[Pod]:
        members = self._pods.get(owner, EMPTY)
        return members.values()

    def pods_under(self, target: Ref) -> list[Pod]:
        """Return all pods below a workload, finished and terminating ones included."""
        return self._descend(target, past_autoscalers=True)

    def pods_of(self, autoscaler: Autoscaler) -> list[Pod]:
        """Return the pods whose `autoscaler_of` is this one."""
        winner = self.winner_on(autoscaler.target) if autoscaler.target else None
        if winner is None or winner.target is None or winner.key != autoscaler.key:
            return []
        return self._descend(winner.target, past_autoscalers=False)

    def _descend(self, target: Ref, *, past_autoscalers: bool) -> list[Pod]:
        pods: list[Pod] = []
        level = [target]
        for _ in range(MAX_DEPTH):
            for ref in level:
                pods.extend(self.pods_owned_by(ref))
            # Each object has one controller, so a cycle can only lead back to the target.
            level = [
                child
                for ref in level
                for child in self._children.get(ref, ())
                if child != target and (past_autoscalers or self.winner_on(child) is None)
            ]
            if not level:
                break
        return pods


def _seniority(autoscaler: Autoscaler) -> tuple[bool, float, str, str]:
    return autoscaler.generated, autoscaler.created, autoscaler.name, autoscaler.resource.kind
