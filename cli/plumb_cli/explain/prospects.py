"""Asks the updater's planner what it would do to each pod now."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from plumb_cli.explain.budgets import Budget
from plumb_common.model import Autoscaler
from plumb_common.objects.pod import Pod, Resources
from plumb_common.ownership import ENABLE_ANNOTATION
from plumb_common.sizing.context import SizingContext
from plumb_common.times import format_duration
from plumb_updater.decide import Action, Ledger, Outlook, Planner, Reason, Verdict
from plumb_updater.decide.backoff import stored_backoff
from plumb_updater.decide.conditions import UPDATE_BLOCKED
from plumb_updater.decide.eligibility import has_drifted
from plumb_updater.decide.ledger import Cause, Refusal
from plumb_updater.decide.ooms import cap_on_limit, current_kills
from plumb_updater.decide.proposals import Proposal, Proposals
from plumb_updater.decide.sizes import restarts_a_container, size_in_force
from plumb_updater.flags import UpdaterFlags

HELD, NOTHING = "held", "nothing"


@dataclass(frozen=True)
class Prospect:
    pod: str
    current: Mapping[str, Resources]  # by container
    next: str  # a Verb, HELD or NOTHING
    why: str  # it is due, or is not
    reason: str = ""  # of the hold
    held_by: str = ""
    proposed: Mapping[str, Resources] | None = None
    adjustments: tuple[str, ...] = ()  # from the recommendation to `proposed`


@dataclass(frozen=True)
class Updater:
    sizing: SizingContext
    flags: UpdaterFlags
    outlook: Outlook
    budgets: Sequence[Budget] | None  # None if they could not be read
    absence: str  # why no updater is at work here

    def prospects(self, autoscaler: Autoscaler, now: float) -> list[Prospect]:
        """Return one for each live pod under the target, the most pressing first."""
        cluster = self.sizing.cluster
        under = cluster.ownership.pods_under(autoscaler.target) if autoscaler.target else []
        pods = sorted((pod for pod in under if pod.active), key=lambda pod: pod.name)
        planner = Planner(cluster, self.sizing, self.flags, self.flags.feature_gates)
        proposals = Proposals(self.sizing, autoscaler)
        ledger = self._ledger(autoscaler, proposals, pods)
        plan = planner.plan(autoscaler, now, ledger, self.outlook)
        planned = {verdict.pod.uid for verdict in plan.verdicts}
        return [
            *(self._of_verdict(autoscaler, proposals, verdict, now) for verdict in plan.verdicts),
            *(self._of_bystander(autoscaler, pod) for pod in pods if pod.uid not in planned),
        ]

    def _ledger(self, autoscaler: Autoscaler, proposals: Proposals, pods: Sequence[Pod]) -> Ledger:
        """Stand in for the refusals that the running updater has met, or is about to."""
        ledger, blocked = Ledger(stored_backoff(autoscaler)), autoscaler.condition(UPDATE_BLOCKED)
        reported = blocked.reason if blocked and blocked.holds else ""

        def refusal(cause: Cause, message: str = "as the updater reports") -> Refusal:
            return Refusal(cause, message, {}, count=2, retry_at=math.inf)

        for pod in pods:
            # Whether a budget spares an unready pod is for the API server to say.
            foreseeable = pod.ready and self.budgets is not None
            names = [budget.name for budget in self.budgets or () if budget.refuses(pod)]
            if foreseeable and names:
                message = f"{', '.join(names)} allows no disruption now"
                ledger.refused_evictions[pod.uid] = refusal(Cause.POD_DISRUPTION_BUDGET, message)
            elif reported == Reason.POD_DISRUPTION_BUDGET and not foreseeable:
                ledger.refused_evictions[pod.uid] = refusal(Cause.POD_DISRUPTION_BUDGET)
            elif reported == Reason.EVICTION_REFUSED:
                ledger.refused_evictions[pod.uid] = refusal(Cause.REFUSED)
            if reported == Reason.RESIZE_REFUSED:
                ledger.refused_resizes[pod.uid] = refusal(Cause.REFUSED)
            elif (
                (refused := ledger.refused_evictions.get(pod.uid))
                and refused.cause is Cause.POD_DISRUPTION_BUDGET
                and restarts_a_container(pod, proposals.resize(pod).size)
            ):
                ledger.refused_resizes[pod.uid] = refused
        return ledger

    def _of_verdict(
        self, autoscaler: Autoscaler, proposals: Proposals, verdict: Verdict, now: float
    ) -> Prospect:
        pod, step, hold = verdict.pod, verdict.step, verdict.hold
        in_place = autoscaler.mode.resizes and self.outlook.can_resize and pod.node
        proposal = proposals.resize(pod) if in_place else proposals.replacement(pod)
        sizing = step.sizing if isinstance(step, Action) else proposal.sizing
        why = verdict.need.message if verdict.need else ""
        if not (verdict.need or hold):
            why = _beyond_rescue(autoscaler, pod, proposal, now) or self._at_rest(proposal)
        outcome, reason, held_by = NOTHING, "", ""
        if step and self.absence:
            outcome, reason, held_by = HELD, "NoUpdater", self.absence
        elif isinstance(step, Action):
            outcome = step.verb
            why += f". Not in place: {step.why_not_in_place}" if step.why_not_in_place else ""
        elif hold:
            outcome, reason, held_by = HELD, hold.reason, str(hold)
        proposed = sizing.proposed if verdict.need else None
        adjustments = tuple(map(str, sizing.adjustments))
        current = size_in_force(pod)
        return Prospect(
            pod.name, current, str(outcome), why, str(reason), held_by, proposed, adjustments
        )

    def _at_rest(self, proposal: Proposal) -> str:
        if proposal.sizing.refusal:
            return f"it is left as it is, since {proposal.sizing.refusal}"
        if not proposal.gaps:
            return "no recommendation applies to it"
        if has_drifted(proposal.gaps, self.flags):
            age = format_duration(self.flags.in_recommendation_bounds_eviction_lifetime_threshold)
            return f"it is within the bounds, so it is due only once it has run for {age}"
        threshold = self.flags.pod_update_threshold
        target = "the adjusted target" if proposal.sizing.adjustments else "the target"
        return f"it is within the bounds, and within {threshold:.0%} of {target}"

    def _of_bystander(self, autoscaler: Autoscaler, pod: Pod) -> Prospect:
        other = self.sizing.cluster.ownership.autoscaler_of(pod)
        if other and other.key != autoscaler.key:
            why = f"{other.key.kind} {other.name} sizes it instead"
        elif other:
            why = "podMatchingStrategy or the workload's selector annotation leaves it out"
        elif autoscaler.acts:
            why = f'its workload lacks the annotation {ENABLE_ANNOTATION}: "true"'
        else:
            why = f"{autoscaler.mode_in_words} only recommends"
        return Prospect(pod.name, size_in_force(pod), NOTHING, why)


def _beyond_rescue(autoscaler: Autoscaler, pod: Pod, proposal: Proposal, now: float) -> str:
    return "; ".join(
        f"container {kill.container} was OOM-killed, but {cap} holds its memory down"
        for kill in current_kills(pod, now)
        if (cap := cap_on_limit(kill, pod, autoscaler, proposal.sizing))
    )
