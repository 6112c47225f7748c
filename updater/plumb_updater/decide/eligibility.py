"""Whether a pod is far enough from its recommendation to be worth changing."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from plumb_common.model import EvictionRequirement
from plumb_common.objects.quota import Side
from plumb_common.quantity import CPU, MEMORY, RESOURCES, Amount, describe_amount
from plumb_common.times import format_duration
from plumb_updater.decide.plan import Need, Trigger
from plumb_updater.decide.rules import UpdateRules


class Gap(NamedTuple):
    """One resource of one container: its request beside the capped recommendation."""

    container: str
    resource: str
    request: Amount | None
    target: Amount
    lower: Amount | None = None
    upper: Amount | None = None
    side: Side = "requests"  # or "limits", and then `request` is the limit

    @property
    def outside(self) -> bool:
        if self.request is None:
            return True
        too_low = self.lower is not None and self.request < min(self.lower, self.target)
        # A limit like 1.2Gi is no whole byte: kubelets round it up, and caps round it down.
        request = self.request - (self.resource == MEMORY)
        return too_low or (self.upper is not None and request > max(self.upper, self.target))

    def __str__(self) -> str:
        now = "no" if self.request is None else describe_amount(self.resource, self.request)
        target = describe_amount(self.resource, self.target)
        has = f"requests {now} {self.resource}"
        if self.side == "limits":
            has = f"has {'no' if self.request is None else f'a {now}'} {self.resource} limit"
        return f"container {self.container} {has}, for a target of {target}"


def difference(gaps: Sequence[Gap]) -> float:
    """Return the relative change of the pod's total request, summed over resources."""
    total = 0.0
    for resource in RESOURCES:
        request = sum(float(gap.request or 0) for gap in gaps if gap.resource == resource)
        target = sum(float(gap.target) for gap in gaps if gap.resource == resource)
        total += abs(request - target) / max(request, 1 if resource == CPU else 0.001)
    return total


def need_for(gaps: Sequence[Gap], trigger: Trigger, message: str) -> Need:
    return Need(
        trigger,
        message,
        grows=any(gap.target > (gap.request or 0) for gap in gaps),
        shrinks=any(gap.target < (gap.request or 0) for gap in gaps),
        difference=difference(gaps),
    )


def need_of(gaps: Sequence[Gap], age: float, rules: UpdateRules) -> Need | None:
    """Return why a pod that has run for `age` seconds should change, OOM kills aside."""
    for gap in gaps:
        if gap.outside:
            return need_for(gaps, Trigger.OUTSIDE_BOUNDS, f"{gap}, and is outside the bounds")
    lifetime = rules.in_recommendation_bounds_eviction_lifetime_threshold
    if age >= lifetime and has_drifted(gaps, rules):
        widest = max(gaps, key=lambda gap: difference([gap]))
        message = f"{widest}, and the pod has run for over {format_duration(lifetime)}"
        return need_for(gaps, Trigger.DRIFT, message)
    return None


def has_drifted(gaps: Sequence[Gap], rules: UpdateRules) -> bool:
    change = difference(gaps)
    return change > 0 and change >= rules.pod_update_threshold


def meets(requirements: Iterable[EvictionRequirement], gaps: Sequence[Gap]) -> bool:
    """Whether some container meets every requirement, each through any one of its resources."""

    def met(requirement: EvictionRequirement, own: list[Gap]) -> bool:
        return any(
            gap.target > gap.request if requirement.target_higher else gap.target < gap.request
            for gap in own
            if gap.resource in requirement.resources and gap.request is not None
        )

    for container in {gap.container for gap in gaps}:
        own = [gap for gap in gaps if gap.container == container]
        unrequested = any(gap.request is None for gap in own)
        if unrequested or all(met(requirement, own) for requirement in requirements):
            return True
    return False
