"""The limit on disruptions across all workloads."""

import bisect
import math
from collections.abc import Iterable

from plumb_common.objects.pod import Pod
from plumb_common.shard import Shard
from plumb_common.sizing.annotations import IN_PLACE_UPDATED, UPDATES
from plumb_common.times import MINUTE

WINDOW = MINUTE


class ClusterBudget:
    """Allows a share of the managed pods to be disrupted in any one minute, and at least a few.

    Each shard has an equal part of that.
    """

    def __init__(self, fraction: float, minimum: int, shard: Shard = Shard()) -> None:
        self.managed_pods = 0
        self.pods_of_other_shards = 0
        self._shard = shard
        self._fraction = fraction
        self._minimum = minimum
        self._spent: list[float] = []

    def left(self, now: float) -> int:
        del self._spent[: bisect.bisect_right(self._spent, now - WINDOW)]
        pods = self.managed_pods + self.pods_of_other_shards
        size = max(math.floor(self._fraction * pods), self._minimum)
        return max(self._shard.share_of(size) - len(self._spent), 0)

    def spend(self, at: float) -> None:
        bisect.insort(self._spent, at)

    def refund(self, at: float) -> None:
        if at in self._spent:
            self._spent.remove(at)

    def recall(self, pods: Iterable[Pod], now: float) -> None:
        """Charge what an earlier process may have spent, going by the marks on the pods."""
        terminating = 0
        for pod in pods:
            terminating += pod.deleting
            starts = [pod.created] if UPDATES in pod.annotations else []
            if IN_PLACE_UPDATED in pod.annotations:
                starts += (s.running_since or 0 for s in pod.statuses if s.restart_count)
            if (latest := max(starts, default=0)) > now - WINDOW:
                self.spend(min(latest, now))
                terminating -= 1  # It may be the replacement of one.
        for _ in range(terminating):
            self.spend(now)
