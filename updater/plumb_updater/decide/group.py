"""Katalyst's apply strategy Group: no pod is changed unless every pod can be."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from plumb_common.capacity.fit import Fit
from plumb_common.capacity.pod_totals import held_totals, pod_totals
from plumb_common.capacity.quota_ledger import charge_of
from plumb_common.capacity.room import Reservations, Room
from plumb_common.quantity import RESOURCES
from plumb_updater.decide import guards, obstacles
from plumb_updater.decide.katalyst import gated
from plumb_updater.decide.needs import Case
from plumb_updater.decide.plan import Hold, Need, Reason, Trigger
from plumb_updater.decide.situation import Situation


def hold_group(situation: Situation, cases: Sequence[Case], fit: Fit) -> None:
    """If a pod cannot take its new size, give every pod that could wait a hold that says so."""
    if not any(case.need and not case.hold for case in cases):
        return
    hold = _Trial(situation, fit).hold(cases)
    if hold is None:
        return
    shrinking = [case for case in cases if case.need and _only_shrinks(case, case.need)]
    if shrinking and _Trial(situation, fit, shrinking).hold(cases) is None:
        hold = Hold(Reason.WORKLOAD_BUDGET, "The group's pods that shrink go first, to make room")
        first = {case.pod.uid for case in shrinking}
        cases = [case for case in cases if case.pod.uid not in first]
    for case in cases:
        if case.need and _can_wait(case, case.need):
            case.hold = case.hold or hold


def _only_shrinks(case: Case, need: Need) -> bool:
    return bool(case.pod.node) and need.shrinks and not need.grows


def _can_wait(case: Case, need: Need) -> bool:
    """Not a pod that is dying, has no node, or is heading for a size that is out of date."""
    return bool(case.pod.node) and need.trigger not in (Trigger.OOM, Trigger.STALE_RESIZE)


class _Trial:
    """Gives one pod after another its new size on paper, so that their room is counted together."""

    def __init__(self, situation: Situation, fit: Fit, shrunk: Sequence[Case] = ()) -> None:
        """The room that the pods in `shrunk` will give up counts as free."""
        self._detail = ""
        self._until: float | None = None
        self._situation = situation
        self._fit = fit
        self._reserved = Reservations()
        for room in situation.outlook.promised_room():
            self._reserved.add(room)

        for case in shrunk:
            self._reserved.add(self._freed_by(case))

    def hold(self, cases: Sequence[Case]) -> Hold | None:
        # In an order of their own, so that the same pod is blamed from pass to pass.
        for case in sorted(cases, key=lambda case: case.pod.name):
            if why := self._obstacle(case):
                cause = f"pod {case.pod.name} cannot take its new size: {why}"
                message = f"The group is held, since {cause}"
                return Hold(Reason.GROUP_HELD, message, self._detail, self._until)
        return None

    def _freed_by(self, case: Case) -> Room:
        old, new = held_totals(case.pod), pod_totals(case.pod, case.goal.size)
        before, after = charge_of(old), charge_of(new)
        lines = self._fit.quota_growth(case.pod, new)
        return Room(
            node=case.pod.node,
            on_node={r: math.ceil(after["requests", r] - before["requests", r]) for r in RESOURCES},
            on_quotas={(quota, line): min(after[line] - before[line], 0) for quota, line in lines},
        )

    def _obstacle(self, case: Case) -> str:
        mode = self._situation.mode
        if case.need is None or not case.pod.node:
            return gated(case)
        why = self._to_resizing(case, case.need) if mode.resizes else ""
        return self._to_replacing(case) if mode.evicts and (why or not mode.resizes) else why

    def _to_resizing(self, case: Case, need: Need) -> str:
        sizing = case.proposal.sizing
        if why := sizing.refusal or sizing.needs_recreation:
            return why
        if hold := obstacles.to_resizing(self._situation, case, need):
            self._detail, self._until = hold.detail, hold.until
            return hold.message
        wanted, now = pod_totals(case.pod, case.proposal.size), self._situation.now
        return self._take(self._fit.room_for(case.pod, wanted, self._reserved, now, in_place=True))

    def _to_replacing(self, case: Case) -> str:
        pod, now = case.pod, self._situation.now
        proposal = self._situation.proposals.replacement(pod)
        if proposal.sizing.refusal:
            return proposal.sizing.refusal
        if hold := guards.protected(pod):
            return hold.message
        wanted = pod_totals(pod, proposal.size)
        room = self._fit.room_for(pod, wanted, self._reserved, now)
        # Pods are replaced in turn, so together they need only their growth.
        return self._take(replace(room, on_quotas=self._fit.quota_growth(pod, wanted)))

    def _take(self, room: Room) -> str:
        if room:
            self._reserved.add(room)
            return ""
        self._detail = room.reason
        return f"there is too little room {room.lacking}"
