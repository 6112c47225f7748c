"""Chooses how a pod that is due gets updated, or names the first thing in the way."""

from dataclasses import replace
from functools import cached_property

from plumb_common.capacity.fit import Fit
from plumb_common.capacity.pod_totals import pod_totals
from plumb_common.capacity.room import Reservations, Room
from plumb_common.capacity.vacancy import nodes_are_full
from plumb_common.model import UpdateMode
from plumb_common.objects.pod import Phase, Pod
from plumb_common.objects.workload import WORKLOAD_KINDS
from plumb_common.quantity import MEMORY
from plumb_updater.decide import guards, obstacles
from plumb_updater.decide.backoff import Failure
from plumb_updater.decide.needs import Case
from plumb_updater.decide.notes import notes_for_resize
from plumb_updater.decide.plan import Action, Hold, Need, Reason, Trigger, Verb
from plumb_updater.decide.proposals import Proposal
from plumb_updater.decide.revisions import Revisions
from plumb_updater.decide.siblings import Siblings
from plumb_updater.decide.situation import Situation
from plumb_updater.decide.sizes import restarts_a_container

_NOT_STARTED = Hold(Reason.NOT_STARTED, "The pod has not started")
_OUT_OF_ORDER = Hold(
    Reason.WORKLOAD_BUDGET, "The StatefulSet would not replace it until earlier pods are Ready"
)
_ONE_RESTART = Hold(Reason.WORKLOAD_BUDGET, "A resize that restarts a container goes alone")
_SPARING = (Reason.DO_NOT_EVICT, Reason.JOB_WOULD_FAIL, Reason.ROLLOUT_UNFINISHED)


class Steps:
    """Give it the cases in order of priority: each action uses up budget for those that follow."""

    def __init__(self, situation: Situation, fit: Fit) -> None:
        self._situation = situation
        self._fit = fit
        self._outlook = situation.outlook
        self._unjudged = len(situation.ledger.evictions)
        self._evicting = False
        self._restarting = {uid for group in situation.groups.values() for uid in group.restarting}

    @cached_property
    def _reserved(self) -> Reservations:
        reserved = Reservations()
        for room in self._outlook.promised_room():
            reserved.add(room)
        return reserved

    @cached_property
    def _revisions(self) -> Revisions:
        return Revisions(self._situation)

    def choose(self, case: Case, need: Need) -> Action | Hold:
        step = case.hold or self._hold_on_any_change(case.siblings) or self._step(case, need)
        if isinstance(step, Action):
            self._spend(case, step)
        return step

    def _hold_on_any_change(self, siblings: Siblings) -> Hold | None:
        if not self._outlook.webhook_alive:
            message = "The webhook's status Lease is stale; check vpa-admission-controller"
            return Hold(Reason.WEBHOOK_DOWN, message)
        missing = siblings.workload is None and siblings.owner.kind in WORKLOAD_KINDS
        if missing or siblings.wanted <= 0 or (siblings.workload and siblings.workload.deleting):
            return Hold(Reason.NO_CONTROLLER, f"{siblings.owner} is gone or wants no more pods")
        return None

    def _step(self, case: Case, need: Need) -> Action | Hold:
        pod, mode = case.pod, self._situation.mode
        unboost = need.trigger is Trigger.BOOST_EXPIRED
        if not pod.node:
            # Nothing else frees a pod that was admitted too large for any node.
            if not (pod.unschedulable and need.shrinks):
                return _NOT_STARTED
            if mode is not UpdateMode.IN_PLACE:
                return self._free_stranded(case, need)
        if not (mode.resizes or unboost):
            return obstacles.finishing_resize(self._situation, case) or self._evict(case, need)
        # A native sidecar that dies at its start keeps the pod Pending until it gets more memory.
        starting = pod.node and pod.phase is Phase.PENDING
        if starting and self._outlook.can_resize and not need.rescue:
            return _NOT_STARTED
        obstacle = obstacles.to_resizing(self._situation, case, need)
        if obstacle is None:
            return obstacles.until_later(self._situation, case, need) or self._resize(case, need)
        may_evict = mode is UpdateMode.IN_PLACE_OR_RECREATE and not unboost
        if not may_evict or need.trigger is Trigger.STALE_RESIZE:
            return obstacle
        step = self._evict(case, need)
        if isinstance(step, Action):
            return replace(step, why_not_in_place=str(obstacle))
        detail = "; ".join(filter(None, (step.detail, f"not resized: {obstacle}")))
        until = min(filter(None, (step.until, obstacle.until)), default=None)
        return replace(step, detail=detail, until=until)

    def _free_stranded(self, case: Case, need: Need) -> Action | Hold:
        """A pod that may not be evicted is resized instead, whatever the mode."""
        situation, step = self._situation, self._evict(case, need)
        if isinstance(step, Action) or step.reason not in _SPARING:
            return step
        case = replace(case, proposal=situation.proposals.resize(case.pod))
        if obstacles.to_resizing(situation, case, need):
            return step
        return obstacles.until_later(situation, case, need) or self._resize(case, need)

    def _resize(self, case: Case, need: Need) -> Action | Hold:
        pod, siblings, size = case.pod, case.siblings, case.proposal.size
        skip_budget = self._situation.rules.in_place_skip_disruption_budget
        unboost = need.trigger is Trigger.BOOST_EXPIRED
        if not (case.proposal.sizing.changed or case.obsolete_annotations):
            return Hold(Reason.NO_DIFFERENCE, "A resize can take the pod no nearer to its target")
        restarts = bool(pod.node) and restarts_a_container(pod, size)
        hold = None
        if restarts:
            exempt = skip_budget or unboost or _is_crashing(pod, need)
            hold = (
                self._hold_by_wish(case, need)
                or (None if exempt else self._too_few_replicas(case, need))
                or self._hold_by_budgets(case, need)
                or (_ONE_RESTART if self._evicting and pod.ready else None)
            )
        elif not (skip_budget or need.rescue or siblings.may_resize(pod)):
            hold = _workload_budget(siblings)
        hold = hold or self._taking_promised_room(case, need)
        if hold is None and self._outlook.resizes_left < 1:
            hold = Hold(Reason.RESIZE_RATE, "--eviction-rate-limit allows no more resizes for now")
        if hold:
            return hold
        node = self._situation.proposals.node_of(pod)
        notes = notes_for_resize(pod, size, node, self._situation.now)
        obsolete = (key for key, value in notes.items() if value is None)
        return Action(
            Verb.UNBOOST if unboost else Verb.RESIZE,
            case.proposal.sizing,
            restarts,
            obsolete_annotations=(*case.obsolete_annotations, *obsolete),
            notes={key: value for key, value in notes.items() if value is not None},
        )

    def _taking_promised_room(self, case: Case, need: Need) -> Hold | None:
        pod, reserved = case.pod, self._reserved
        if need.rescue or not need.grows or pod.node not in reserved.on_nodes:
            return None
        wanted = pod_totals(pod, case.proposal.size)
        if self._fit.room_for(pod, wanted, reserved, self._situation.now, in_place=True):
            return None
        return Hold(Reason.AWAITING_REPLACEMENT, "An evicted pod's replacement needs the room")

    def _evict(self, case: Case, need: Need) -> Action | Hold:
        situation, pod, siblings = self._situation, case.pod, case.siblings
        proposal = situation.proposals.replacement(pod)
        if not (proposal.gaps or proposal.sizing.refusal):
            return Hold(Reason.NO_DIFFERENCE, "No recommendation would apply to a replacement")
        if not (case.needs_recreation or situation.proposals.would_change(pod)):
            return Hold(Reason.NO_DIFFERENCE, "A replacement would have the same size")
        if refusal := proposal.sizing.refusal:
            return Hold(Reason.WOULD_BE_REFUSED, f"A replacement would be refused: {refusal}")
        # minReplicas protects a pod that serves, and this one will not again.
        lost = not pod.node or (case.needs_recreation and not pod.ready)
        hold = (
            self._hold_by_wish(case, need)
            or (None if lost else self._too_few_replicas(case, need))
            or guards.job_at_risk(siblings)
            or guards.outdated(pod, siblings)
            or self._backing_off(pod)
            or obstacles.to_evicting(situation, pod, need)
            or self._hold_by_budgets(case, need)
            or self._awaiting_replacement(need, proposal)
            or (None if siblings.would_recreate(pod) else _OUT_OF_ORDER)
            or guards.too_new(situation.autoscaler, situation.now)
        )
        if hold:
            return hold
        if self._outlook.evictions_left < 1:
            message = "--eviction-rate-limit allows no more evictions for now"
            return Hold(Reason.EVICTION_RATE, message)
        crowded = siblings.unschedulable or nodes_are_full(situation.autoscaler)
        if pod.ready and need.grows and crowded and siblings.owner.kind != "DaemonSet":
            return Hold(Reason.NO_ROOM, "Another pod of the workload is still waiting for a node")
        room = Room()
        if pod.node and situation.settings.fit_to_cluster:
            boosts = any(situation.autoscaler.boost_for(name) for name in proposal.size)
            at_start = situation.proposals.boosted_replacement(pod) if boosts else proposal
            room = self._fit.room_for(
                pod, pod_totals(pod, at_start.size), self._reserved, situation.now
            )
        if not room:
            message = "The replacement would have no room; add capacity or lower maxAllowed"
            return Hold(Reason.NO_ROOM, message, room.reason)
        if room.new_node and (hold := self._backing_off(pod, needs_new_node=True)):
            return hold
        return Action(
            Verb.EVICT, proposal.sizing, disruptive=True, group_size=siblings.wanted, room=room
        )

    def _hold_by_wish(self, case: Case, need: Need) -> Hold | None:
        situation, pod = self._situation, case.pod
        unboost = need.trigger is Trigger.BOOST_EXPIRED
        if not pod.node:  # It serves nobody, and may never start as it is.
            return guards.protected(pod)
        gaps = case.goal.gaps
        if case.needs_recreation:  # The pod has less memory than its status says.
            gaps = tuple(g._replace(request=0) if g.resource == MEMORY else g for g in gaps)
        return (
            guards.protected(pod)
            or guards.spared_job(pod, case.siblings, situation.settings)
            or (None if unboost else guards.unmet_requirements(situation.autoscaler, gaps))
            or guards.outside_window(situation.settings, situation.now)
        )

    def _too_few_replicas(self, case: Case, need: Need) -> Hold | None:
        siblings = case.siblings.rollout or case.siblings
        least = self._situation.autoscaler.min_replicas or self._situation.rules.min_replicas
        if siblings.wanted < least:
            katalyst = self._situation.autoscaler.katalyst
            knob = "the updater's --min-replicas" if katalyst else "updatePolicy.minReplicas"
            return Hold(
                Reason.TOO_FEW_REPLICAS,
                f"The workload has fewer than {least} replicas. Lower {knob}, "
                "or resize in place without a restart",
            )
        short = len(siblings.live) < least and not _is_crashing(case.pod, need)
        return _workload_budget(siblings) if short else None

    def _backing_off(self, pod: Pod, *, needs_new_node: bool = False) -> Hold | None:
        backoff = self._situation.ledger.backoff
        if backoff is None or self._situation.now >= backoff.until:
            return None
        if backoff.failure is Failure.PENDING and not needs_new_node:
            # Once every pod has a node, only the promise of another is still in doubt.
            groups = self._situation.groups.values()
            if not pod.node or all(group.whole for group in groups):
                return None
        return Hold(Reason.BACKOFF, backoff.message, until=backoff.until)

    def _hold_by_budgets(self, case: Case, need: Need) -> Hold | None:
        pod = case.pod
        if hold := self._revisions.hold(pod, case.siblings, need, case.goal.gaps):
            return hold
        if not (_is_crashing(pod, need) or case.siblings.may_disrupt(pod)):
            return _workload_budget(case.siblings)
        # A PodDisruptionBudget learns of a restart only once the pod is unready.
        if pod.ready and self._restarting and pod.uid not in self._restarting:
            return _ONE_RESTART
        if self._outlook.disruptions_left < 1 and not need.rescue:
            message = "This minute's cluster-wide budget (--cluster-disruption-fraction) is spent"
            return Hold(Reason.CLUSTER_BUDGET, message)
        return None

    def _awaiting_replacement(self, need: Need, proposal: Proposal) -> Hold | None:
        # One eviction at first, and one more at a time for each replacement that turned out well.
        # A cap moves as siblings go, so then the size that room was found for would not hold.
        more = 0 if proposal.capped else self._situation.ledger.good_replacements
        if self._unjudged <= more + need.rescue:
            return None
        return Hold(Reason.AWAITING_REPLACEMENT, "An evicted pod's replacement is checked first")

    def _spend(self, case: Case, action: Action) -> None:
        evict = action.verb is Verb.EVICT
        if action.disruptive and case.pod.ready and not evict:
            self._restarting.add(case.pod.uid)
        self._evicting |= evict
        case.siblings.disturb(case.pod, evict=evict)
        self._unjudged += evict
        if evict:
            self._reserved.add(action.room)
        self._outlook = replace(
            self._outlook,
            disruptions_left=self._outlook.disruptions_left - action.disruptive,
            evictions_left=self._outlook.evictions_left - evict,
            resizes_left=self._outlook.resizes_left - (not evict),
        )


def _is_crashing(pod: Pod, need: Need) -> bool:
    """Such a pod has no availability left to lose."""
    return need.rescue and not pod.ready


def _workload_budget(siblings: Siblings) -> Hold:
    message = "As many of the workload's pods are unready or being updated as it tolerates"
    return Hold(Reason.WORKLOAD_BUDGET, message, siblings.tally)
