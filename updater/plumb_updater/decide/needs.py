"""Finds out whether a pod has a real, current reason to change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from plumb_common.capacity.occupancy import is_stranded
from plumb_common.capacity.vacancy import nodes_are_full
from plumb_common.gates import Gate
from plumb_common.kubelet import memory_limits
from plumb_common.kubelet.boosts import is_stuck_boosted
from plumb_common.model import UpdateMode
from plumb_common.objects.pod import Pod
from plumb_common.quantity import CPU, MEMORY
from plumb_common.settings import Granularity
from plumb_common.sizing.annotations import boost_annotation, boosted_containers
from plumb_common.sizing.outcome import NEAR_CAP
from plumb_common.sizing.result import Reason as SizingReason
from plumb_updater.decide.eligibility import Gap, has_drifted, need_for, need_of
from plumb_updater.decide.ooms import (
    Kill,
    cap_on_limit,
    current_kills,
    wait_for_recommender,
    wait_for_verdict,
)
from plumb_updater.decide.plan import Hold, Need, Reason, Trigger
from plumb_updater.decide.proposals import Proposal, Proposals
from plumb_updater.decide.rules import UpdateRules
from plumb_updater.decide.siblings import Siblings
from plumb_updater.decide.situation import Situation
from plumb_updater.decide.sizes import asks_less, same_size, size_in_spec

_STALE_CGROUP = (
    "the pod was resized while a container was down, which leaves the pod's own cgroup at the old "
    "memory limit"
)


@dataclass(slots=True)
class Case:
    pod: Pod
    siblings: Siblings
    proposal: Proposal  # what the update mode would try first
    goal: Proposal  # where the pod should end up, if need be by recreation
    need: Need | None = None
    hold: Hold | None = None  # stands whichever way the pod would be updated
    obsolete_annotations: tuple[str, ...] = ()  # after a resize
    recent_oom: bool = False
    needs_recreation: str = ""  # why only a new pod helps, even one of the same size
    unrescued: tuple[str, ...] = ()  # why killed containers can get no more memory
    due_at: float | None = None  # when time alone will change its case


def examine(situation: Situation, pod: Pod, siblings: Siblings) -> Case:
    proposals, now = situation.proposals, situation.now
    only_by_resize = pod.unschedulable and not situation.mode.evicts
    reachable = bool(pod.node) or only_by_resize
    in_place = situation.mode.resizes and situation.outlook.can_resize and reachable
    retry_at = memory_limits.retry_time(pod)
    retrying = retry_at is not None and now >= retry_at
    to_size = memory_limits.without_refusal(pod) if retrying else pod
    proposal = goal = proposals.resize(to_size) if in_place else proposals.replacement(pod)
    if in_place and (proposal.sizing.needs_recreation or proposal.sizing.refusal):
        goal = proposals.replacement(pod)
    case = Case(pod, siblings, proposal, goal)

    age = now - (pod.started or now)
    case.need = need_of(goal.gaps, age, situation.rules) or _over_cap(case)
    if is_stuck_boosted(pod) and not need_of(_unboosted(pod, goal.gaps), age, situation.rules):
        case.need = None
        case.hold = Hold(Reason.IN_PLACE_UNAVAILABLE, "The node cannot end the pod's startup boost")
    elif case.need is None and pod.uid in situation.resizes:
        if stale := need_of(gaps_to_spec(pod, goal.gaps), 0, situation.rules):
            case.need = need_for(goal.gaps, Trigger.STALE_RESIZE, f"once resized, {stale.message}")
    elif case.need is None and pod.started and has_drifted(goal.gaps, situation.rules):
        lifetime = situation.rules.in_recommendation_bounds_eviction_lifetime_threshold
        case.due_at = pod.started + lifetime
    if in_place:
        _weigh_refused_limit(situation, case, retry_at)
    if kills := _unanswered_kills(situation, case):
        _weigh_kills(situation, case, kills)
    if case.need and not _is_held_back_by_plumb(situation, pod):
        case.hold = _hold_by_autoscaler(situation, case.need) or case.hold
    if situation.gates.enabled(Gate.CPU_STARTUP_BOOST) and (boosted := boosted_containers(pod)):
        _weigh_boost(situation, case, boosted)
    return case


def _over_cap(case: Case) -> Need | None:
    """A pod within its bounds may still fit no node, or hold the quota that its siblings need."""
    gaps, siblings = case.goal.gaps, case.siblings
    leeway = 1 if case.pod.unschedulable or len(siblings.live) < siblings.wanted else NEAR_CAP
    for step in case.goal.sizing.adjustments:
        if step.reason is SizingReason.CAPACITY:
            own = [g for g in gaps if (g.resource, g.side) == (step.resource, "requests")]
            if sum(g.request or 0 for g in own) * leeway > sum(math.ceil(g.target) for g in own):
                message = f"the pod requests more {step.resource} than {step.cause} leaves it"
                return need_for(gaps, Trigger.OVER_CAP, message)
    return None


def _weigh_refused_limit(situation: Situation, case: Case, retry_at: float | None) -> None:
    """Take back a memory limit that holds up the rest of a resize, and try it again much later."""
    pod, size = case.pod, case.proposal.size
    if memory_limits.kubelet_refuses_lower_limit(pod) and not same_size(size, size_in_spec(pod)):
        case.need = Need(Trigger.STALE_RESIZE, "the kubelet refuses the lower memory limit")
    elif retry_at is not None and situation.now < retry_at:
        case.due_at = min(retry_at, case.due_at or retry_at)
    elif retry_at is not None and case.need is None:
        worthwhile = 1 - situation.rules.pod_update_threshold
        if any(
            sized.new.limits.get(MEMORY, 0) < worthwhile * sized.old.limits.get(MEMORY, 0)
            for sized in case.proposal.sizing.containers
        ):
            message = "a lower memory limit that was refused is tried again"
            case.need = Need(Trigger.STALE_RESIZE, message, shrinks=True)


def gaps_to_spec(pod: Pod, gaps: Sequence[Gap]) -> list[Gap]:
    spec = {container.name: container.resources for container in pod.containers}
    return [g._replace(request=getattr(spec[g.container], g.side).get(g.resource)) for g in gaps]


def _unboosted(pod: Pod, gaps: Sequence[Gap]) -> list[Gap]:
    """Return the gaps that would be left if the end of the boost had taken effect."""
    pairs = zip(gaps, gaps_to_spec(pod, gaps), strict=True)
    return [asked if gap.resource == CPU else gap for gap, asked in pairs]


def is_sized(pod: Pod, proposals: Proposals, rules: UpdateRules) -> bool:
    """Whether the pod looks as the webhook would have made it."""
    return bool(boosted_containers(pod)) or not has_drifted(proposals.replacement(pod).gaps, rules)


def _unanswered_kills(situation: Situation, case: Case) -> list[Kill]:
    pod = case.pod
    # Only the recommender has the evidence about a bare SIGKILL, and answers it with more memory.
    kills = [
        kill
        for kill in current_kills(pod, situation.now, possible_too=True)
        if kill.reported or kill.by_stale_limit or (case.need and kill.helped_by(case.goal.size))
    ]
    if not kills:
        return kills
    # A resize answers a kill only once it has taken effect.
    answered = 0.0 if pod.uid in situation.resizes else situation.ledger.answered_oom(pod)
    policy_for = situation.autoscaler.policy_for
    return [kill for kill in kills if kill.at > answered and policy_for(kill.container).enabled]


def _weigh_kills(situation: Situation, case: Case, kills: Sequence[Kill]) -> None:
    autoscaler, size = situation.autoscaler, case.goal.size
    quick = situation.rules.evict_after_oom_threshold
    if autoscaler.evict_after_oom and situation.gates.enabled(Gate.PER_VPA_CONFIG):
        quick = autoscaler.evict_after_oom
    case.recent_oom = True
    ends = [kill.current_until for kill in kills if kill.current_until > situation.now]
    case.due_at = min(filter(None, (case.due_at, *ends)), default=None)
    hopeful = []
    for kill in kills:
        if kill.by_stale_limit and not kill.helped_by(size):
            message = f"container {kill.container} was OOM-killed again after a resize"
            case.need = Need(Trigger.OOM, message, grows=True)
            case.needs_recreation = _STALE_CGROUP
            case.hold = wait_for_verdict(kill, situation.now)
            return
        if cap := cap_on_limit(kill, case.pod, autoscaler, case.goal.sizing):
            message = f"container {kill.container} was OOM-killed, and {cap} holds its memory down"
            case.unrescued += (message,)
            continue
        hopeful.append(kill)
        if kill.helped_by(size) and (case.need or kill.ran_for < quick):
            message = f"container {kill.container} was OOM-killed and can get more memory"
            case.need = need_for(case.goal.gaps, Trigger.OOM, message)
    if case.need:
        case.hold = wait_for_recommender(hopeful, case.pod, autoscaler, size, situation.now)


def _is_held_back_by_plumb(situation: Situation, pod: Pod) -> bool:
    """Such a pod has never run, and waits for nothing: not for history, nor in mode Initial."""
    autoscaler = situation.autoscaler
    return is_stranded(pod) and nodes_are_full(autoscaler) and situation.mode is autoscaler.mode


def _hold_by_autoscaler(situation: Situation, need: Need) -> Hold | None:
    autoscaler = situation.autoscaler
    if situation.mode in (UpdateMode.OFF, UpdateMode.INITIAL):
        gated = "" if situation.mode is autoscaler.mode else " while its feature gate is off"
        return Hold(Reason.UPDATE_MODE, f"{autoscaler.mode_in_words} changes no running pod{gated}")
    fetching = autoscaler.condition("FetchingHistory")
    if fetching and fetching.holds and need.shrinks and not need.rescue:
        return Hold(Reason.HISTORY_LOADING, "No pod shrinks until the recommender has its history")
    unsure = autoscaler.condition("LowConfidence")
    if unsure and unsure.holds and need.shrinks and need.trigger is Trigger.DRIFT:
        return Hold(Reason.HISTORY_LOADING, "No pod within its bounds shrinks on a short history")
    per_pod = situation.settings.granularity is Granularity.POD
    if per_pod and not autoscaler.parts and autoscaler.condition("PerPodSizes"):
        return Hold(Reason.HISTORY_LOADING, "The pods' own sizes are yet to be written again")
    return None


def _weigh_boost(situation: Situation, case: Case, boosted: Sequence[str]) -> None:
    pod, need = case.pod, case.need
    stranded = pod.unschedulable and asks_less(
        situation.proposals.boosted_replacement(pod).size, size_in_spec(pod)
    )
    # A boost ends on readiness, which these two would never reach.
    if need and not case.hold and (need.rescue or stranded):
        case.obsolete_annotations = tuple(map(boost_annotation, boosted))
        return
    ends = {}
    if pod.ready_since is not None:
        for name in boosted:
            boost = situation.autoscaler.boost_for(name)
            ends[name] = pod.ready_since + (boost.duration if boost else 0)
    expired = tuple(name for name, end in ends.items() if end <= situation.now)
    case.due_at = min((end for end in ends.values() if end > situation.now), default=None)
    if expired:
        case.proposal = case.goal = situation.proposals.unboost(pod, expired)
        case.need = Need(
            Trigger.BOOST_EXPIRED, f"the startup boost of {', '.join(expired)} is over"
        )
        case.obsolete_annotations = tuple(map(boost_annotation, expired))
        case.hold = None
    else:
        until = case.hold.until if case.hold else None
        case.need = None
        case.hold = Hold(Reason.BOOSTED, "The pod's startup boost has not ended", until=until)
