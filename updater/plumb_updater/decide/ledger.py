"""What the updater has done to one autoscaler's pods and the caches may not show yet."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import Pod
from plumb_updater.decide.backoff import Backoff
from plumb_updater.decide.ooms import current_kills
from plumb_updater.decide.plan import Action, Need, Plan, Verb, Verdict
from plumb_updater.decide.sizes import Size, same_size, size_in_force, size_in_spec

# After this long, a write that got no answer and that no watch has shown did not happen.
_DOUBT = 60.0
_FIRST_RETRY = 1.0
_LONGEST_RETRY = 60.0


@dataclass
class Eviction:
    """Lasts until the pod's replacement has been judged."""

    pod: Pod
    owner: Ref
    action: Action
    doubted_until: float | None  # None once it is known to have happened
    gone_at: float | None = None
    grace_ends: float | None = None
    replacement: str = ""  # its UID


@dataclass
class Resize:
    """A pod's latest resize."""

    at: float
    action: Action
    generation: int  # of the pod before it
    doubted_until: float | None
    observed: bool = False


class Cause(Enum):
    POD_DISRUPTION_BUDGET = auto()
    NODE_CAPACITY = auto()
    REFUSED = auto()
    PASSING = auto()


@dataclass(frozen=True)
class Refusal:
    cause: Cause
    message: str
    size: Size
    count: int
    retry_at: float


@dataclass
class Ledger:
    """Keyed by pod UID, since a StatefulSet reuses names. Budgets also hold with an empty one."""

    backoff: Backoff | None = None
    evictions: dict[str, Eviction] = field(default_factory=dict)
    resizes: dict[str, Resize] = field(default_factory=dict)
    refused_evictions: dict[str, Refusal] = field(default_factory=dict)
    refused_resizes: dict[str, Refusal] = field(default_factory=dict)
    answered_ooms: dict[str, float] = field(default_factory=dict)  # the time of the kill
    known_pods: set[str] = field(default_factory=set)  # which therefore replace no evicted pod
    good_replacements: int = 0  # since the workload was last up to date

    def book(self, plan: Plan, actions: Iterable[tuple[Verdict, Action]], now: float) -> None:
        """Note actions before they are sent, so that they count even if no answer comes."""
        for verdict, action in actions:
            pod = verdict.pod
            if action.verb is not Verb.EVICT:
                self.resizes[pod.uid] = Resize(now, action, pod.generation, now + _DOUBT)
            elif pod.owner:
                owner = pod.owner.ref(pod.namespace)
                self.evictions[pod.uid] = Eviction(pod, owner, action, now + _DOUBT)
                self.known_pods = {verdict.pod.uid for verdict in plan.verdicts}

    def evicted(self, pod: Pod) -> None:
        self.evictions[pod.uid].doubted_until = None
        self.refused_evictions.pop(pod.uid, None)

    def eviction_refused(self, pod: Pod, cause: Cause, message: str, now: float) -> None:
        size = self.evictions.pop(pod.uid).action.sizing.proposed
        _note(self.refused_evictions, pod, cause, message, size, now)

    def resized(self, pod: Pod, need: Need, now: float) -> None:
        self.resizes[pod.uid].doubted_until = None
        self.refused_resizes.pop(pod.uid, None)
        if need.rescue and (kills := current_kills(pod, now, possible_too=True)):
            self.answered_ooms[pod.uid] = max(kill.at for kill in kills)

    def resize_refused(self, pod: Pod, cause: Cause, message: str, now: float) -> None:
        size = self.resizes.pop(pod.uid).action.sizing.proposed
        _note(self.refused_resizes, pod, cause, message, size, now)

    def answered_oom(self, pod: Pod) -> float:
        return self.answered_ooms.get(pod.uid, 0.0)

    def observe(self, pods: Mapping[str, Pod], now: float) -> None:
        """Bring the entries in line with the pods that the cache shows, given by UID."""
        for entries in (self.resizes, self.refused_evictions, self.refused_resizes):
            for uid in entries.keys() - pods.keys():
                del entries[uid]
        self.answered_ooms = {uid: at for uid, at in self.answered_ooms.items() if uid in pods}
        if not self.evictions:
            self.known_pods = set()
        self._observe_evictions(pods, now)
        self._observe_resizes(pods, now)

    def _observe_evictions(self, pods: Mapping[str, Pod], now: float) -> None:
        for uid, eviction in list(self.evictions.items()):
            pod = pods.get(uid)
            if pod is None or not pod.active:
                eviction.doubted_until = None
            elif eviction.doubted_until is not None and now >= eviction.doubted_until:
                del self.evictions[uid]
            eviction.grace_ends = pod.grace_ends if pod else None
            if (pod is None or pod.finished) and eviction.gone_at is None:
                eviction.gone_at = now

    def _observe_resizes(self, pods: Mapping[str, Pod], now: float) -> None:
        for uid, resize in list(self.resizes.items()):
            pod = pods[uid]
            in_spec = size_in_spec(pod)
            if not resize.observed:
                # Someone else may have changed the spec again before the cache showed ours.
                overtaken = resize.doubted_until is None and pod.generation > resize.generation
                resize.observed = (
                    overtaken or same_size(in_spec, resize.action.sizing.proposed)
                ) and (pod.annotations.keys().isdisjoint(resize.action.obsolete_annotations))
            if resize.observed:
                over = same_size(in_spec, size_in_force(pod)) and not pod.resize_in_progress
            else:
                over = resize.doubted_until is not None and now >= resize.doubted_until
            if over:
                del self.resizes[uid]


def _note(
    refusals: dict[str, Refusal], pod: Pod, cause: Cause, message: str, size: Size, now: float
) -> None:
    earlier = refusals.get(pod.uid)
    count = earlier.count + 1 if earlier else 1
    delay = min(_FIRST_RETRY * 3 ** min(count - 1, 10), _LONGEST_RETRY)
    refusals[pod.uid] = Refusal(cause, message, size, count, now + delay)
