"""Holds a target still until being wrong has cost more than a change would."""

from dataclasses import dataclass

import numpy as np

from plumb_recommender.model.adaptive.state import STEPS_PER_DAY, STEPS_PER_HOUR, Track
from plumb_recommender.model.table import Floats, Mask

# By then every hour of the day has been seen. Until then, the classic algorithm answers.
WARM_UP_STEPS = STEPS_PER_DAY - STEPS_PER_HOUR


def by_mode(*, hold: float, follow: float) -> Floats:
    return np.array([[hold], [follow]], float)


@dataclass(frozen=True)
class Need:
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


def steer(track: Track, need: Need, prices: Prices) -> None:
    """Account for one step, and change the targets where that has become worthwhile."""
    track.age += 1
    track.shortfall *= 1 - 1 / prices.shortfall_steps
    track.shortfall += need.shortfall
    track.surplus[:] = np.maximum(track.surplus + need.surplus, 0)
    grows = (track.shortfall > prices.grow) & (need.size > track.target)
    may_shrink = (track.age >= prices.least_age) & (need.size < track.target)
    shrinks = may_shrink & (track.surplus > prices.shrink)
    unsettled = (track.steps <= WARM_UP_STEPS) | (track.target == 0)
    retarget(track, grows | shrinks | unsettled, need.size)


def retarget(track: Track, where: Mask, size: Floats) -> None:
    if where.any():
        np.copyto(track.target, size, where=where)
        for account in (track.shortfall, track.surplus, track.age):
            np.copyto(account, 0, where=where)
