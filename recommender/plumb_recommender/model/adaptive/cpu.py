"""CPU: the usage expected next where a resize is cheap, else the day's busiest hour."""

import numpy as np

from plumb_common.times import HOUR
from plumb_recommender.model.adaptive import forecast
from plumb_recommender.model.adaptive.control import Need, Prices, by_mode, steer
from plumb_recommender.model.adaptive.state import (
    HOLD,
    HOURS,
    STEPS_PER_DAY,
    STEPS_PER_HOUR,
    CpuTrack,
)
from plumb_recommender.model.table import Floats, Indices, indices

_PROFILE_DAYS = 6
# How much of the last hour's maximum is expected again, and how much of the usual daily trend.
_FORECAST_WEIGHT = by_mode(hold=0, follow=1)
_TREND_WEIGHT = by_mode(hold=0.6, follow=0.2)
# Headroom, and the padding that a new target gets on top, are a fixed part plus some spreads.
_HEADROOM, _HEADROOM_SPREADS = by_mode(hold=0.05, follow=0.005), by_mode(hold=1.6, follow=2.3)
_PADDING, _PADDING_SPREADS = by_mode(hold=0.01, follow=0.03), by_mode(hold=0.3, follow=0.4)
_TOLERATED_PADDINGS = by_mode(hold=6, follow=1.5)
_UNUSUAL_WEIGHT = 0.2  # how much of today's distance from the profile is expected to last
_PASSED_BURST = 0.1
PRICES = Prices(
    grow=by_mode(hold=2.25, follow=0.015),
    shrink=by_mode(hold=1, follow=0.4),
    shortfall_steps=by_mode(hold=STEPS_PER_DAY, follow=1),
    least_age=by_mode(hold=6 * STEPS_PER_HOUR, follow=0),
)


def end_step(track: CpuTrack, usage: Floats, times: Floats) -> None:
    forecast.learn(track, usage)
    whole_hours, within = np.divmod(times / HOUR, 1)
    now = indices(whole_hours) % HOURS, np.arange(len(usage))
    forecast.average(track.daily_mean, usage, np.minimum(track.steps, STEPS_PER_DAY))
    seen = np.clip(track.steps / HOURS, STEPS_PER_HOUR / 2, _PROFILE_DAYS * STEPS_PER_HOUR)
    track.profile[now] += (usage - track.daily_mean - track.profile[now]) / seen
    track.latest_levels[now] = track.level

    spread = forecast.spread(track)
    expected = track.level + _FORECAST_WEIGHT * (track.forecast + track.bias - track.level)
    # A burst that is already over is no reason for a restart.
    expected[HOLD] = np.minimum(expected[HOLD], usage + _PASSED_BURST)
    expected += _TREND_WEIGHT * _trend(track, now, within)
    needed = expected + track.caution * (_HEADROOM + _HEADROOM_SPREADS * spread)
    # A held target has to last through the day, however quiet this hour is.
    unusual = track.level - track.daily_mean - track.profile[now]
    lasting = needed.copy()
    lasting[HOLD] = busiest_hour(track) + _UNUSUAL_WEIGHT * unusual
    lasting[HOLD] += track.caution * _HEADROOM_SPREADS[HOLD] * spread
    padding = _PADDING + _PADDING_SPREADS * spread
    need = Need(
        size=np.maximum(needed, lasting) + padding,
        shortfall=np.maximum(needed - track.target, 0),
        surplus=track.target - lasting - _TOLERATED_PADDINGS * padding,
    )
    steer(track, need, PRICES)


def busiest_hour(track: CpuTrack) -> Floats:
    """Return the mean of the last 24 hours' highest level and a usual day's."""
    usual = track.daily_mean + track.profile.max(axis=0)
    busiest: Floats = (track.latest_levels.max(axis=0) + usual) / 2
    return busiest


def _trend(track: CpuTrack, now: tuple[Indices, Indices], within: Floats) -> Floats:
    """Return how much the next two hours usually exceed the last two."""
    hours, each = now
    before, last, this, coming, after = track.profile[
        (hours + np.arange(-2, 3)[:, None]) % HOURS, each
    ]
    ahead = this * (1 - within) + coming + after * within
    behind = before * (1 - within) + last + this * within
    trend: Floats = (ahead - behind) / 2 * (track.steps > STEPS_PER_DAY)
    return trend
