"""Enters OOM kills into histories, each exactly once."""

from collections.abc import Iterator

from msgspec.structs import replace

from plumb_common.parts import part_of
from plumb_recommender.model.fleet import Fleet
from plumb_recommender.model.kill_evidence import add_kill
from plumb_recommender.model.kills import Kill
from plumb_recommender.model.tracked import History, Tracked


def learn_kills(fleet: Fleet, tracked: Tracked, now: float) -> Iterator[tuple[Kill, History]]:
    """Count the waiting kills, and yield those that had not been counted before."""
    kills, tracked.unlearnt = tracked.unlearnt, ()
    for kill in kills:
        if kill.pod.container(kill.container) is None:
            continue
        if tracked.parts and (part := tracked.parts.get(part_of(kill.pod))):
            part.unlearnt = (kill,)
            tracked.must_publish |= bool(list(learn_kills(fleet, part, now)))
        history = fleet.history(tracked, kill.container)
        too_old = now - kill.time > fleet.histories.tuning["memory_window"][history.row]
        if too_old or history.state.kills.has(kill):
            continue
        member = tracked.members.get(kill.pod.name)
        own = (
            member.slots.get(kill.container) if member and member.pod.uid == kill.pod.uid else None
        )
        slot = fleet.histories.new_slot(history.row) if own is None else own
        again = history.state.kills.knows_pod_of(kill)
        counted = add_kill(
            fleet.histories,
            slot,
            kill,
            tracked.autoscaler,
            fleet.cluster,
            now,
            pod_died_before=again,
        )
        if own is None:
            fleet.histories.slots.release(slot)
        if counted is None:
            continue
        history.state = replace(history.state, kills=history.state.kills.including(kill))
        history.kills += 1
        history.unsaved_kill = tracked.must_publish = True
        yield counted, history
