"""Makes the plan for one autoscaler from the caches, the ledger and the time."""

import math
from collections.abc import Iterator, Mapping, Sequence

from plumb_common.cluster import Cluster
from plumb_common.gates import FeatureGates, Gate
from plumb_common.model import Autoscaler, UpdateMode
from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import Pod
from plumb_common.ownership import Ownership
from plumb_common.sizing.context import SizingContext
from plumb_updater.decide.backoff import stored_backoff
from plumb_updater.decide.conditions import conditions_for, lost_target, unrescued
from plumb_updater.decide.group import hold_group
from plumb_updater.decide.katalyst import katalyst_conditions
from plumb_updater.decide.ledger import Eviction, Ledger
from plumb_updater.decide.needs import Case, examine, is_sized
from plumb_updater.decide.outlook import Outlook
from plumb_updater.decide.plan import Hold, Plan, Verdict
from plumb_updater.decide.proposals import Proposals
from plumb_updater.decide.replacements import (
    judge_replacements,
    replacement_deadline,
    reviewed,
)
from plumb_updater.decide.resizes import Progress, progress_of
from plumb_updater.decide.rules import UpdateRules
from plumb_updater.decide.siblings import Siblings
from plumb_updater.decide.situation import Situation
from plumb_updater.decide.steps import Steps
from plumb_updater.decide.stranded import nodes_full


class Planner:
    def __init__(
        self,
        cluster: Cluster,
        sizing: SizingContext,
        rules: UpdateRules,
        gates: FeatureGates,
    ) -> None:
        self._cluster = cluster
        self._sizing = sizing
        self._rules = rules
        self._gates = gates

    def plan(
        self,
        autoscaler: Autoscaler,
        now: float,
        ledger: Ledger | None = None,
        outlook: Outlook | None = None,
    ) -> Plan:
        """Decide for every pod that the autoscaler may change, and bring the ledger up to date.

        A one-off caller gives no ledger, and gets the plan of an updater that has just started.
        """
        ledger = ledger or Ledger(stored_backoff(autoscaler))
        situation = self._situation(autoscaler, now, ledger, outlook or Outlook())
        ownership, katalyst = self._cluster.ownership, autoscaler.katalyst
        cases = [
            examine(situation, pod, siblings)
            for siblings in situation.groups.values()
            for pod in siblings.live
            if katalyst is None or ownership.covers(autoscaler, pod)
        ]
        if katalyst and katalyst.as_group:
            hold_group(situation, cases, self._sizing.fit)
        verdicts = self._verdicts(situation, cases)
        if not (ledger.evictions or any(case.need for case in cases)):
            ledger.good_replacements = 0
        conditions = (
            *lost_target(ownership, autoscaler),
            *conditions_for(situation, verdicts),
            *nodes_full(situation, self._sizing.fit),
            *unrescued(cases),
            *(katalyst_conditions(ownership, situation, cases, verdicts) if katalyst else ()),
        )
        return Plan(
            verdicts,
            conditions,
            review_at=min(_review_times(situation, cases, verdicts), default=None),
            recent_oom=any(case.recent_oom for case in cases),
        )

    def _verdicts(self, situation: Situation, cases: Sequence[Case]) -> tuple[Verdict, ...]:
        due = [(case, case.need) for case in cases if case.need]
        # Among equals, disturbing an unready pod costs the least, and a replacement goes last.
        due.sort(key=lambda pair: (pair[1].priority, *_order(pair[0].pod)))
        steps = Steps(situation, self._sizing.fit)
        return (
            *(Verdict(case.pod, need, steps.choose(case, need)) for case, need in due),
            *(Verdict(case.pod, None, case.hold) for case in cases if not case.need),
        )

    def _situation(
        self, autoscaler: Autoscaler, now: float, ledger: Ledger, outlook: Outlook
    ) -> Situation:
        pods = {pod.uid: pod for pod in self._cluster.ownership.pods_of(autoscaler)}
        proposals = Proposals(self._sizing, autoscaler)
        ledger.observe(pods, now)
        resizes = {
            uid: progress
            for uid, pod in pods.items()
            if (progress := progress_of(pod, ledger.resizes.get(uid), self._rules))
        }
        groups = self._groups(pods, resizes, ledger, now)
        if ledger.evictions:

            def is_short(eviction: Eviction) -> bool:
                return len(groups[eviction.owner].live) < groups[eviction.owner].wanted

            judge_replacements(ledger, pods, is_short, proposals.would_change, self._rules, now)
            groups = self._groups(pods, resizes, ledger, now)
        if ledger.backoff:
            ledger.backoff = reviewed(
                ledger.backoff, groups, lambda pod: is_sized(pod, proposals, self._rules), now
            )
        return Situation(
            autoscaler=autoscaler,
            mode=self._gated(autoscaler.mode),
            settings=self._cluster.settings_of(autoscaler).general,
            rules=self._rules,
            gates=self._gates,
            outlook=outlook,
            ledger=ledger,
            proposals=proposals,
            resizes=resizes,
            groups=groups,
            now=now,
        )

    def _groups(
        self, pods: Mapping[str, Pod], resizes: Mapping[str, Progress], ledger: Ledger, now: float
    ) -> dict[Ref, Siblings]:
        members: dict[Ref, list[Pod]] = {e.owner: [] for e in ledger.evictions.values()}
        for pod in pods.values():
            if pod.owner:
                members.setdefault(pod.owner.ref(pod.namespace), []).append(pod)
        tolerance, ownership = self._rules.eviction_tolerance, self._cluster.ownership

        def siblings(owner: Ref, own: Sequence[Pod]) -> Siblings:
            return Siblings(owner, ownership.workload(owner), own, resizes, ledger, tolerance, now)

        groups = {owner: siblings(owner, own) for owner, own in members.items()}
        rollouts: dict[Ref, Siblings] = {}
        for group in groups.values():
            if above := _rolling_out(ownership, group):
                if above not in rollouts:
                    rollouts[above] = siblings(above, ownership.pods_under(above))
                group.rollout = rollouts[above]
        return groups

    def _gated(self, mode: UpdateMode) -> UpdateMode:
        if mode is UpdateMode.IN_PLACE and not self._gates.enabled(Gate.IN_PLACE):
            return UpdateMode.INITIAL
        fallback = not self._gates.enabled(Gate.IN_PLACE_OR_RECREATE)
        return UpdateMode.RECREATE if fallback and mode is UpdateMode.IN_PLACE_OR_RECREATE else mode


def _rolling_out(ownership: Ownership, group: Siblings) -> Ref | None:
    """Return the Deployment, or the like, of a ReplicaSet that has only some of its replicas."""
    own = group.workload
    if own is None or own.kind != "ReplicaSet" or own.owner is None:
        return None
    above = ownership.workload(own.owner.ref(own.namespace))
    return above.ref if above and (above.replicas or 0) > group.wanted else None


def _order(pod: Pod) -> tuple[bool, float, str]:
    return pod.ready, pod.created, pod.name


def _review_times(
    situation: Situation, cases: Sequence[Case], verdicts: Sequence[Verdict]
) -> Iterator[float]:
    ledger = situation.ledger
    stranded = any(group.unschedulable for group in situation.groups.values())
    times = (
        *(case.due_at for case in cases),
        *(verdict.step.until for verdict in verdicts if isinstance(verdict.step, Hold)),
        *(entry.doubted_until for entry in ledger.evictions.values()),
        *(entry.doubted_until for entry in ledger.resizes.values()),
        *(replacement_deadline(entry, situation.rules) for entry in ledger.evictions.values()),
        ledger.backoff.until if ledger.backoff else None,
        # Room comes and goes with other workloads' pods, which wake nobody here.
        situation.now + situation.rules.replacement_timeout if stranded else None,
    )
    return (time for time in times if time and situation.now < time < math.inf)
