"""The pods of one direct owner, and how many of them may be disturbed."""

import math
from collections.abc import Mapping, Sequence

from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import Phase, Pod
from plumb_common.objects.workload import Workload
from plumb_updater.decide.ledger import Ledger
from plumb_updater.decide.resizes import Progress, Stage
from plumb_updater.decide.sizes import restarts_a_container, size_in_spec


class Siblings:
    """Counts from the pods' own state plus the ledger, so a budget holds from pass to pass."""

    def __init__(
        self,
        owner: Ref,
        workload: Workload | None,
        pods: Sequence[Pod],
        resizes: Mapping[str, Progress],
        ledger: Ledger,
        tolerance: float,
        now: float,
    ) -> None:
        self.owner = owner
        self.workload = workload
        self.rollout: Siblings | None = None  # the pods of all revisions, whose budget binds too
        self._pods = pods
        self.live = [pod for pod in pods if pod.active and pod.uid not in ledger.evictions]
        evictions = [e for e in ledger.evictions.values() if e.owner == owner]
        self.evictions = len(evictions)
        self.declared = _declared_size(workload)
        present = sum(not pod.finished for pod in pods)
        self.wanted = (
            max([present, *(eviction.action.group_size for eviction in evictions)])
            if self.declared is None
            else self.declared
        )
        self.tolerated = max(math.floor(self.wanted * tolerance), 1)
        self.unschedulable = any(pod.unschedulable for pod in self.live)
        # UIDs of the pods that run, or are Ready, with no resize that may yet take effect.
        self._running: set[str] = set()
        self._ready: set[str] = set()
        self._resizing: set[str] = set()
        self._serving: set[str] = set()  # Ready, and no resize is about to restart it
        self.restarting: set[str] = set()  # Ready, but a resize is about to restart it
        for pod in self.live:
            resize = resizes.get(pod.uid)
            if resize and resize.stage not in (Stage.INFEASIBLE, Stage.LIMIT_REFUSED):
                self._resizing.add(pod.uid)
            if pod.ready:
                restarts = resize and _about_to_restart(pod, resize, ledger, now)
                (self.restarting if restarts else self._serving).add(pod.uid)
            if pod.phase is Phase.PENDING or (resize and not resize.hopeless(now)):
                continue
            self._running.add(pod.uid)
            if pod.ready:
                self._ready.add(pod.uid)

    @property
    def whole(self) -> bool:
        """Whether every pod that the owner wants is on a node."""
        return sum(bool(pod.node) for pod in self.live) >= self.wanted

    @property
    def tally(self) -> str:
        if self.rollout:
            return self.rollout.tally
        standing = f"{len(self._ready)} of {self.wanted} pods are Ready and undisturbed"
        return f"{standing}, and {self.tolerated} may be down"

    def may_disrupt(self, pod: Pod) -> bool:
        if self.rollout and not self.rollout.may_disrupt(pod):
            return False
        for standing in (self._ready, self._serving, self._running):
            if pod.uid in standing:
                return len(standing) > self.wanted - self.tolerated
        return True  # It is counted as down already.

    def would_recreate(self, pod: Pod) -> bool:
        """A StatefulSet stops at its first pod that is not Ready."""
        if not (self.workload and self.workload.ordered):
            return True
        return all(_ordinal(o) >= _ordinal(pod) for o in self._pods if o.uid not in self._serving)

    def may_resize(self, pod: Pod) -> bool:
        """For a resize that restarts nothing, which only other resizes hold up.

        Missing and Pending siblings may be waiting for the very room that it frees.
        """
        return pod.uid in self._resizing or len(self._resizing) < self.tolerated

    def disturb(self, pod: Pod, *, evict: bool) -> None:
        for uids in (self._running, self._ready, self._serving):
            uids.discard(pod.uid)
        if not evict:
            self._resizing.add(pod.uid)
        self.evictions += evict
        if self.rollout:
            self.rollout.disturb(pod, evict=evict)


def _ordinal(pod: Pod) -> tuple[int, str]:
    return len(pod.name), pod.name


def _about_to_restart(pod: Pod, resize: Progress, ledger: Ledger, now: float) -> bool:
    ours = ledger.resizes.get(pod.uid)
    restarts = ours.action.disruptive if ours else restarts_a_container(pod, size_in_spec(pod))
    return restarts and not resize.hopeless(now)


def _declared_size(workload: Workload | None) -> int | None:
    if workload is None:
        return None
    return workload.job.wanted_pods if workload.job else workload.replicas
