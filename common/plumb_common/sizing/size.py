"""The one sizing function. `docs/sizing.md` lists its steps."""

from collections.abc import Collection, Mapping

from plumb_common.model import ANY_CONTAINER, Autoscaler, UpdateMode
from plumb_common.objects.meta import EMPTY
from plumb_common.objects.pod import Container, Pod, Resources, Role
from plumb_common.objects.workload import is_built_in
from plumb_common.quantity import CPU, MAX_INT64, MEMORY, RESOURCES, Amount
from plumb_common.settings import ResolvedSettings
from plumb_common.sizing import annotations, in_place
from plumb_common.sizing.boost import boost_cpu
from plumb_common.sizing.constraints import UNBOUNDED, Constraints
from plumb_common.sizing.container import aim, keeps_limit, release
from plumb_common.sizing.declared import (
    declared_pod_resources,
    declared_resources,
    sizable_containers,
    with_defaults,
)
from plumb_common.sizing.frame import Frame
from plumb_common.sizing.outcome import container_sizing, settle_bounds
from plumb_common.sizing.result import Purpose, Reason, Sizing
from plumb_common.sizing.slot import REQUEST, Size, Slot
from plumb_common.sizing.totals import fit_totals, scale_into_pod_range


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
    request = (pod, autoscaler, settings, constraints, purpose, unboost)
    if purpose is not Purpose.ADMISSION:
        return _Sizer(*request, from_declared=True).run()
    sizing = _Sizer(*request, from_declared=False).run()
    # A reinvoked webhook meets its own work, and must not build on that.
    if sizing.changed and (
        annotations.UPDATES in pod.annotations or annotations.boosted_containers(pod)
    ):
        return _Sizer(*request, from_declared=True).run()
    return sizing


class _Sizer:
    """One call of `size_pod`."""

    def __init__(
        self,
        pod: Pod,
        autoscaler: Autoscaler,
        settings: ResolvedSettings,
        constraints: Constraints,
        purpose: Purpose,
        unboost: Collection[str],
        *,
        from_declared: bool,
    ) -> None:
        self.pod, self.autoscaler, self.settings = pod, autoscaler, settings
        self.constraints, self.purpose = constraints, purpose
        self.in_place = purpose is Purpose.RESIZE or purpose is Purpose.UNBOOST
        self.applies = autoscaler.mode is not UpdateMode.OFF
        self.entries = autoscaler.recommendation_for(pod) if self.applies else EMPTY
        if purpose is Purpose.UNBOOST:
            self.sizable = [c for c in pod.long_running_containers if c.name in unboost]
        else:
            self.sizable = sizable_containers(
                pod,
                constraints.template,
                injected_too=settings.general.size_injected_sidecars,
                at_admission=purpose is Purpose.ADMISSION,
            )
        rules = constraints.limit_rules
        self.present = {c.name: with_defaults(c.resources, rules) for c in pod.containers}
        self.declared, self.pod_level = self.present, pod.pod_resources
        if from_declared:
            self.declared = {
                c.name: declared_resources(pod, c, constraints) for c in pod.containers
            }
            self.pod_level = declared_pod_resources(pod, constraints.template)

    def run(self) -> Sizing:
        frames = [self._frame(resource) for resource in RESOURCES]
        # As upstream does, Plumb makes a pod fit a LimitRange that would refuse it as declared.
        rescue = (
            self.applies
            and not self.in_place
            and bool(self.entries)
            and any(frame.outside_pod_range() for frame in frames)
        )
        slots = [self._size(frame, rescue=rescue) for frame in frames]
        written: dict[str, str] = {}
        if self.purpose is Purpose.ADMISSION and self.constraints.boost_enabled:
            written = self._boost(frames[0], slots[0])
        needs_recreation = self._hold_to_resize_rules(frames) if self.in_place else ""
        refusal = self._refusal(frames)
        frozen = self.in_place and (refusal or self._immutable)
        containers = tuple(
            container_sizing(container, self._base(container), own, frozen=bool(frozen))
            for container, *own in zip(self.sizable, *slots, strict=True)
        )
        if any(container.changed for container in containers):
            written |= self._remember_declared()
        return Sizing(containers, written, refusal, needs_recreation)

    def _frame(self, resource: str) -> Frame:
        constraints, rules = self.constraints, self.constraints.limit_rules
        # In place, whatever Plumb does not move stays as it is now.
        starts = self.present if self.in_place else self.declared
        slots = []
        for container in self.pod.containers:
            size = Size.of(starts[container.name], resource)
            slots.append(Slot(container, resource, size, size))
        for container in constraints.injected:
            size = Size.of(container.resources, resource)
            slots.append(Slot(container, resource, size, size))
        fits = self.settings.general.fit_to_cluster
        return Frame(
            resource,
            slots,
            rules.container.get(resource, UNBOUNDED),
            rules.pod.get(resource, UNBOUNDED),
            Size.of(self.pod_level, resource),
            self.pod.overhead.get(resource, 0),
            [cap for cap in constraints.caps if cap.resource == resource] if fits else (),
        )

    def _size(self, frame: Frame, *, rescue: bool) -> list[Slot]:
        """Find the steady size of one resource. Return the sizable containers' slots."""
        by_name = {slot.container.name: slot for slot in frame.slots}
        slots = [by_name[container.name] for container in self.sizable]
        for slot in slots:
            self._aim(slot, frame, rescue=rescue)
        aimed = [slot.request for slot in slots]
        if rescue:
            scale_into_pod_range(frame)
        fit_totals(frame)
        for slot, request in zip(slots, aimed, strict=True):
            settle_bounds(slot, request)
        return slots

    def _aim(self, slot: Slot, frame: Frame, *, rescue: bool) -> None:
        name, resource = slot.container.name, slot.resource
        policy, settings = self.autoscaler.policy_for(name), self.settings.of(name)
        entry = self.entries.get(name)
        target: Amount | None = entry.target.get(resource) if entry else None
        controlled = self.applies and policy.enabled and resource in policy.controlled_resources
        if controlled and not self._withheld(slot, target):
            if (
                entry
                and target is not None
                and max(target, policy.min_allowed.get(resource, 0)) > 0
            ):
                if self._restarts_for_unboost(slot):
                    return
                self._release(slot, frame)
                slot.target = target
                slot.lower_bound = entry.lower_bound.get(resource)
                slot.upper_bound = entry.upper_bound.get(resource)
                aim(slot, target, frame, entry.memory_limit_floor if resource == MEMORY else 0)
                return
            least = policy.min_allowed.get(resource, 0)
            outside = not least <= slot.request <= policy.max_allowed.get(resource, MAX_INT64)
            clamp = outside and settings.clamp_unrecommended and not self.in_place
            if clamp or (rescue and slot.request):
                self._release(slot, frame)
                aim(slot, slot.request, frame)
        if self.purpose is Purpose.UNBOOST and resource == CPU:
            self._restore(slot, frame)

    def _withheld(self, slot: Slot, target: Amount | None) -> bool:
        withheld = self.constraints.withheld
        if not withheld or self.settings.general.override_hpa:
            return False
        cause = withheld.get((slot.container.name, slot.resource))
        cause = cause or withheld.get((ANY_CONTAINER, slot.resource))
        if cause and target is not None:
            slot.record(REQUEST, target, slot.request, Reason.HPA, cause)
        return cause is not None

    def _restarts_for_unboost(self, slot: Slot) -> bool:
        return (
            self.purpose is Purpose.UNBOOST
            and slot.resource == MEMORY
            and MEMORY in slot.container.restarts_on_resize
        )

    def _release(self, slot: Slot, frame: Frame) -> None:
        name = slot.container.name
        policy, settings = self.autoscaler.policy_for(name), self.settings.of(name)
        if self.in_place:
            declared, limit = Size.of(self.declared[name], slot.resource), slot.size.limit
            follows = limit and declared.limit and not keeps_limit(policy, settings, slot.resource)
            if follows or declared.limit == limit:
                slot.start = slot.size = declared
        release(slot, policy, settings, frame)

    def _restore(self, slot: Slot, frame: Frame) -> None:
        """End a boost that no recommendation replaces. A resize cannot remove a value."""
        declared = Size.of(self.declared[slot.container.name], CPU)
        if declared.request is not None and (declared.limit is None) == (slot.size.limit is None):
            self._release(slot, frame)
            slot.start = slot.size = declared

    def _boost(self, frame: Frame, slots: list[Slot]) -> dict[str, str]:
        most = self.constraints.max_cpu_boost
        names = (
            s.container.name for s in boost_cpu(frame, slots, self.autoscaler, self.settings, most)
        )
        return {
            annotations.boost_annotation(name): annotations.format_resources(self.declared[name])
            for name in names
        }

    @property
    def _immutable(self) -> str:
        return in_place.why_not_resizable(self.pod, self.constraints.limit_rules)

    def _hold_to_resize_rules(self, frames: list[Frame]) -> str:
        for frame in frames:
            in_place.keep_memory_limits_safe(frame, self.entries)
        moved = any(
            slot.policy and slot.size != Size.of(slot.container.resources, slot.resource)
            for frame in frames
            for slot in frame.slots
        )
        return (self._immutable or in_place.keep_qos_class(self.pod, frames)) if moved else ""

    def _refusal(self, frames: list[Frame]) -> str:
        if self.purpose is not Purpose.ADMISSION or self.constraints.limit_rules.pod:
            for frame in frames:
                if violation := frame.violation():
                    return f"the pod's {frame.resource} would not be within {violation.cause}"
        return ""

    def _base(self, container: Container) -> Resources:
        """Return what the container has wherever Plumb sets nothing."""
        if self.purpose is Purpose.REPLACEMENT and container.role is not Role.INIT:
            return self.declared[container.name]
        return container.resources

    def _remember_declared(self) -> Mapping[str, str]:
        owner = self.pod.owner
        if owner is None or is_built_in(owner.kind, owner.api_version):
            return EMPTY
        declared = {c.name: self.declared[c.name] for c in self.pod.long_running_containers}
        return {annotations.DECLARED_RESOURCES: annotations.format_declared_resources(declared)}
