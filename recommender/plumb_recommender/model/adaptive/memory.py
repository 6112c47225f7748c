"""Memory: the highest peak of a week and a day, plus headroom that grows while records fall."""

import numpy as np

from plumb_common.times import DAY
from plumb_recommender.model.adaptive import forecast
from plumb_recommender.model.adaptive.control import Need, Prices, by_mode, retarget, steer
from plumb_recommender.model.adaptive.state import STEPS_PER_HOUR, MemoryTrack
from plumb_recommender.model.table import Floats

_LEAST_HEADROOM, _SPREADS = 0.0175, 1.3
_MOST_GROWTH, _GROWTH_STEPS = 0.05, 12 * STEPS_PER_HOUR
_GROWTH_WEIGHT = by_mode(hold=1, follow=1.75)
_PADDING = by_mode(hold=0.04, follow=0.005)
PRICES = Prices(
    grow=by_mode(hold=0, follow=0),
    shrink=by_mode(hold=15, follow=2),
    shortfall_steps=by_mode(hold=1, follow=1),
    least_age=by_mode(hold=12 * STEPS_PER_HOUR, follow=STEPS_PER_HOUR),
)


def add_peak(track: MemoryTrack, usage: Floats, times: Floats) -> None:
    """Grow without waiting for the step to end, since too little memory kills."""
    highest = track.peaks.max(axis=0)
    record = np.maximum(usage - highest, 0) * (highest > 0)
    track.growth[:] = np.minimum(track.growth + record, _MOST_GROWTH)
    # Only days with data count, so a workload that was scaled to zero keeps its peaks.
    if (new_day := times // DAY > track.day).any():
        track.day[new_day] = times[new_day] // DAY
        track.peaks[1:, new_day] = track.peaks[:-1, new_day]
        track.peaks[0, new_day] = 0
    track.peaks[0] = np.maximum(track.peaks[0], usage)
    need = need_of(track)
    retarget(track, need.shortfall > 0, need.size)


def end_step(track: MemoryTrack, usage: Floats) -> None:
    forecast.learn(track, usage)
    track.growth *= 1 - 1 / _GROWTH_STEPS
    steer(track, need_of(track), PRICES)


def need_of(track: MemoryTrack) -> Need:
    headroom = _LEAST_HEADROOM + _SPREADS * forecast.spread(track) + _GROWTH_WEIGHT * track.growth
    least = track.peaks.max(axis=0) + track.caution * headroom
    size = least + _PADDING
    return Need(size, shortfall=np.maximum(least - track.target, 0), surplus=track.target - size)
