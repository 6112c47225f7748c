"""Forecasts the next step's usage, and learns how far above its forecasts usage tends to go."""

import numpy as np

from plumb_recommender.model.adaptive.state import STEPS_PER_DAY, STEPS_PER_HOUR, Track
from plumb_recommender.model.table import Floats

_LEVEL_STEPS = 4
_LASTING_STEPS, _RECENT_STEPS = 2 * STEPS_PER_DAY, 3 * STEPS_PER_HOUR
_RECENT_SHARE = 1 / 3
_MAXIMUM_WEIGHT = 0.64  # of the last hour's maximum, against the level
# One wild step, such as a start-up burst, counts for no more than this.
_LARGEST_ERROR = 0.15


def learn(track: Track, usage: Floats) -> None:
    first = track.steps == 0
    track.level[first] = track.forecast[first] = usage[first]
    track.steps += 1

    error = np.clip(usage - track.forecast, -_LARGEST_ERROR, _LARGEST_ERROR)
    average(track.bias, error, np.minimum(track.steps, _LASTING_STEPS))
    excess = np.maximum(error - track.bias, 0) ** 2
    average(track.lasting_variance, excess, np.minimum(track.steps, _LASTING_STEPS))
    average(track.recent_variance, excess, np.minimum(track.steps, _RECENT_STEPS))

    average(track.level, usage, _LEVEL_STEPS)
    track.last_hour[1:] = track.last_hour[:-1]
    track.last_hour[0] = np.minimum(usage, track.forecast + 2 * _LARGEST_ERROR)
    track.forecast[:] = track.level + _MAXIMUM_WEIGHT * (track.last_hour.max(axis=0) - track.level)


def spread(track: Track) -> Floats:
    """Return the root mean square of the upward errors."""
    lasting = track.lasting_variance
    return np.sqrt(lasting + _RECENT_SHARE * (track.recent_variance - lasting))


def average(mean: Floats, value: Floats, over: Floats | int) -> None:
    """Move an exponential moving average, in place."""
    mean += (value - mean) / over
