"""Ties the autoscalers that one recommender serves, and their pods, to histories."""

from collections import Counter

from msgspec.structs import replace

from plumb_common.cluster import Cluster
from plumb_common.model import Autoscaler, ContainerPolicy
from plumb_common.objects.meta import EMPTY, Ref
from plumb_common.objects.pod import Pod, Role
from plumb_common.objects.workload import Workload
from plumb_common.parts import SHARED, has_heir, part_of
from plumb_common.quantity import CPU, MEMORY, RESOURCES
from plumb_common.settings import Granularity, ResolvedSettings
from plumb_recommender.model.history import Histories
from plumb_recommender.model.kills import kills_in
from plumb_recommender.model.parameters import Parameters
from plumb_recommender.model.plausibility import most_usage
from plumb_recommender.model.resumption import resume_slot
from plumb_recommender.model.table import Table
from plumb_recommender.model.tracked import History, Member, Tracked
from plumb_recommender.model.tuning import Tuning, tune, wants_whole_cores


class Fleet:
    def __init__(self, cluster: Cluster, parameters: Parameters, *, per_vpa_config: bool = True):
        self.cluster = cluster
        self.histories = Histories(parameters)
        self.tracked: dict[Ref, Tracked] = {}
        self.readings = Table(
            active=(),
            request=(2,),
            most_usage=(2,),  # that a reading can truly show
            usage=(2,),
            read_at=(),
            stamp=(),  # of the last reading, by its source's clock
            skewed=(),  # readings in a row that were stamped too far ahead; negative is behind
            resizable=(2,),
            overruled=(),
        )
        self.histories.slots.add(self.readings)
        # Containers read, by role and whether their resources came from the pod's status.
        self.resource_reads: Counter[tuple[Role, bool]] = Counter()
        self._per_vpa_config = per_vpa_config
        self._members: dict[str, dict[str, tuple[Member, ...]]] = {}

    def track(self, autoscaler: Autoscaler) -> Tracked:
        key = autoscaler.key
        self.tracked[key] = Tracked(key, autoscaler, self.cluster.settings_of(autoscaler))
        return self.tracked[key]

    def holds(self, tracked: Tracked) -> bool:
        """False once it has been forgotten, as it may be during any await."""
        return self.tracked.get(tracked.key) is tracked

    def part(self, tracked: Tracked, name: str) -> Tracked:
        if name == SHARED:
            return tracked
        if name not in tracked.parts:
            view = _seen_by(name, tracked.autoscaler)
            tracked.parts[name] = Tracked(tracked.key, view, tracked.settings, part=name)
        return tracked.parts[name]

    def forget(self, tracked: Tracked) -> None:
        for part in list(tracked.parts):
            self.drop_part(tracked, part)
        self._release(tracked)
        del self.tracked[tracked.key]

    def drop_part(self, tracked: Tracked, name: str) -> None:
        self._release(tracked.parts.pop(name))

    def _release(self, tracked: Tracked) -> None:
        for member in list(tracked.members.values()):
            self._dismiss(tracked, member)
        for container in list(tracked.histories):
            self.drop_history(tracked, container)
        tracked.containers, tracked.restored, tracked.loaded = {}, False, False

    def drop_history(self, tracked: Tracked, container: str) -> None:
        self.histories.rows.release(tracked.histories.pop(container).row)

    def members_named(self, namespace: str, pod: str) -> tuple[Member, ...]:
        members = self._members.get(namespace)
        return members.get(pod, ()) if members else ()

    def history(self, tracked: Tracked, container: str) -> History:
        if container not in tracked.histories:
            row = self.histories.new_row(self.tuning_of(tracked, container))
            tracked.histories[container] = History(row)
        return tracked.histories[container]

    def tuning_of(self, tracked: Tracked, container: str) -> Tuning:
        policy = tracked.autoscaler.policy_for(container)
        return tune(
            self.histories.parameters,
            tracked.settings.of(container),
            policy if self._per_vpa_config else _without_gated_fields(policy),
            containers=len(tracked.containers) or 1,
            whole_cores=wants_whole_cores(tracked.autoscaler, container),
            mean_cpu=bool(tracked.autoscaler.katalyst and tracked.autoscaler.katalyst.mean_cpu),
        )

    def sync(self, tracked: Tracked) -> None:
        """Catch up with the autoscaler's spec, settings and pods as the caches have them."""
        before, ownership = tracked.autoscaler, self.cluster.ownership
        autoscaler = self.cluster.autoscaler(tracked.key) or before
        settings = self.cluster.settings_of(autoscaler)
        workload = ownership.workload(autoscaler.target) if autoscaler.target else None
        pods = ownership.pods_under(autoscaler.target) if autoscaler.target else []
        self._follow(tracked, autoscaler, settings, workload, pods)
        if tracked.parts or settings.general.granularity is Granularity.POD:
            self._sync_parts(tracked, pods, rewritten=autoscaler is not before)

    def _sync_parts(self, tracked: Tracked, pods: list[Pod], *, rewritten: bool) -> None:
        by_part: dict[Tracked, list[Pod]] = {}
        for pod in pods if tracked.is_per_pod else ():
            if tracked.sizes_apart(pod) and (has_heir(pod) or not pod.finished):
                by_part.setdefault(self.part(tracked, part_of(pod)), []).append(pod)
        for name, part in tracked.parts.items():
            view = _seen_by(name, tracked.autoscaler) if rewritten else part.autoscaler
            self._follow(part, view, tracked.settings, tracked.workload, by_part.get(part, []))
            tracked.unlearnt += part.unlearnt
            part.unlearnt = ()
        self._mark_overruled(tracked)

    def _mark_overruled(self, tracked: Tracked) -> None:
        """Of the two histories that a container may feed, mark the one that does not size it."""
        overruled = self.readings["overruled"]
        for name, member in tracked.members.items():
            part = tracked.parts.get(part_of(member.pod))
            twin = part.members.get(name) if part else None
            for container, slot in member.slots.items():
                own = bool(part and twin and container in part.autoscaler.recommendation)
                overruled[slot] = own
                if twin:
                    overruled[twin.slots[container]] = not own

    def _follow(
        self,
        tracked: Tracked,
        autoscaler: Autoscaler,
        settings: ResolvedSettings,
        workload: Workload | None,
        pods: list[Pod],
    ) -> None:
        before, tracked.autoscaler = tracked.autoscaler, autoscaler
        respecified = (
            settings is not tracked.settings
            or autoscaler.generation != before.generation
            or autoscaler.annotations != before.annotations
            or not tracked.containers
        )
        changed = respecified or workload is not tracked.workload
        tracked.settings, tracked.workload = settings, workload

        for pod in pods:
            member = tracked.members.get(pod.name)
            if member is None or member.pod is not pod:
                self._admit(tracked, pod)
                changed = True
        if len(tracked.members) > len(pods):
            for name in tracked.members.keys() - {pod.name for pod in pods}:
                self._dismiss(tracked, tracked.members[name])
            changed = True
        if changed:
            tracked.due_as = None
            tracked.pods = sum(pod.active for pod in pods)
            self._choose_containers(tracked, pods, retune=respecified)
        tracked.loaded = True

    def _admit(self, tracked: Tracked, pod: Pod) -> None:
        member = tracked.members.get(pod.name)
        if member and member.pod.uid != pod.uid:
            self._dismiss(tracked, member)
            member = None
        if member is None:
            member = tracked.members[pod.name] = Member(tracked.key, pod, {})
            named = self._members.setdefault(pod.namespace, {})
            named[pod.name] = (*named.get(pod.name, ()), member)
            tracked.unlearnt += tuple(kills_in(pod, possible_too=True))
        member.pod = pod
        for container in pod.long_running_containers:
            slot = member.slots.get(container.name)
            if slot is None:
                history = self.history(tracked, container.name)
                slot = member.slots[container.name] = resume_slot(self.histories, history, pod)
            resources = pod.resources_in_force(container)
            self.resource_reads[container.role, resources is not container.resources] += 1
            memory = resources.requests.get(MEMORY, 0)
            self.readings["active"][slot] = pod.active
            self.readings["request"][slot] = resources.requests.get(CPU, 0), memory
            self.readings["most_usage"][slot] = most_usage(resources, container.resources)
            self.histories.containers["allowance"][slot] = resources.limits.get(MEMORY) or memory
            self.histories.containers["cpu_limit"][slot] = resources.limits.get(CPU, 0)
            status = pod.status_of(container.name)
            self.histories.containers["started"][slot] = (status and status.running_since) or 0
            # Only a kubelet that can resize reports a container's resources.
            reported = status is not None and status.resources is not None
            self.readings["resizable"][slot] = [
                reported and resource not in container.restarts_on_resize for resource in RESOURCES
            ]

    def _dismiss(self, tracked: Tracked, member: Member) -> None:
        pod = tracked.members.pop(member.pod.name).pod
        for slot in member.slots.values():
            self.histories.slots.release(slot)
        named = self._members[pod.namespace]
        if others := tuple(other for other in named.pop(pod.name) if other is not member):
            named[pod.name] = others
        elif not named:
            del self._members[pod.namespace]

    def _choose_containers(self, tracked: Tracked, pods: list[Pod], *, retune: bool) -> None:
        """Recommend for the containers that exist today; with no pod to tell, for those known."""
        witnesses = [pod for pod in pods if pod.active] or pods
        template = tracked.workload.containers if tracked.workload else ()
        names = {container.name for container in template if container.role is not Role.INIT}
        names.update(*(tracked.members[pod.name].slots for pod in witnesses))
        if not witnesses:
            names.update(tracked.autoscaler.recommendation)
        enabled = sorted(name for name in names if tracked.autoscaler.policy_for(name).enabled)
        if retune or enabled != list(tracked.containers):
            tracked.containers = {name: self.history(tracked, name) for name in enabled}
            for container, history in tracked.histories.items():
                tuning = self.tuning_of(tracked, container)
                tracked.must_publish |= history.tuning_hash not in (0, hash(tuning))
                history.tuning_hash = hash(tuning)
                self.histories.tune(history.row, tuning)


def _seen_by(part: str, autoscaler: Autoscaler) -> Autoscaler:
    published = autoscaler.parts.get(part)
    return replace(autoscaler, recommendation=published.own if published else EMPTY, parts=EMPTY)


def _without_gated_fields(policy: ContainerPolicy) -> ContainerPolicy:
    return replace(
        policy,
        oom_bump_ratio=None,
        oom_min_bump=None,
        memory_interval=None,
        memory_interval_count=None,
    )
