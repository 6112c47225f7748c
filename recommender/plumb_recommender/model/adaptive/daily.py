"""The daily pattern of CPU usage."""

from typing import NamedTuple, Self

import numpy as np

from plumb_common.times import HOUR
from plumb_recommender.model.adaptive.forecast import average
from plumb_recommender.model.adaptive.state import HOURS, STEPS_PER_DAY, STEPS_PER_HOUR, CpuTrack
from plumb_recommender.model.table import Floats, Indices, indices

_PROFILE_DAYS, _PEAK_DAYS = 6, 2
_LARGEST_RISE = 0.25
_BUSY_HOURS, _BURSTY_HOURS = 3, 6


class Clock(NamedTuple):
    """Each history's time of day."""

    hour: Indices
    within: Floats  # the share of that hour which is over
    each: Indices

    @classmethod
    def at(cls, times: Floats) -> Self:
        hours, within = np.divmod(times / HOUR, 1)
        return cls(indices(hours) % HOURS, within, np.arange(len(times)))

    def read(self, by_hour: Floats, *offsets: int) -> Floats:
        """Return each history's entries for so many hours from now."""
        entries: Floats = by_hour[(self.hour + np.array(offsets)[:, None]) % HOURS, self.each]
        return entries


def learn(track: CpuTrack, usage: Floats, clock: Clock) -> None:
    if len(ended := np.flatnonzero(track.hour != clock.hour)):
        slot = indices(track.hour[ended]) % HOURS, ended
        usual, peak = track.usual_peaks[slot], track.hour_peak[ended]
        track.usual_peaks[slot] = np.where(usual > 0, usual + (peak - usual) / _PEAK_DAYS, peak)
        track.hour[:], track.hour_peak[ended] = clock.hour, 0
    track.hour_peak[:] = np.maximum(track.hour_peak, usage)

    now = clock.hour, clock.each
    average(track.daily_mean, usage, np.minimum(track.steps, STEPS_PER_DAY))
    seen = np.clip(track.steps / HOURS, STEPS_PER_HOUR / 2, _PROFILE_DAYS * STEPS_PER_HOUR)
    track.profile[now] += (usage - track.daily_mean - track.profile[now]) / seen
    track.latest_levels[now] = track.level


def trend(track: CpuTrack, clock: Clock) -> Floats:
    """Return how much the next two hours usually exceed the last two."""
    before, last, this, coming, after = clock.read(track.profile, -2, -1, 0, 1, 2)
    ahead = this * (1 - clock.within) + coming + after * clock.within
    behind = before * (1 - clock.within) + last + this * clock.within
    rise: Floats = (ahead - behind) / 2 * (track.steps > STEPS_PER_DAY)
    return rise


def usual_rise(track: CpuTrack, clock: Clock) -> Floats:
    """Return how far the usual peak of the coming hour lies above the present level."""
    this, coming = clock.read(track.usual_peaks, 0, 1)
    rise = this + clock.within * (coming - this) - track.level
    return np.where((this > 0) & (coming > 0), np.clip(rise, -_LARGEST_RISE, _LARGEST_RISE), 0)


def unusual(track: CpuTrack, clock: Clock) -> Floats:
    """Return how far the level lies above this hour's usual one."""
    distance: Floats = track.level - track.daily_mean - track.profile[clock.hour, clock.each]
    return distance


def busy_hours(track: CpuTrack) -> tuple[Floats, Floats]:
    """Return the load of the day's busiest hours, and the height of bursts that fill many hours."""
    ranked = np.sort(track.usual_peaks, axis=0)
    return (track.latest_levels.max(axis=0) + ranked[-_BUSY_HOURS]) / 2, ranked[-_BURSTY_HOURS]
