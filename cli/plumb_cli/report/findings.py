"""Sets what each container requests against what it uses and needs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from plumb_cli.report.evidence import Evidence, Use
from plumb_cli.report.risks import Risk, recent_kills, shortages, worst
from plumb_cli.report.sizes import size_for
from plumb_cli.report.subjects import Subject
from plumb_common.model import Autoscaler
from plumb_common.objects.pod import NO_RESOURCES, Container, Pod
from plumb_common.quantity import RESOURCES, Amounts
from plumb_common.sizing.context import SizingContext
from plumb_common.sizing.result import Sizing
from plumb_common.workloads.template import defaulted


class Figures(NamedTuple):
    """One resource of one container, in millicores or bytes for the average pod."""

    pods: int
    request: float
    limit: float | None
    use: Use | None
    target: float | None  # as the recommender gives it
    recommended: float | None  # what sizing makes of that; None leaves the request alone

    @property
    def change(self) -> float:
        """In all pods together."""
        return 0 if self.recommended is None else (self.recommended - self.request) * self.pods


@dataclass(frozen=True)
class Line:
    container: str
    pods: int
    figures: Mapping[str, Figures]
    risks: Sequence[Risk]
    notes: Sequence[str]
    tentative: bool


@dataclass(frozen=True)
class Finding:
    subject: Subject
    autoscaler: Autoscaler | None
    lines: Sequence[Line]
    sizing: Sizing | None  # of the template, large enough for every pod


class _Sighting(NamedTuple):
    """One container of one pod."""

    pod: Pod
    container: Container
    use: Mapping[str, Use]
    target: Mapping[str, int]
    recommended: Amounts
    notes: Sequence[str]


def examine(context: SizingContext, evidence: Evidence, subject: Subject, now: float) -> Finding:
    advice = [evidence.advice(subject, pod) for pod in subject.witnesses]
    distinct = {_identity(each): each for each in advice if each and each.recommendation}
    sizings = {key: size_for(context, subject, [each]) for key, each in distinct.items()}

    sightings: dict[str, list[_Sighting]] = {}
    for pod, autoscaler in zip(subject.witnesses, advice, strict=True):
        sizing = sizings.get(_identity(autoscaler), Sizing()) if autoscaler else Sizing()
        for container in pod.long_running_containers:
            entry = autoscaler.recommendation.get(container.name) if autoscaler else None
            target = entry.target if entry else {}
            use = evidence.use(subject, pod, container.name)
            sightings.setdefault(container.name, []).append(
                _Sighting(pod, container, use, target, *_outcome(pod, container, target, sizing))
            )

    kills = list(recent_kills((*subject.pods, *subject.other_pods), now))
    lines = [
        _line(evidence, subject, seen, [risk for killed, risk in kills if killed == container])
        for container, seen in sightings.items()
    ]
    overall = next(iter(sizings.values()), None)
    if len(sizings) > 1:
        overall = size_for(context, subject, list(distinct.values()))
    named = next((each for each in (*distinct.values(), *advice) if each and each.name), None)
    return Finding(subject, named, lines, overall)


def _identity(advice: Autoscaler) -> tuple[object, int]:
    """Pods that share a recommendation share the object, and are sized once."""
    return advice.key, id(advice.recommendation)


def _outcome(
    pod: Pod, container: Container, target: Mapping[str, int], sizing: Sizing
) -> tuple[Amounts, list[str]]:
    """Return the requests that following the recommendation would set, and what shaped them."""
    if not target:
        return {}, []
    if sizing.refusal:
        return {}, [f"not applied, since {sizing.refusal}"]
    if (sized := sizing.container(container.name)) is None:
        return target, ["not in the pod template, so its size is set wherever it is injected"]
    notes = [str(step).removeprefix(f"{container.name}: ") for step in sized.adjustments]
    shared = [name for name in sized.requests_set if name in pod.pod_resources.requests]
    notes += (f"{name} is requested for the pod as a whole" for name in shared)
    requests = {name: sized.new.requests[name] for name in sized.requests_set if name not in shared}
    return requests, notes


def _line(evidence: Evidence, subject: Subject, seen: list[_Sighting], kills: list[Risk]) -> Line:
    first, pods = seen[0], len(seen) if subject.pods else 0
    short = (r for s in seen for r in shortages(s.pod, s.container, s.use, s.target))
    return Line(
        container=first.container.name,
        pods=pods,
        figures={resource: _figures(resource, pods, seen) for resource in RESOURCES},
        risks=worst((*kills, *short)),
        notes=list(dict.fromkeys(note for each in seen for note in each.notes)),
        tentative=bool(first.target)
        and evidence.is_tentative(subject, first.pod, first.container.name),
    )


def _figures(resource: str, pods: int, seen: list[_Sighting]) -> Figures:
    # In a template, a limit stands in for a missing request.
    held = [defaulted(s.pod.resources_in_force(s.container), NO_RESOURCES) for s in seen]
    requests = [float(each.requests.get(resource, 0)) for each in held]
    uses = [each.use[resource] for each in seen if resource in each.use]
    use = None
    if uses:
        use = Use(fmean(u.mean for u in uses), max(u.high for u in uses), uses[0].plot)
    recommended = None
    if any(resource in each.recommended for each in seen):
        pairs = zip(seen, requests, strict=True)
        recommended = fmean(each.recommended.get(resource, request) for each, request in pairs)
    limit = _mean(resource, (each.limits for each in held))
    target = _mean(resource, (each.target for each in seen))
    return Figures(pods, fmean(requests), limit, use, target, recommended)


def _mean(resource: str, amounts: Iterable[Amounts]) -> float | None:
    present = [float(each[resource]) for each in amounts if resource in each]
    return fmean(present) if present else None
