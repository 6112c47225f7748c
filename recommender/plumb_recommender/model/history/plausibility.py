"""Tells readings that can be true from the glitches of a counter or a clock."""

from typing import NamedTuple

import numpy as np

from plumb_common.objects.pod import Resources
from plumb_common.quantity import MEMORY
from plumb_common.times import MINUTE
from plumb_recommender.model.table import Floats, Mask

# In millicores and bytes: the most CPUs that Linux can be built for, and twice a very large server.
_MOST_CPU, _MOST_MEMORY = 8192 * 1000, 64 * 2**40
MOST_USAGE = np.array([_MOST_CPU, _MOST_MEMORY], float)
# The kernel enforces a memory limit, but a reading may be from before or after a resize.
_MOST_TIMES_THE_LIMIT = 10
# A timestamp further than this from the recommender's clock does not say when usage was measured.
TOLERATED_SKEW = 5 * MINUTE
LASTING_SKEW = 10  # readings in a row


def most_usage(status: Resources, spec: Resources) -> tuple[float, float]:
    """Return what a container can use. A kubelet can be told not to enforce CPU limits."""
    limits = status.limits.get(MEMORY) or _MOST_MEMORY, spec.limits.get(MEMORY) or _MOST_MEMORY
    return _MOST_CPU, float(min(_MOST_TIMES_THE_LIMIT * max(limits), _MOST_MEMORY))


def is_impossible(usage: Floats, most: Floats = MOST_USAGE) -> Mask:
    """The last axis of `usage` is the resource. NaN is a missing value, which is possible."""
    return (usage < 0) | (usage > most)


class Dated(NamedTuple):
    times: Floats  # when each reading counts as measured
    is_new: Mask
    skew: Floats  # 1 if it is stamped too far ahead, -1 if too far behind, else 0


def date_readings(stamps: Floats, previous_stamps: Floats, counted: Floats, now: float) -> Dated:
    """Place containers' readings in time, whatever their nodes' clocks say.

    `counted` is the time of each one's last sample, and a previous stamp of 0 is none. No reading
    is dated after `now`, where it would age the whole history and hide the readings that follow.
    """
    skew = np.sign(stamps - now) * (np.abs(stamps - now) > TOLERATED_SKEW)
    times = np.where(skew == 0, np.minimum(stamps, now), now)
    # An old stamp that moves on is from a slow clock. One that stands still is from a stale cache.
    advances = (stamps > counted) | ((previous_stamps != 0) & (stamps > previous_stamps))
    return Dated(times, (stamps != previous_stamps) & ((skew >= 0) | advances), skew)
