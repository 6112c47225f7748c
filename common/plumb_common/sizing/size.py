"""The one sizing function. `docs/sizing.md` lists its steps."""

from collections.abc import Collection

from msgspec.structs import replace

from plumb_common.capacity.pod_totals import defaulted
from plumb_common.kubelet.boosts import UNBOOSTED
from plumb_common.model import Autoscaler, UpdateMode
from plumb_common.objects.pod import Pod
from plumb_common.objects.workload import is_built_in
from plumb_common.settings import ResolvedSettings
from plumb_common.sizing import annotations, in_place
from plumb_common.sizing.boost import boost_cpu
from plumb_common.sizing.constraints import Constraints
from plumb_common.sizing.declared import (
    declared_pod_resources,
    declared_resources,
    sizable_containers,
)
from plumb_common.sizing.frame import Frame
from plumb_common.sizing.outcome import container_sizings, settle_targets
from plumb_common.sizing.result import ContainerSizing, Purpose, Sizing
from plumb_common.sizing.steady import Problem, steady_frames


def size_pod(
    pod: Pod,
    autoscaler: Autoscaler,
    settings: ResolvedSettings,
    constraints: Constraints,
    purpose: Purpose,
    unboost: Collection[str] = (),
) -> Sizing:
    """Return the pod's new resources, and the reason for each step away from the recommendation.

    `unboost` names the containers for Purpose.UNBOOST. Update mode Off applies no recommendation,
    whatever the purpose; every other mode is the caller's to observe.
    """
    at_admission = purpose is Purpose.ADMISSION
    if constraints.injected and not at_admission:
        constraints = replace(constraints, injected=())
    sizable = sizable_containers(
        pod,
        constraints.template,
        injected_too=settings.general.size_injected_sidecars,
        at_admission=at_admission,
    )
    entries = None
    if autoscaler.mode is not UpdateMode.OFF:
        entries = autoscaler.recommendation_for(pod, successor=purpose is Purpose.REPLACEMENT)
    defaults = constraints.limit_rules.defaults
    as_given = {c.name: defaulted(c.resources, defaults) for c in pod.containers}
    problem = Problem(
        pod, autoscaler, settings, constraints, entries, sizable, as_given, pod.pod_resources
    )
    # A reinvoked webhook meets its own work, and must not build on that.
    patched = annotations.UPDATES in pod.annotations
    if at_admission and not (patched and annotations.boosted_containers(pod)):
        sizing = _admission(problem)
        if not (patched and sizing.changed):
            return sizing
    problem.declared = {c.name: declared_resources(pod, c, constraints) for c in pod.containers}
    problem.pod_level = declared_pod_resources(pod, constraints.template)
    if at_admission:
        return _admission(problem)
    if purpose is Purpose.REPLACEMENT:
        return _replacement(problem)
    return _in_place(problem, unboost if purpose is Purpose.UNBOOST else None)


def _gated(problem: Problem, frames: list[Frame]) -> Sizing | None:
    """Katalyst's API leaves a pod as it is, where a VPA would go as far as it can."""
    if problem.autoscaler.katalyst is None or not problem.entries:
        return None
    why = next((frame.illegal for frame in frames if frame.illegal), "")
    if why := why or in_place.change_of_class(frames) or _refusal(frames):
        return Sizing(tuple(ContainerSizing(c, c.resources) for c in problem.sizable), refusal=why)
    return None


def _admission(problem: Problem) -> Sizing:
    frames = steady_frames(problem)
    if unchanged := _gated(problem, frames):
        return unchanged
    settle_targets(frames)
    written = {
        annotations.boost_annotation(name): annotations.format_resources(problem.declared[name])
        for name in boost_cpu(problem, frames[0])
    }
    containers = container_sizings(frames)
    return Sizing(containers, written | _remember_declared(problem, containers))


def _replacement(problem: Problem) -> Sizing:
    frames = steady_frames(problem)
    if unchanged := _gated(problem, frames):
        return unchanged
    settle_targets(frames)
    refusal = _refusal(frames)
    for slot in in_place.starved_of_memory(problem, frames):
        refusal = f"container {slot.container.name} would get a memory limit below the recent peak"
    return Sizing(container_sizings(frames, bases=problem.declared), refusal=refusal)


def _in_place(problem: Problem, unboost: Collection[str] | None) -> Sizing:
    declared = problem.declared
    problem.declared = in_place.reachable_starts(problem)
    if unboost is not None:
        wanted = {*unboost, *(container.name for container in problem.sizable)}
        problem.sizable = [c for c in problem.pod.long_running_containers if c.name in wanted]
    frames = steady_frames(problem)
    if unchanged := _gated(problem, frames):
        return unchanged
    in_place.start_from_present(problem, frames, unboost)
    settle_targets(frames)
    # The kubelet could refuse a lower limit, and with it the end of the boost.
    unboosting = "" if unboost is None else "the end of the startup boost"
    if cause := problem.constraints.memory_limits_stay or unboosting:
        in_place.keep_memory_limits(problem.pod, frames, cause)
    needs_recreation = in_place.hold_to_resize_rules(problem, frames)
    refusal = _refusal(frames)
    if refusal:
        in_place.change_nothing(frames)
    containers = container_sizings(frames)
    problem.declared = declared
    written = _remember_declared(problem, containers) | ({UNBOOSTED: "true"} if unboosting else {})
    return Sizing(containers, written, refusal, needs_recreation)


def _refusal(frames: list[Frame]) -> str:
    for frame in frames:
        if violation := frame.violation():
            return f"the pod's {frame.resource} would not be within {violation.cause}"
    return ""


def _remember_declared(problem: Problem, containers: tuple[ContainerSizing, ...]) -> dict[str, str]:
    owner = problem.pod.owner
    if owner is None or is_built_in(owner.kind, owner.api_version):
        return {}
    if not any(container.changed for container in containers):
        return {}
    declared = {c.name: problem.declared[c.name] for c in problem.pod.long_running_containers}
    return {annotations.DECLARED_RESOURCES: annotations.format_declared_resources(declared)}
