"""Finds OOM kills, and remembers which have been counted."""

import hashlib
from collections.abc import Iterator
from datetime import datetime
from enum import Enum, auto

import msgspec

from plumb_common.kubelet.oom_kills import OomKill, oom_kill
from plumb_common.kubelet.pod_cgroup import stale_limit
from plumb_common.objects.meta import Kind, ObjectMeta, Record, Resource, Wire, decoder
from plumb_common.objects.pod import Pod
from plumb_common.quantity import MEMORY, parse_quantity

_MOST_REMEMBERED = 256


class Evidence(Enum):
    """What a kill's amount of memory is."""

    LIMIT = auto()
    REQUEST = auto()  # there was no limit, so the node ran out
    USAGE = auto()  # the kubelet evicted the pod, and said how much it used
    PEAK = auto()  # or the request; it died far under its limit, so the node may have run out


class ContainerKill(Record):
    pod: Pod
    container: str
    time: float
    memory: float
    evidence: Evidence
    request: float = 0
    stale_limit: float = 0  # the pod's limit before a resize that its cgroup may have missed
    ran_for: float = 0
    reported: bool = True  # or else the status shows only a SIGKILL


def pod_token(uid: str) -> str:
    """Name a pod in few characters, for a checkpoint's annotation."""
    return hashlib.blake2s(uid.encode(), digest_size=5).hexdigest()


def kills_in(
    pod: Pod, before: Pod | None = None, *, possible_too: bool = False
) -> Iterator[ContainerKill]:
    """Yield the OOM kills that a pod's status shows and `before` did not, oldest first."""
    for status in pod.statuses:
        for run in (status.last_terminated, status.terminated):
            if run is None:
                continue
            # The size that was killed is the one from before: an answer may have been applied.
            sized = before if before and before.uid == pod.uid else pod
            earlier = sized.status_of(status.name) if sized is before else None
            if earlier and run in (earlier.terminated, earlier.last_terminated):
                continue
            container = sized.container(status.name)
            verdict = oom_kill(pod, container, run) if container else None
            if not (container and (verdict is OomKill.REPORTED or (verdict and possible_too))):
                continue
            resources = sized.resources_in_force(container)
            limit = resources.limits.get(MEMORY)
            yield ContainerKill(
                pod,
                status.name,
                time=run.finished or run.started or pod.created,
                memory=float(limit or resources.requests.get(MEMORY, 0)),
                evidence=Evidence.LIMIT if limit else Evidence.REQUEST,
                request=float(resources.requests.get(MEMORY, 0)),
                stale_limit=stale_limit(pod, run),
                ran_for=run.duration,
                reported=verdict is OomKill.REPORTED,
            )


class CountedKills(Wire):
    """The time of each pod's last counted kill. Any kill up to `until` counts as counted."""

    until: float = 0
    pods: dict[str, float] = msgspec.field(default_factory=dict)

    def has(self, kill: ContainerKill) -> bool:
        return kill.time <= max(self.until, self.pods.get(_entry_of(kill), 0))

    def knows_pod_of(self, kill: ContainerKill) -> bool:
        return _entry_of(kill) in self.pods

    def including(self, kill: ContainerKill) -> "CountedKills":
        return self.joined(CountedKills(pods={_entry_of(kill): kill.time}))

    def joined(self, other: "CountedKills") -> "CountedKills":
        if other == self:  # Most are empty, and go on sharing one object.
            return self
        pods = self.pods | {pod: max(at, self.pods.get(pod, 0)) for pod, at in other.pods.items()}
        forgotten = sorted(pods.values())[:-_MOST_REMEMBERED]
        until = max(self.until, other.until, *forgotten)
        return CountedKills(until, {pod: at for pod, at in pods.items() if at > until})


def _entry_of(kill: ContainerKill) -> str:
    return pod_token(kill.pod.uid + ("/evicted" if kill.evidence is Evidence.USAGE else ""))


class EvictionEvent(Record):
    """An Event by which a kubelet reports that it evicted a pod."""

    namespace: str
    name: str
    pod_name: str
    pod_uid: str
    time: float
    memory_usage: tuple[tuple[str, float], ...]  # by container, if memory ran short

    def kills(self, pod: Pod) -> list[ContainerKill]:
        if self.pod_uid not in ("", pod.uid):
            return []
        return [
            ContainerKill(pod, name, self.time, used, Evidence.USAGE)
            for name, used in self.memory_usage
        ]


class _Involved(Wire):
    name: str = ""
    uid: str = ""


class _WireEvent(Wire):
    metadata: ObjectMeta
    involved_object: _Involved = _Involved()
    first_timestamp: datetime | None = None


def _to_eviction(wire: _WireEvent) -> EvictionEvent:
    meta, pod = wire.metadata, wire.involved_object
    containers, usages, starved = (
        [entry.strip() for entry in (meta.annotations or {}).get(name, "").split(",")]
        for name in ("offending_containers", "offending_containers_usage", "starved_resource")
    )
    # The kubelet names the resource once, however many containers offend.
    resources = starved * len(containers) if len(starved) == 1 else starved
    usage = tuple(
        (container, float(parse_quantity(used)))
        for container, used, resource in zip(containers, usages, resources, strict=True)
        if container and resource == MEMORY
    )
    time = wire.first_timestamp.timestamp() if wire.first_timestamp else meta.created
    return EvictionEvent(meta.namespace, meta.name, pod.name, pod.uid, time, usage)


EVICTIONS = Kind(Resource("v1", "events", "Event"), decoder(_WireEvent, _to_eviction))
EVICTIONS_SELECTOR = {"fieldSelector": "reason=Evicted,involvedObject.kind=Pod"}
