"""CPU: the usage expected next where a resize is cheap, else the day's busiest hours."""

import numpy as np

from plumb_recommender.model.adaptive import daily, forecast
from plumb_recommender.model.adaptive.control import (
    WARM_UP_STEPS,
    Need,
    Prices,
    by_mode,
    steer,
    stretch,
)
from plumb_recommender.model.adaptive.state import (
    FOLLOW,
    HOLD,
    STEPS_PER_DAY,
    STEPS_PER_HOUR,
    CpuTrack,
)
from plumb_recommender.model.table import Floats

PRICES = Prices(
    grow=by_mode(hold=2.7, follow=0.015),
    shrink=by_mode(hold=1.5, follow=0.25),
    shortfall_steps=by_mode(hold=2 * STEPS_PER_DAY, follow=1),
    least_age=by_mode(hold=6 * STEPS_PER_HOUR, follow=0),
    least_change=by_mode(hold=0.03, follow=0),
    budget=by_mode(hold=4, follow=11),
    budget_steps=by_mode(hold=7 * STEPS_PER_DAY, follow=STEPS_PER_DAY),
)

# Mode FOLLOW. Headroom, and the padding that a new target gets on top, are each a constant
# plus a multiple of the forecast's spread.
_USUAL_PEAK_WEIGHT, _TREND_WEIGHT = 0.16, 0.25
_HEADROOM, _HEADROOM_SPREADS = 0.023, 2.05
_PADDING, _PADDING_SPREADS, _TOLERATED_PADDINGS = 0.006, 0.72, 1.6

# Mode HOLD.
_HELD_HEADROOM, _HELD_SPREADS = 0.007, 1.25
_HELD_PADDING, _TOLERATED_SURPLUS = 0.03, 0.11
_AHEAD_WEIGHT = 0.5  # of the last hour's maximum, and of the trend
_ABOVE_BURSTS = 0.03
_UNUSUAL_WEIGHT = 0.17  # how much of today's distance from a usual day is expected to last
# A burst counts for little more than a near miss, so only an overrun that lasts causes a restart.
_LARGEST_SHORTFALL, _OVERRUN = 0.1, 0.2

# Choosing a mode. A target that is wholly unused costs 1, and so do 500 changes a day.
_OVERRUN_COST, _CHANGE_COST, _CLEAR_REGRET = 4, 0.002, 0.03


def end_step(track: CpuTrack, usage: Floats, times: Floats) -> None:
    _compare_modes(track, usage)
    clock = daily.Clock.at(times)
    forecast.learn(track, usage)
    daily.learn(track, usage, clock)
    trend = daily.trend(track, clock)
    track.forecast += _USUAL_PEAK_WEIGHT * daily.usual_rise(track, clock) + _TREND_WEIGHT * trend

    spread, stretched = forecast.spread(track), stretch(track, PRICES)
    held = _held(track, usage, spread, stretched[HOLD], trend, clock)
    followed = _followed(track, spread, stretched[FOLLOW])
    steer(track, Need(*np.stack((held, followed), axis=1)), PRICES)


def _compare_modes(track: CpuTrack, usage: Floats) -> None:
    """Hold even where a resize is cheap, if bursts are over before a target can follow them."""
    overrun = _OVERRUN_COST * track.caution
    costs = np.where(usage > track.target, overrun, 1 - np.exp(usage - track.target))
    dearer = costs[FOLLOW] - costs[HOLD] + _CHANGE_COST * track.changes[FOLLOW]
    # The comparison starts halfway through the warm-up, so the first target has the better mode.
    forecast.average(track.regret, dearer * (track.steps >= WARM_UP_STEPS / 2), STEPS_PER_DAY)
    track.prefers_holding[:] = track.regret > np.where(track.prefers_holding, 0, _CLEAR_REGRET)


def _followed(track: CpuTrack, spread: Floats, stretched: Floats) -> Need:
    target = track.target[FOLLOW]
    needed = track.forecast + track.bias + track.caution * (_HEADROOM + _HEADROOM_SPREADS * spread)
    padding = stretched * (_PADDING + _PADDING_SPREADS * spread)
    return Need(
        size=needed + padding,
        shortfall=np.maximum(needed - target, 0),
        surplus=target - needed - _TOLERATED_PADDINGS * padding,
    )


def _held(
    track: CpuTrack,
    usage: Floats,
    spread: Floats,
    stretched: Floats,
    trend: Floats,
    clock: daily.Clock,
) -> Need:
    target, padding = track.target[HOLD], stretched * _HELD_PADDING
    headroom = track.caution * (_HELD_HEADROOM + _HELD_SPREADS * spread)
    recent = track.level + _AHEAD_WEIGHT * (track.last_hour.max(axis=0) - track.level)
    # A burst that is already over is no reason for a restart.
    soon = np.minimum(recent, usage + _LARGEST_SHORTFALL) + _AHEAD_WEIGHT * trend
    needed = soon + headroom
    # A held target has to last through the day, however quiet this hour is.
    busy, bursts = daily.busy_hours(track)
    lasting = busy + _UNUSUAL_WEIGHT * daily.unusual(track, clock) + headroom
    lasting = np.maximum(lasting, bursts + track.caution * _ABOVE_BURSTS)
    return Need(
        size=np.maximum(needed + padding, lasting),
        shortfall=np.clip(needed - target, 0, _LARGEST_SHORTFALL) + _OVERRUN * (usage > target),
        surplus=target - lasting - _TOLERATED_SURPLUS,
    )
