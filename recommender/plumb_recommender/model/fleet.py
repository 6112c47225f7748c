"""Ties the autoscalers that one recommender serves, and their pods, to histories."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from plumb_common.cluster import Cluster
from plumb_common.model import Autoscaler, ContainerPolicy, UpdateMode
from plumb_common.objects.meta import EMPTY, Record, Ref
from plumb_common.objects.pod import Pod, Role
from plumb_common.objects.workload import Workload
from plumb_common.parts import SHARED, has_heir, is_node, may_return, part_of
from plumb_common.quantity import CPU, MEMORY, RESOURCES
from plumb_common.settings import Granularity, ResolvedSettings
from plumb_common.times import DAY
from plumb_recommender.model.checkpoint import Checkpoint, State
from plumb_recommender.model.history import Histories
from plumb_recommender.model.kills import Evidence, Kill, kills_in, pod_token
from plumb_recommender.model.parameters import Parameters
from plumb_recommender.model.repeat_kills import repeat_base
from plumb_recommender.model.table import Table
from plumb_recommender.model.tuning import Tuning, tune, wants_whole_cores

_MOST_OPEN_PEAKS = 32
# Nodes come and go in numbers, and hardly ever come back.
_NODE_PATIENCE = DAY
_NO_STATE = State()


class HistoryKey(NamedTuple):
    """Names a history within its Tracked."""

    container: str


class StatusWrite(Record):
    time: float
    generation: int
    replaced_version: str


@dataclass(slots=True, eq=False)
class History:
    row: int
    state: State = _NO_STATE  # the part of a checkpoint's annotation that is not in columns
    restored_until: float = 0  # samples up to here were counted before a restart
    checkpoint: str = ""  # the object that was read or created, and so may be overwritten
    kills: int = 0  # counted by this process
    unsaved_kill: bool = False
    tuning_hash: int = 0


class Member(msgspec.Struct, gc=False):
    """A pod, and the slots through which its containers feed one autoscaler."""

    autoscaler: Ref
    pod: Pod
    slots: dict[str, int]


@dataclass(slots=True, eq=False)
class Tracked:
    """An autoscaler, or one of its parts: the same thing for the pods of one name or node.

    A part's `autoscaler` is a copy whose recommendation is the part's own.
    """

    key: Ref
    autoscaler: Autoscaler
    settings: ResolvedSettings
    workload: Workload | None = None
    restored: bool = False  # nothing is learnt until its checkpoints have been read
    loaded: bool = False  # nothing is advised or written until its pods have been read too
    histories: dict[HistoryKey, History] = field(default_factory=dict)
    members: dict[str, Member] = field(default_factory=dict)
    containers: dict[str, History] = field(default_factory=dict)  # those to recommend for
    pods: int = 0
    unlearnt: tuple[Kill, ...] = ()
    # Why its past is still missing, as a condition's reason and message.
    awaits_history: tuple[str, str] | None = None
    # After an OOM or a change of settings, even a small difference is written at once.
    must_publish: bool = False
    # The version whose status was found to need a write. Until it changes, that advice stands.
    due_as: Autoscaler | None = None
    last_write: StatusWrite | None = None
    part: str = SHARED
    parts: dict[str, "Tracked"] = field(default_factory=dict)
    shown: tuple["Tracked", ...] = ()  # the parts whose sizes are to be published
    crowded: bool = False  # some running pod's is left out for lack of room

    @property
    def with_parts(self) -> tuple["Tracked", ...]:
        return self, *self.parts.values()

    @property
    def is_observed(self) -> bool:
        """Whether an outside recommender sizes it, while Plumb only keeps its history."""
        katalyst = self.autoscaler.katalyst
        return katalyst is not None and bool(katalyst.outside_recommender)

    @property
    def is_per_pod(self) -> bool:
        return self.settings.general.granularity is Granularity.POD and not self.is_observed

    def sizes_apart(self, pod: Pod) -> bool:
        """Katalyst's API also sizes pods whose names die with them, if they can be resized."""
        return has_heir(pod) or bool(
            self.autoscaler.katalyst and self.autoscaler.mode is not UpdateMode.RECREATE
        )


class Fleet:
    def __init__(self, cluster: Cluster, parameters: Parameters, *, per_vpa_config: bool = True):
        self.cluster = cluster
        self.histories = Histories(parameters)
        self.tracked: dict[Ref, Tracked] = {}
        self.readings = Table(active=(), request=(2,), usage=(2,), read_at=(), resizable=(2,))
        self.histories.slots.tables.append(self.readings)
        # Containers read, by role and whether their resources came from the pod's status.
        self.resource_reads: Counter[tuple[Role, bool]] = Counter()
        self._per_vpa_config = per_vpa_config
        self._members: dict[str, dict[str, tuple[Member, ...]]] = {}

    def track(self, autoscaler: Autoscaler) -> Tracked:
        key = autoscaler.key
        self.tracked[key] = Tracked(key, autoscaler, self.cluster.settings_of(autoscaler))
        return self.tracked[key]

    def part(self, tracked: Tracked, name: str) -> Tracked:
        if name == SHARED:
            return tracked
        if name not in tracked.parts:
            view = _seen_by(name, tracked.autoscaler)
            tracked.parts[name] = Tracked(tracked.key, view, tracked.settings, part=name)
        return tracked.parts[name]

    def forget(self, tracked: Tracked) -> None:
        for part in list(tracked.parts):
            self.drop_part(tracked, part)
        self._release(tracked)
        del self.tracked[tracked.key]

    def drop_part(self, tracked: Tracked, name: str) -> None:
        self._release(tracked.parts.pop(name))

    def _release(self, tracked: Tracked) -> None:
        for member in list(tracked.members.values()):
            self._dismiss(tracked, member)
        for key in list(tracked.histories):
            self.drop_history(tracked, key)
        tracked.containers, tracked.restored, tracked.loaded = {}, False, False

    def drop_history(self, tracked: Tracked, key: HistoryKey) -> None:
        self.histories.rows.release(tracked.histories.pop(key).row)

    def expired(self, tracked: Tracked, now: float) -> list[HistoryKey]:
        """Return the histories of containers that have been gone for a whole memory window."""
        if len(tracked.histories) == len(tracked.containers) or not tracked.members:
            return []
        totals, windows = self.histories.totals, self.histories.tuning["memory_window"]
        present = set(tracked.containers).union(*(m.slots for m in tracked.members.values()))
        return [
            key
            for key, history in tracked.histories.items()
            if key.container not in present
            and now - max(totals["last"][history.row], totals["oom_time"][history.row])
            > windows[history.row]
        ]

    def expired_parts(self, tracked: Tracked, now: float) -> list[Tracked]:
        """Return the parts that have no pod, and are not expected to get one again."""
        totals, windows = self.histories.totals, self.histories.tuning["memory_window"]

        def is_awaited(part: Tracked) -> bool:
            # As with the shared history, time does not count while the whole workload is away.
            return not tracked.members or any(
                now - max(totals["last"][history.row], totals["oom_time"][history.row])
                <= (_NODE_PATIENCE if is_node(part.part) else windows[history.row])
                for history in part.histories.values()
            )

        podless = (part for part in tracked.parts.values() if tracked.loaded and not part.members)
        return [part for part in podless if not (may_return(part.part) and is_awaited(part))]

    def members_named(self, namespace: str, pod: str) -> tuple[Member, ...]:
        members = self._members.get(namespace)
        return members.get(pod, ()) if members else ()

    def history(self, tracked: Tracked, key: HistoryKey) -> History:
        if key not in tracked.histories:
            row = self.histories.new_row(self.tuning_of(tracked, key.container))
            tracked.histories[key] = History(row)
        return tracked.histories[key]

    def tuning_of(self, tracked: Tracked, container: str) -> Tuning:
        policy = tracked.autoscaler.policy_for(container)
        return tune(
            self.histories.parameters,
            tracked.settings.of(container),
            policy if self._per_vpa_config else _without_gated_fields(policy),
            containers=len(tracked.containers) or 1,
            whole_cores=wants_whole_cores(tracked.autoscaler, container),
            mean_cpu=bool(tracked.autoscaler.katalyst and tracked.autoscaler.katalyst.mean_cpu),
        )

    def sync(self, tracked: Tracked) -> None:
        """Catch up with the autoscaler's spec, settings and pods as the caches have them."""
        before, ownership = tracked.autoscaler, self.cluster.ownership
        autoscaler = self.cluster.autoscaler(tracked.key) or before
        settings = self.cluster.settings_of(autoscaler)
        workload = ownership.workload(autoscaler.target) if autoscaler.target else None
        pods = ownership.pods_under(autoscaler.target) if autoscaler.target else []
        self._follow(tracked, autoscaler, settings, workload, pods)
        if tracked.parts or settings.general.granularity is Granularity.POD:
            self._sync_parts(tracked, pods, rewritten=autoscaler is not before)

    def _sync_parts(self, tracked: Tracked, pods: list[Pod], *, rewritten: bool) -> None:
        by_part: dict[Tracked, list[Pod]] = {}
        for pod in pods if tracked.is_per_pod else ():
            if tracked.sizes_apart(pod) and (has_heir(pod) or not pod.finished):
                by_part.setdefault(self.part(tracked, part_of(pod)), []).append(pod)
        for name, part in tracked.parts.items():
            view = _seen_by(name, tracked.autoscaler) if rewritten else part.autoscaler
            self._follow(part, view, tracked.settings, tracked.workload, by_part.get(part, []))
            tracked.unlearnt += part.unlearnt
            part.unlearnt = ()

    def _follow(
        self,
        tracked: Tracked,
        autoscaler: Autoscaler,
        settings: ResolvedSettings,
        workload: Workload | None,
        pods: list[Pod],
    ) -> None:
        before, tracked.autoscaler = tracked.autoscaler, autoscaler
        respecified = (
            settings is not tracked.settings
            or autoscaler.generation != before.generation
            or autoscaler.annotations != before.annotations
            or not tracked.containers
        )
        changed = respecified or workload is not tracked.workload
        tracked.settings, tracked.workload = settings, workload

        for pod in pods:
            member = tracked.members.get(pod.name)
            if member is None or member.pod is not pod:
                self._admit(tracked, pod)
                changed = True
        if len(tracked.members) > len(pods):
            for name in tracked.members.keys() - {pod.name for pod in pods}:
                self._dismiss(tracked, tracked.members[name])
            changed = True
        if changed:
            tracked.due_as = None
            tracked.pods = sum(pod.active for pod in pods)
            self._choose_containers(tracked, pods, retune=respecified)
        tracked.loaded = True

    def learn_kills(self, tracked: Tracked, now: float) -> Iterator[tuple[Kill, History]]:
        """Count the waiting kills, and yield those that had not been counted before."""
        kills, tracked.unlearnt = tracked.unlearnt, ()
        for kill in kills:
            if kill.pod.container(kill.container) is None:
                continue
            if tracked.parts and (part := tracked.parts.get(part_of(kill.pod))):
                part.unlearnt = (kill,)
                tracked.must_publish |= bool(list(self.learn_kills(part, now)))
            history = self.history(tracked, HistoryKey(kill.container))
            too_old = now - kill.time > self.histories.tuning["memory_window"][history.row]
            if too_old or history.state.kills.has(kill):
                continue
            member = tracked.members.get(kill.pod.name)
            own = (
                member.slots.get(kill.container)
                if member and member.pod.uid == kill.pod.uid
                else None
            )
            slot = self.histories.new_slot(history.row) if own is None else own
            is_request = kill.evidence is Evidence.REQUEST
            repeat = repeat_base(kill, tracked.autoscaler, self.cluster)
            self.histories.add_oom(
                slot, min(kill.time, now), kill.memory, repeat=repeat, is_request=is_request
            )
            if own is None:
                self.histories.slots.release(slot)
            history.state = replace(history.state, kills=history.state.kills.including(kill))
            history.kills += 1
            history.unsaved_kill = tracked.must_publish = True
            yield kill, history

    def restore(self, tracked: Tracked, key: HistoryKey, checkpoint: Checkpoint) -> History:
        history, state = self.history(tracked, key), checkpoint.state
        self.histories.merge(history.row, checkpoint.history)
        self.histories.ratchet.table["state"][history.row] = state.ratchet
        kills = history.state.kills.joined(state.kills)
        if state.saved != checkpoint.updated:
            # Upstream wrote it, and has counted all kills but those of the still open interval.
            closed = checkpoint.updated - self.histories.tuning["memory_interval"][history.row]
            kills = replace(kills, until=max(kills.until, float(closed)))
        history.state = replace(state, kills=kills, ratchet=_NO_STATE.ratchet)
        history.restored_until = checkpoint.history.last_sample
        return history

    def state_of(self, tracked: Tracked, key: HistoryKey) -> State:
        """Return what a checkpoint needs besides the histograms."""
        history, containers = tracked.histories[key], self.histories.containers
        peaks = (
            (int(containers["peak"][slot]), int(containers["interval_end"][slot]), member.pod.uid)
            for member in tracked.members.values()
            if (slot := member.slots.get(key.container)) is not None
        )
        highest = heapq.nlargest(_MOST_OPEN_PEAKS, peaks)
        return replace(
            history.state,
            open_peaks={pod_token(uid): (peak, end) for peak, end, uid in highest if end},
            ratchet=tuple(self.histories.ratchet.table["state"][history.row].round(3).tolist()),
        )

    def _admit(self, tracked: Tracked, pod: Pod) -> None:
        member = tracked.members.get(pod.name)
        if member and member.pod.uid != pod.uid:
            self._dismiss(tracked, member)
            member = None
        if member is None:
            member = tracked.members[pod.name] = Member(tracked.key, pod, {})
            named = self._members.setdefault(pod.namespace, {})
            named[pod.name] = (*named.get(pod.name, ()), member)
            tracked.unlearnt += tuple(kills_in(pod))
        member.pod = pod
        for container in pod.long_running_containers:
            slot = member.slots.get(container.name)
            if slot is None:
                history = self.history(tracked, HistoryKey(container.name))
                slot = member.slots[container.name] = self._resume_slot(history, pod)
            resources = pod.resources_in_force(container)
            self.resource_reads[container.role, resources is not container.resources] += 1
            memory = resources.requests.get(MEMORY, 0)
            self.readings["active"][slot] = pod.active
            self.readings["request"][slot] = resources.requests.get(CPU, 0), memory
            self.histories.containers["allowance"][slot] = resources.limits.get(MEMORY) or memory
            self.histories.containers["cpu_limit"][slot] = resources.limits.get(CPU, 0)
            status = pod.status_of(container.name)
            self.histories.containers["started"][slot] = (status and status.running_since) or 0
            # Only a kubelet that can resize reports a container's resources.
            reported = status is not None and status.resources is not None
            self.readings["resizable"][slot] = [
                reported and resource not in container.restarts_on_resize for resource in RESOURCES
            ]

    def _resume_slot(self, history: History, pod: Pod) -> int:
        """Carry on from the checkpoint, or each restart would add a peak of its own."""
        slot, containers = self.histories.new_slot(history.row), self.histories.containers
        containers["last"][slot] = history.restored_until
        peaks = history.state.open_peaks
        if peaks and (resumed := peaks.pop(pod_token(pod.uid), None)):
            containers["peak"][slot], containers["interval_end"][slot] = resumed
            if not peaks:
                peaks.clear()  # Only this gives back an emptied dict's memory.
        return slot

    def _dismiss(self, tracked: Tracked, member: Member) -> None:
        pod = tracked.members.pop(member.pod.name).pod
        for slot in member.slots.values():
            self.histories.slots.release(slot)
        named = self._members[pod.namespace]
        if others := tuple(other for other in named.pop(pod.name) if other is not member):
            named[pod.name] = others
        elif not named:
            del self._members[pod.namespace]

    def _choose_containers(self, tracked: Tracked, pods: list[Pod], *, retune: bool) -> None:
        """Recommend for the containers that exist today; with no pod to tell, for those known."""
        witnesses = [pod for pod in pods if pod.active] or pods
        template = tracked.workload.containers if tracked.workload else ()
        names = {container.name for container in template if container.role is not Role.INIT}
        names.update(*(tracked.members[pod.name].slots for pod in witnesses))
        if not witnesses:
            names.update(tracked.autoscaler.recommendation)
        enabled = sorted(name for name in names if tracked.autoscaler.policy_for(name).enabled)
        if retune or enabled != list(tracked.containers):
            tracked.containers = {name: self.history(tracked, HistoryKey(name)) for name in enabled}
            for key, history in tracked.histories.items():
                tuning = self.tuning_of(tracked, key.container)
                tracked.must_publish |= history.tuning_hash not in (0, hash(tuning))
                history.tuning_hash = hash(tuning)
                self.histories.tune(history.row, tuning)


def _seen_by(part: str, autoscaler: Autoscaler) -> Autoscaler:
    published = autoscaler.parts.get(part)
    return replace(autoscaler, recommendation=published.own if published else EMPTY, parts=EMPTY)


def _without_gated_fields(policy: ContainerPolicy) -> ContainerPolicy:
    return replace(
        policy,
        oom_bump_ratio=None,
        oom_min_bump=None,
        memory_interval=None,
        memory_interval_count=None,
    )
