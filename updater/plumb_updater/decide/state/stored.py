"""The part of the state that the pods cannot show, and so is kept on the autoscaler."""

import re
from datetime import datetime
from itertools import islice

from plumb_common.model import Autoscaler
from plumb_common.objects.updater_state import Backoff, Failure, StoredState, stored_state
from plumb_updater.decide.state.backoff import UPDATE_BACKOFF
from plumb_updater.decide.state.expectations import Eviction, UpdaterState

_MOST_EVICTIONS = 50  # at up to 1 KB each, since an object's annotations may total 256 KB
_SENTENCE = re.compile(r"Failure (\d{1,9}), at (\S+Z); evictions resume by (\S+Z)\.$")


def to_stored(state: UpdaterState, autoscaler: Autoscaler) -> StoredState | None:
    """Return None if there is nothing to keep."""
    evicted = tuple(each.pod for each in islice(state.evictions.values(), _MOST_EVICTIONS))
    if not (state.backoff or evicted or state.good_replacements or state.no_growth_until):
        return None
    return StoredState(
        1,
        autoscaler.uid,
        state.backoff,
        evicted,
        state.good_replacements,
        state.last_good_at,
        state.no_growth_until,
    )


def restored(autoscaler: Autoscaler) -> UpdaterState:
    """Return the state of an updater that has just started."""
    stored = stored_state(autoscaler)
    if stored is None:
        return UpdaterState(_backoff_in_condition(autoscaler))
    # Each has expired, so it is dropped unless the pods show that it happened.
    evictions = {pod.uid: Eviction(pod, expires_at=0.0) for pod in stored.evicted}
    return UpdaterState(
        stored.backoff,
        evictions,
        stored.good_replacements,
        stored.last_good_at,
        stored.no_growth_until,
    )


def _backoff_in_condition(autoscaler: Autoscaler) -> Backoff | None:
    """Release 0.1 kept the backoff only in the words of its condition."""
    found = autoscaler.condition(UPDATE_BACKOFF)
    match = _SENTENCE.search(found.message) if found and found.holds else None
    if found is None or match is None:
        return None
    try:
        since, until = (datetime.fromisoformat(text).timestamp() for text in match.group(2, 3))
        return Backoff(Failure(found.reason), int(match[1]), since, until)
    except ValueError:  # Edited by hand.
        return None
