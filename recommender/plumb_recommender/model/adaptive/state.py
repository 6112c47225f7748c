"""What is remembered of each history, as named views of one block of numbers."""

import numpy as np

from plumb_common.quantity import MI
from plumb_recommender.model.table import Floats, Mask

# The order of the fields below is a stored format. A change needs a new version and a migration.
VERSION = 1
STEPS_PER_HOUR, HOURS, PEAK_DAYS = 12, 24, 8
STEPS_PER_DAY = STEPS_PER_HOUR * HOURS
# Positions along a mode axis.
HOLD, FOLLOW = 0, 1
# Usage is counted from here up, by resource: below it, ratios are noise. So a logarithm is never
# negative, and 0 can stand for "nothing yet".
LEAST_USAGE = np.array([10.0, 8.0 * MI])
_LARGEST_LOG = 40


class _Cursor:
    def __init__(self, block: Floats) -> None:
        self._block, self.position = block, 0

    def one(self) -> Floats:
        column: Floats = self.several(1)[0]
        return column

    def several(self, count: int) -> Floats:
        self.position += count
        return self._block[self.position - count : self.position]


class Track:
    """One resource. `block` is indexed [field, history], and is changed through these views."""

    WIDTH = 17 + STEPS_PER_HOUR

    def __init__(self, block: Floats) -> None:
        self.block, self._fields = block, _Cursor(block)
        one, several = self._fields.one, self._fields.several
        self.steps = one()
        self.level = one()
        self.forecast = one()
        self.bias = one()  # the mean error of the forecast
        self.lasting_variance = one()
        self.recent_variance = one()
        self.last_hour = several(STEPS_PER_HOUR)
        self.caution = one()  # that of the goal for which the targets were set
        # By mode. Both are kept up, so that a change of mode takes effect at once.
        self.target = several(2)
        self.shortfall = several(2)
        self.surplus = several(2)
        self.age = several(2)
        self.changes = several(2)  # a count that fades

    def is_plausible(self) -> bool:
        """Whether numbers that were read from outside are safe to compute with."""
        counts = (self.steps, self.lasting_variance, self.recent_variance, self.changes)
        return bool(
            np.isfinite(self.block).all()
            and np.concatenate(counts, axis=None).min() >= 0
            and np.abs(np.concatenate(self._sizes(), axis=None)).max() <= _LARGEST_LOG
        )

    def follows(self, in_place: Mask) -> Mask:
        """Return whose target is the following one."""
        return in_place

    def _sizes(self) -> list[Floats]:
        variances = [self.lasting_variance, self.recent_variance]
        return [self.level, self.forecast, self.bias, self.last_hour, self.target, *variances]


class CpuTrack(Track):
    WIDTH = Track.WIDTH + 5 + 3 * HOURS

    def __init__(self, block: Floats) -> None:
        super().__init__(block)
        self.regret = self._fields.one()  # how much more following has lately cost than holding
        self.prefers_holding = self._fields.one()
        self.hour = self._fields.one()  # of the day, at the last step
        self.hour_peak = self._fields.one()
        self.daily_mean = self._fields.one()
        # By hour of the day: the usual distance from the daily mean, the usual highest step, and
        # the latest level.
        self.profile = self._fields.several(HOURS)
        self.usual_peaks = self._fields.several(HOURS)
        self.latest_levels = self._fields.several(HOURS)

    def follows(self, in_place: Mask) -> Mask:
        follows: Mask = in_place & (self.prefers_holding == 0)
        return follows

    def _sizes(self) -> list[Floats]:
        by_hour = [self.profile, self.usual_peaks, self.latest_levels]
        return [*super()._sizes(), self.hour, self.hour_peak, self.daily_mean, *by_hour]


class MemoryTrack(Track):
    WIDTH = Track.WIDTH + 5 + 2 * PEAK_DAYS

    def __init__(self, block: Floats) -> None:
        super().__init__(block)
        self.day = self._fields.one()
        self.growth = self._fields.one()  # by how much records have lately been broken
        self.fading_peak = self._fields.one()
        self.last_two_steps = self._fields.several(2)
        # Today's first. A lasting peak was held for three steps, or ended in an OOM kill.
        self.peaks = self._fields.several(PEAK_DAYS)
        self.lasting_peaks = self._fields.several(PEAK_DAYS)

    def _sizes(self) -> list[Floats]:
        peaks = [self.fading_peak, self.last_two_steps, self.peaks, self.lasting_peaks]
        return [*super()._sizes(), self.growth, *peaks]


def to_log(amounts: Floats, resource: int) -> Floats:
    logs: Floats = np.log(np.maximum(amounts / LEAST_USAGE[resource], 1))
    return logs
