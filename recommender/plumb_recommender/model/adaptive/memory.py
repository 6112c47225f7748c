"""Memory: the highest peak of a week and a day, plus headroom that grows while records fall."""

import numpy as np

from plumb_common.times import DAY
from plumb_recommender.model.adaptive import forecast
from plumb_recommender.model.adaptive.control import Need, Prices, by_mode, retarget, steer, stretch
from plumb_recommender.model.adaptive.state import STEPS_PER_DAY, STEPS_PER_HOUR, MemoryTrack
from plumb_recommender.model.table import Floats

_LEAST_HEADROOM, _SPREADS = 0.022, 1.4
_GROWTH_WEIGHT, _MOST_GROWTH, _GROWTH_STEPS = 1.5, 0.05, 12 * STEPS_PER_HOUR
_PADDING, _PADDING_GROWTH = by_mode(hold=0.022, follow=0.005), 1.4
# A brief spike that no other day comes near halves daily, down to this much above the next peak.
_LONE_SPIKE, _FADING = np.log(1.5), np.log(2) / STEPS_PER_DAY
PRICES = Prices(
    grow=by_mode(hold=0, follow=0),
    shrink=by_mode(hold=15, follow=2),
    shortfall_steps=by_mode(hold=1, follow=1),
    least_age=by_mode(hold=12 * STEPS_PER_HOUR, follow=STEPS_PER_HOUR),
    least_change=by_mode(hold=0.02, follow=0),
    budget=by_mode(hold=4, follow=3),
    budget_steps=by_mode(hold=7 * STEPS_PER_DAY, follow=STEPS_PER_DAY),
)


def add_peak(track: MemoryTrack, usage: Floats, times: Floats, *, lasting: bool) -> None:
    """Grow without waiting for the step to end, since too little memory kills."""
    before = covered(track)
    record = np.maximum(usage - before, 0) * (before > 0)
    track.growth[:] = np.minimum(track.growth + record, _MOST_GROWTH)
    # Only days with data count, so a workload that was scaled to zero keeps its peaks.
    if (new_day := times // DAY > track.day).any():
        track.day[new_day] = times[new_day] // DAY
        for peaks in (track.peaks, track.lasting_peaks):
            peaks[1:, new_day] = peaks[:-1, new_day]
            peaks[0, new_day] = 0
    track.peaks[0] = np.maximum(track.peaks[0], usage)
    track.fading_peak[:] = np.maximum(track.fading_peak, usage)
    if lasting:
        track.lasting_peaks[0] = np.maximum(track.lasting_peaks[0], usage)
    need = need_of(track)
    retarget(track, need.shortfall > 0, need.size)


def end_step(track: MemoryTrack, usage: Floats) -> None:
    forecast.learn(track, usage)
    held = np.minimum(usage, track.last_two_steps.min(axis=0))
    track.lasting_peaks[0] = np.maximum(track.lasting_peaks[0], held)
    track.last_two_steps[:] = np.stack((usage, track.last_two_steps[0]))
    track.fading_peak[:] = np.maximum(track.fading_peak - _FADING, usage)
    track.growth *= 1 - 1 / _GROWTH_STEPS
    steer(track, need_of(track), PRICES)


def covered(track: MemoryTrack) -> Floats:
    """Return the peak that the target must leave room for."""
    second, highest = np.sort(track.peaks, axis=0)[-2:]
    confirmed = np.maximum(second, track.lasting_peaks.max(axis=0))
    peak: Floats = np.maximum(np.minimum(highest, confirmed + _LONE_SPIKE), track.fading_peak)
    return peak


def need_of(track: MemoryTrack) -> Need:
    headroom = _LEAST_HEADROOM + _SPREADS * forecast.spread(track) + _GROWTH_WEIGHT * track.growth
    least = covered(track) + track.caution * headroom
    size = least + stretch(track, PRICES) * (_PADDING + _PADDING_GROWTH * track.growth)
    return Need(size, shortfall=np.maximum(least - track.target, 0), surplus=track.target - size)
