"""What the updater decides: for each pod an action, a hold, or nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from plumb_common.capacity.room import Room
from plumb_common.conditions import Condition
from plumb_common.objects.pod import Pod
from plumb_common.sizing.result import Sizing


class Trigger(StrEnum):
    OOM = "OOM"
    OUTSIDE_BOUNDS = "OutsideBounds"
    OVER_CAP = "OverCap"
    DRIFT = "Drift"
    STALE_RESIZE = "StaleResize"
    BOOST_EXPIRED = "BoostExpired"


@dataclass(frozen=True)
class Need:
    """Why a pod should change."""

    trigger: Trigger
    message: str
    grows: bool = False
    shrinks: bool = False
    difference: float = 0.0

    @property
    def rescue(self) -> bool:
        return self.trigger is Trigger.OOM

    @property
    def priority(self) -> tuple[bool, bool, float]:
        """Sorts the most pressing need first."""
        return not self.rescue, not self.grows, -self.difference


class Verb(StrEnum):
    EVICT = "evict"
    RESIZE = "resize"
    UNBOOST = "unboost"


@dataclass(frozen=True)
class Action:
    verb: Verb
    sizing: Sizing  # of the resized pod, or of the replacement
    disruptive: bool  # an eviction, or a resize that restarts a container
    why_not_in_place: str = ""
    obsolete_annotations: tuple[str, ...] = ()
    group_size: int = 0  # how many pods the evicted pod's owner should have
    room: Room = Room()  # set aside for the replacement
    notes: Mapping[str, str] = field(default_factory=dict)  # annotations that precede a resize


class Reason(StrEnum):
    """What can hold a pod back."""

    # These pass by themselves.
    BOOSTED = "Boosted"
    NOT_STARTED = "NotStarted"
    NEW_AUTOSCALER = "NewAutoscaler"
    RESIZING = "Resizing"
    AWAITING_REPLACEMENT = "AwaitingReplacement"
    WORKLOAD_BUDGET = "WorkloadBudget"
    CLUSTER_BUDGET = "ClusterBudget"
    EVICTION_RATE = "EvictionRateLimit"
    RESIZE_RATE = "ResizeRateLimit"
    NO_CONTROLLER = "NoController"
    NO_DIFFERENCE = "NoDifference"
    RETRYING = "Retrying"
    OOM_NOT_LEARNT = "OOMNotLearnt"
    HISTORY_LOADING = "HistoryLoading"
    # These have a condition of their own, or hold for the whole cluster.
    UPDATE_MODE = "UpdateMode"
    BACKOFF = "Backoff"
    WEBHOOK_DOWN = "WebhookDown"
    IN_PLACE_UNAVAILABLE = "InPlaceUnavailable"
    # These may need someone to act; see LASTING.
    GROUP_HELD = "GroupHeld"
    POD_DISRUPTION_BUDGET = "PodDisruptionBudget"
    EVICTION_REFUSED = "EvictionRefused"
    WOULD_BE_REFUSED = "WouldBeRefused"
    NO_ROOM = "NoRoom"
    RESIZE_INFEASIBLE = "ResizeInfeasible"
    RESIZE_REFUSED = "ResizeRefused"
    RESIZE_FAILING = "ResizeFailing"
    NEEDS_RECREATION = "NeedsRecreation"
    TOO_FEW_REPLICAS = "TooFewReplicas"
    JOB_WOULD_FAIL = "JobWouldFail"
    RUNNING_JOB = "RunningJob"
    DO_NOT_EVICT = "DoNotEvict"
    EVICTION_REQUIREMENTS = "EvictionRequirements"
    OUTSIDE_WINDOW = "OutsideWindow"
    ROLLOUT_UNHEALTHY = "RolloutUnhealthy"
    ROLLOUT_UNFINISHED = "RolloutUnfinished"


# The reasons that the UpdateBlocked condition reports, the most telling first.
LASTING = tuple(Reason)[tuple(Reason).index(Reason.GROUP_HELD) :]


@dataclass(frozen=True)
class Hold:
    reason: Reason
    message: str  # stays the same while the cause does, since it may be written to the status
    detail: str = ""  # figures that move, and the words of the kubelet or the API server
    until: float | None = None  # when to look again, if no event will say

    def __str__(self) -> str:
        return f"{self.message} ({self.detail})" if self.detail else self.message


@dataclass(frozen=True)
class Verdict:
    pod: Pod
    need: Need | None = None
    step: Action | Hold | None = None

    @property
    def hold(self) -> Hold | None:
        return self.step if isinstance(self.step, Hold) else None

    def __str__(self) -> str:
        why = self.need.message if self.need else ""
        if isinstance(self.step, Action):
            reasons = "; ".join(filter(None, (why, self.step.why_not_in_place)))
            return f"{self.step.verb}: {reasons}"
        if self.step:
            return f"held: {self.step}" + (f". Due because {why}" if why else "")
        return "no update is due"


@dataclass(frozen=True)
class Plan:
    verdicts: tuple[Verdict, ...] = ()  # one for each live pod, the most pressing first
    conditions: tuple[Condition, ...] = ()
    # When the mere passing of time may change the plan.
    review_at: float | None = None
    recent_oom: bool = False

    @property
    def actions(self) -> list[tuple[Verdict, Action]]:
        return [(v, v.step) for v in self.verdicts if isinstance(v.step, Action)]
