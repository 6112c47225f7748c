"""Asks the sizing function what a workload's pods would get."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from plumb_cli.report.subjects import Subject
from plumb_common.model import Autoscaler, ContainerRecommendation, UpdateMode
from plumb_common.quantity import MEMORY, MI
from plumb_common.sizing.context import SizingContext
from plumb_common.sizing.result import Purpose, Sizing
from plumb_common.sizing.size import size_pod


def size_for(context: SizingContext, subject: Subject, advice: Sequence[Autoscaler]) -> Sizing:
    """Return the one size that meets all the advice, whatever the update mode."""
    highest = _highest([each.recommendation for each in advice])
    autoscaler = replace(advice[0].recommending(highest), mode=UpdateMode.RECREATE)
    settings, purpose = context.cluster.settings_of(autoscaler), Purpose.REPLACEMENT
    constraints = context.constraints_for(subject.witnesses[0], autoscaler, settings, purpose)
    constraints = replace(constraints, template=subject.workload or constraints.template)
    return size_pod(subject.next_pod, autoscaler, settings, constraints, purpose)


def _highest(
    recommendations: Sequence[Mapping[str, ContainerRecommendation]],
) -> dict[str, ContainerRecommendation]:
    highest: dict[str, ContainerRecommendation] = {}
    for recommendation in recommendations:
        for container, entry in recommendation.items():
            so_far = highest.get(container, ContainerRecommendation({}))
            target = dict(so_far.target)
            for resource, amount in entry.target.items():
                tidy = _whole_mebibytes(amount) if resource == MEMORY else amount
                tidy = min(tidy, max(entry.limits.get(resource, tidy), amount))
                target[resource] = max(tidy, target.get(resource, 0))
            floor = max(_whole_mebibytes(entry.memory_limit_floor), so_far.memory_limit_floor)
            limits = {**so_far.limits}
            limits |= {
                name: max(limit, limits.get(name, 0)) for name, limit in entry.limits.items()
            }
            highest[container] = ContainerRecommendation(
                target, memory_limit_floor=floor, limits=limits
            )
    return highest


def _whole_mebibytes(amount: int) -> int:
    """People read these numbers and keep them in Git."""
    return -(-amount // MI) * MI
