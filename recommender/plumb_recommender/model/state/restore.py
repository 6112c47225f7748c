"""Carries a history across a restart: what a checkpoint must hold, and how it is taken up."""

import dataclasses
import heapq

import msgspec
from msgspec.structs import replace

from plumb_common.objects.pod import Pod
from plumb_recommender.model.checkpoint.format import (
    Checkpoint,
    CheckpointEntry,
    State,
    decode_checkpoint,
)
from plumb_recommender.model.history.histories import Histories
from plumb_recommender.model.history.plausibility import TOLERATED_SKEW
from plumb_recommender.model.oom.kills import pod_token
from plumb_recommender.model.state.vpa_state import History, VpaState

_MOST_OPEN_PEAKS = 32


def load_checkpoint(
    histories: Histories,
    history: History,
    entry: CheckpointEntry,
    body: bytes | msgspec.Raw,
    now: float,
) -> Checkpoint | None:
    """Make it this history's checkpoint. Return it, if it had anything to add.

    Raise ValueError if it is unreadable; the history is then marked as starting again.
    """
    history.checkpoint = entry.name
    try:
        checkpoint = decode_checkpoint(body, now)
    except ValueError:
        history.state = replace(history.state, rebuilding=True)
        raise
    first = histories.totals["first"][history.row]
    if first and int(first) == checkpoint.history.first_sample:
        return None  # This process wrote it, in a request whose answer was lost.
    restore(histories, history, checkpoint)
    return checkpoint


def restore(histories: Histories, history: History, checkpoint: Checkpoint) -> None:
    interval = float(histories.tuning["memory_interval"][history.row])
    # A peak is dated at the end of its interval, and a reference is rounded to a half-life.
    # Anything later is from a wrong clock or other flags, and would leave new samples weightless.
    horizon, snapshot = checkpoint.read_at + interval + TOLERATED_SKEW, checkpoint.history
    cpu = snapshot.cpu.dated_by(horizon + histories.cpu.half_life)
    memory = snapshot.memory.dated_by(horizon + histories.memory.half_life)
    histories.merge(history.row, dataclasses.replace(snapshot, cpu=cpu, memory=memory))
    peaks = {pod: peak for pod, peak in checkpoint.state.open_peaks.items() if peak[1] <= horizon}
    state = replace(checkpoint.state, open_peaks=peaks)
    histories.ratchet.table["state"][history.row] = state.ratchet
    kills = history.state.kills.joined(state.kills)
    if state.saved != checkpoint.updated:
        # Upstream wrote it, and has counted all kills but those of the still open interval.
        kills = replace(kills, until=max(kills.until, checkpoint.updated - interval))
    history.state = replace(state, kills=kills, ratchet=State().ratchet)
    history.restored_until = checkpoint.history.last_sample


def state_of(histories: Histories, vpa: VpaState, container: str) -> State:
    """Return what a checkpoint needs besides the histograms."""
    history, containers = vpa.histories[container], histories.containers
    peaks = (
        (int(containers["peak"][slot]), int(containers["interval_end"][slot]), member.pod.uid)
        for member in vpa.members.values()
        if (slot := member.slots.get(container)) is not None
    )
    highest = heapq.nlargest(_MOST_OPEN_PEAKS, peaks)
    return replace(
        history.state,
        open_peaks={pod_token(uid): (peak, end) for peak, end, uid in highest if end},
        ratchet=tuple(histories.ratchet.table["state"][history.row].round(3).tolist()),
    )


def resume_slot(histories: Histories, history: History, pod: Pod) -> int:
    """Return a new slot that continues the pod's open peak, so a restart adds no second one."""
    slot, containers = histories.new_slot(history.row), histories.containers
    containers["last"][slot] = history.restored_until
    peaks = history.state.open_peaks
    if peaks and (resumed := peaks.pop(pod_token(pod.uid), None)):
        containers["peak"][slot], containers["interval_end"][slot] = resumed
        if not peaks:
            peaks.clear()  # Only this gives back an emptied dict's memory.
    return slot
