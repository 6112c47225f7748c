"""Holds a target still until being wrong has cost more than a change would."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plumb_recommender.model.adaptive.state import STEPS_PER_DAY, STEPS_PER_HOUR, Track
from plumb_recommender.model.table import Floats, Mask

# By then every hour of the day has been seen. Until then, the classic algorithm answers.
WARM_UP_STEPS = STEPS_PER_DAY - STEPS_PER_HOUR
_MOST_RESTLESS = 16


def by_mode(*, hold: float, follow: float) -> Floats:
    return np.array([[hold], [follow]], float)


class Need(NamedTuple):
    """What a resource calls for now. Each is indexed [mode, history], or broadcasts to that."""

    size: Floats  # what a new target would be
    shortfall: Floats  # how far the target is too low
    surplus: Floats  # how far it is needlessly high; negative pays a surplus off


@dataclass(frozen=True)
class Prices:
    """What must add up before a change, by mode. 1 is, for example, 10% for ten steps."""

    grow: Floats
    shrink: Floats
    shortfall_steps: Floats  # over which a shortfall is forgotten
    least_age: Floats  # steps from any change to the next shrinking
    least_change: Floats
    budget: Floats  # changes in `budget_steps`, near which each further one gets dearer
    budget_steps: Floats


def stretch(track: Track, prices: Prices) -> Floats:
    """Return the factor on a new target's padding, which makes it last longer."""
    return 1 + _restlessness(track, prices) / 4


def _restlessness(track: Track, prices: Prices) -> Floats:
    """Return about 0 well within the budget of changes, 1 at it, and much more beyond it."""
    return np.minimum(np.square(np.square(track.changes / prices.budget)), _MOST_RESTLESS)


def steer(track: Track, need: Need, prices: Prices) -> None:
    """Account for one step, and change the targets where that has become worthwhile."""
    track.age += 1
    track.changes *= 1 - 1 / prices.budget_steps
    track.shortfall *= 1 - 1 / prices.shortfall_steps
    track.shortfall += need.shortfall
    track.surplus[:] = np.maximum(track.surplus + need.surplus, 0)
    rise = need.size - track.target
    grows = (track.shortfall > prices.grow) & (rise > prices.least_change)
    may_shrink = (track.age >= prices.least_age) & (-rise > prices.least_change)
    shrinks = may_shrink & (track.surplus > prices.shrink * (1 + _restlessness(track, prices)))
    unsettled = (track.steps <= WARM_UP_STEPS) | (track.target == 0)
    retarget(track, grows | shrinks | unsettled, need.size)


def retarget(track: Track, where: Mask, size: Floats) -> None:
    if where.any():
        track.changes += where & (track.target > 0) & (track.steps > WARM_UP_STEPS)
        np.copyto(track.target, size, where=where)
        for account in (track.shortfall, track.surplus, track.age):
            np.copyto(account, 0, where=where)
