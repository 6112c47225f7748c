"""The flags that decisions depend on."""

from dataclasses import dataclass

from plumb_common.flags import boolean, flag, integer, interval, number
from plumb_common.times import parse_duration


@dataclass(frozen=True)
class UpdateRules:
    pod_update_threshold: float = flag(
        number(0), "0.1", "Smallest relative change for which a pod within its bounds is updated"
    )
    in_recommendation_bounds_eviction_lifetime_threshold: float = flag(
        parse_duration, "12h", "How long a pod within its bounds runs before it may be updated"
    )
    evict_after_oom_threshold: float = flag(
        parse_duration, "10m", "An OOM kill this soon after a container's start is reason to update"
    )
    min_replicas: int = flag(
        integer(0), "2", "Fewest replicas a workload needs to have one evicted"
    )
    eviction_tolerance: float = flag(
        number(0, 1), "0.5", "Fraction of a workload's replicas that may be down at once"
    )
    in_place_skip_disruption_budget: bool = flag(
        boolean, "false", "Resize regardless of the tolerance, unless that restarts a container"
    )
    resize_deferred_timeout: float = flag(
        interval, "5m", "How long InPlaceOrRecreate waits on a Deferred or failing resize"
    )
    resize_in_progress_timeout: float = flag(
        interval, "1h", "How long InPlaceOrRecreate waits on a resize in progress before it evicts"
    )
    replacement_timeout: float = flag(
        interval, "30s", "How long after an evicted pod is gone its replacement must be on a node"
    )
    eviction_backoff: float = flag(
        interval, "5m", "Pause in a workload's evictions after a bad replacement; doubles up to 6h"
    )

    @property
    def drift_age(self) -> float:
        return self.in_recommendation_bounds_eviction_lifetime_threshold
