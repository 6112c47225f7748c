"""Decides which histories are no longer worth keeping."""

from plumb_common.parts import is_node, may_return
from plumb_common.times import DAY
from plumb_recommender.model.history.histories import Histories
from plumb_recommender.model.state.vpa_state import VpaState

# How long a deleted node's history is kept. Many nodes go, and hardly any comes back.
_NODE_PATIENCE = DAY


def expired_containers(histories: Histories, vpa: VpaState, now: float) -> list[str]:
    """Return the containers that have been gone for a whole memory window."""
    if len(vpa.histories) == len(vpa.containers) or not vpa.members:
        return []
    windows = histories.tuning["memory_window"]
    present = set(vpa.containers).union(*(m.slots for m in vpa.members.values()))
    return [
        container
        for container, history in vpa.histories.items()
        if container not in present
        and _idle_for(histories, history.row, now) > windows[history.row]
    ]


def expired_parts(histories: Histories, vpa: VpaState, now: float) -> list[VpaState]:
    """Return the parts that have no pod, and are not expected to get one again."""
    windows = histories.tuning["memory_window"]

    def is_awaited(part: VpaState) -> bool:
        # Nothing expires while the workload has no pods at all, as when it is scaled to zero.
        return not vpa.members or any(
            _idle_for(histories, history.row, now)
            <= (_NODE_PATIENCE if is_node(part.part) else windows[history.row])
            for history in part.histories.values()
        )

    podless = (part for part in vpa.parts.values() if vpa.loaded and not part.members)
    return [part for part in podless if not (may_return(part.part) and is_awaited(part))]


def _idle_for(histories: Histories, row: int, now: float) -> float:
    return now - float(max(histories.totals["last"][row], histories.totals["oom_time"][row]))
