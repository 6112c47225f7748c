"""The pause in a workload's evictions after a bad replacement. Its condition is its storage."""

import re
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from plumb_common.conditions import Condition, condition
from plumb_common.model import Autoscaler
from plumb_common.times import HOUR, format_time

UPDATE_BACKOFF = "UpdateBackoff"

_LONGEST = 6 * HOUR
_STORED = re.compile(r"Failure (\d{1,9}), at (\S+Z); evictions resume by (\S+Z)\.$")


class Failure(StrEnum):
    UNCHANGED = "ReplacementUnchanged"
    PENDING = "ReplacementPending"
    REFUSED = "ReplacementRefused"


_ADVICE = {
    Failure.UNCHANGED: "An evicted pod came back with its old size. Check that the API server "
    "reaches the webhook, and that no other webhook sets resources.",
    Failure.PENDING: "An evicted pod's replacement found no node. See its events; add a node or "
    "lower maxAllowed.",
    Failure.REFUSED: "An evicted pod was not replaced. See its owner's events for a quota or "
    "policy that refuses the new size.",
}


@dataclass(frozen=True)
class Backoff:
    failure: Failure
    count: int
    since: float
    until: float

    @property
    def message(self) -> str:
        return (
            f"{_ADVICE[self.failure]} Failure {self.count}, at {format_time(self.since)}; "
            f"evictions resume by {format_time(self.until)}."
        )

    @property
    def condition(self) -> Condition:
        return condition(UPDATE_BACKOFF, True, self.failure, self.message)


def after_failure(earlier: Backoff | None, failure: Failure, first: float, now: float) -> Backoff:
    """Failures of evictions that were under way together count as one."""
    if earlier and now < earlier.until and earlier.failure is failure:
        return earlier
    count = earlier.count + 1 if earlier else 1
    pause = min(first * 2 ** min(count - 1, 30), max(_LONGEST, first))
    return Backoff(failure, count, now, now + pause)


def stored_backoff(autoscaler: Autoscaler) -> Backoff | None:
    stored = autoscaler.condition(UPDATE_BACKOFF)
    match = _STORED.search(stored.message) if stored and stored.holds else None
    if stored is None or match is None:
        return None
    try:
        since, until = (datetime.fromisoformat(text).timestamp() for text in match.group(2, 3))
        return Backoff(Failure(stored.reason), int(match[1]), since, until)
    except ValueError:  # Edited by hand.
        return None
