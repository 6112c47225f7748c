"""Katalyst's apply strategy Group: no pod is changed unless every pod can be."""

from collections.abc import Sequence

from msgspec.structs import replace

from plumb_common.capacity.fit import Fit
from plumb_common.capacity.pod_totals import pod_totals
from plumb_common.capacity.room import Reservations, Room
from plumb_updater.decide import guards, obstacles
from plumb_updater.decide.needs import Case
from plumb_updater.decide.plan import Hold, Need, Reason, Trigger
from plumb_updater.decide.situation import Situation


def hold_group(situation: Situation, cases: Sequence[Case], fit: Fit) -> None:
    """If a pod cannot take its new size, give every pod that could wait a hold that says so."""
    if not any(case.need and not case.hold for case in cases):
        return
    trial = _Trial(situation, fit)
    # In an order of their own, so that the same pod is blamed from pass to pass.
    for culprit in sorted(cases, key=lambda case: case.pod.name):
        if why := trial.obstacle(culprit):
            break
    else:
        return
    message = f"The group is held, since pod {culprit.pod.name} cannot take its new size: {why}"
    for case in cases:
        if case.need and _can_wait(case, case.need):
            case.hold = case.hold or Hold(Reason.GROUP_HELD, message, trial.detail, trial.until)


def _can_wait(case: Case, need: Need) -> bool:
    """Not a pod that is dying, has no node, or is heading for a size that is out of date."""
    return bool(case.pod.node) and need.trigger not in (Trigger.OOM, Trigger.STALE_RESIZE)


class _Trial:
    """Gives one pod after another its new size on paper, so that their room is counted together."""

    def __init__(self, situation: Situation, fit: Fit) -> None:
        self.detail = ""
        self.until: float | None = None
        self._situation = situation
        self._fit = fit
        self._reserved = Reservations()
        for room in situation.outlook.promised_room():
            self._reserved.add(room)

    def obstacle(self, case: Case) -> str:
        mode = self._situation.mode
        if case.need is None or not case.pod.node:
            return case.goal.sizing.refusal
        why = self._to_resizing(case, case.need) if mode.resizes else ""
        return self._to_replacing(case) if mode.evicts and (why or not mode.resizes) else why

    def _to_resizing(self, case: Case, need: Need) -> str:
        sizing = case.proposal.sizing
        if why := sizing.refusal or sizing.needs_recreation:
            return why
        if hold := obstacles.to_resizing(self._situation, case, need):
            self.detail, self.until = hold.detail, hold.until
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
        self.detail = room.reason
        return f"there is too little room {room.lacking}"
