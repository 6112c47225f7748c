"""Decides which histories are no longer worth keeping."""

from plumb_common.parts import is_node, may_return
from plumb_common.times import DAY
from plumb_recommender.model.history import Histories
from plumb_recommender.model.tracked import Tracked

# Nodes come and go in numbers, and hardly ever come back.
_NODE_PATIENCE = DAY


def expired_containers(histories: Histories, tracked: Tracked, now: float) -> list[str]:
    """Return the containers that have been gone for a whole memory window."""
    if len(tracked.histories) == len(tracked.containers) or not tracked.members:
        return []
    windows = histories.tuning["memory_window"]
    present = set(tracked.containers).union(*(m.slots for m in tracked.members.values()))
    return [
        container
        for container, history in tracked.histories.items()
        if container not in present
        and _idle_for(histories, history.row, now) > windows[history.row]
    ]


def expired_parts(histories: Histories, tracked: Tracked, now: float) -> list[Tracked]:
    """Return the parts that have no pod, and are not expected to get one again."""
    windows = histories.tuning["memory_window"]

    def is_awaited(part: Tracked) -> bool:
        # As with the shared history, time does not count while the whole workload is away.
        return not tracked.members or any(
            _idle_for(histories, history.row, now)
            <= (_NODE_PATIENCE if is_node(part.part) else windows[history.row])
            for history in part.histories.values()
        )

    podless = (part for part in tracked.parts.values() if tracked.loaded and not part.members)
    return [part for part in podless if not (may_return(part.part) and is_awaited(part))]


def _idle_for(histories: Histories, row: int, now: float) -> float:
    return now - float(max(histories.totals["last"][row], histories.totals["oom_time"][row]))
