"""What is remembered of each history, as named views of one block of numbers."""

import numpy as np

from plumb_common.quantity import MI
from plumb_recommender.model.table import Floats

# Raise this with any change to the fields below: a saved state of another version is dropped.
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

    WIDTH = 15 + STEPS_PER_HOUR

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

    def is_plausible(self) -> bool:
        """Whether numbers that were read from outside are safe to compute with."""
        counts = (self.steps, self.lasting_variance, self.recent_variance)
        return bool(
            np.isfinite(self.block).all()
            and all((count >= 0).all() for count in counts)
            and all((np.abs(sizes) <= _LARGEST_LOG).all() for sizes in self._sizes())
        )

    def _sizes(self) -> list[Floats]:
        variances = [self.lasting_variance, self.recent_variance]
        return [self.level, self.forecast, self.bias, self.last_hour, self.target, *variances]


class CpuTrack(Track):
    WIDTH = Track.WIDTH + 1 + 2 * HOURS

    def __init__(self, block: Floats) -> None:
        super().__init__(block)
        self.daily_mean = self._fields.one()
        # By hour of the day: the usual distance from the daily mean, and the latest level.
        self.profile = self._fields.several(HOURS)
        self.latest_levels = self._fields.several(HOURS)

    def _sizes(self) -> list[Floats]:
        return [*super()._sizes(), self.daily_mean, self.profile, self.latest_levels]


class MemoryTrack(Track):
    WIDTH = Track.WIDTH + 2 + PEAK_DAYS

    def __init__(self, block: Floats) -> None:
        super().__init__(block)
        self.day = self._fields.one()
        self.growth = self._fields.one()  # by how much records have lately been broken
        self.peaks = self._fields.several(PEAK_DAYS)  # today's first

    def _sizes(self) -> list[Floats]:
        return [*super()._sizes(), self.growth, self.peaks]


def to_log(amounts: Floats, resource: int) -> Floats:
    logs: Floats = np.log(np.maximum(amounts / LEAST_USAGE[resource], 1))
    return logs
