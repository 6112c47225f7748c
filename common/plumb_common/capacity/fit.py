"""How large a pod may be, and whether there is room for it to grow now."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from plumb_common.capacity.cap import Cap
from plumb_common.capacity.flags import CapacityFlags
from plumb_common.capacity.node_caps import LARGEST_FARGATE_POD, allowed_shapes, caps_at, node_caps
from plumb_common.capacity.occupancy import Size, demand, resident_key
from plumb_common.capacity.placement import accepts_now
from plumb_common.capacity.pod_totals import (
    applied_requests,
    pod_totals,
    recommended_requests,
    written_totals,
)
from plumb_common.capacity.quotas import Claims, Quotas
from plumb_common.capacity.room import (
    Reservations,
    Room,
    describe_size,
    fits,
    room_on_any_node,
    room_on_new_node,
    room_on_own_node,
)
from plumb_common.capacity.shapes import Shape, Shapes
from plumb_common.capacity.supply import Supply
from plumb_common.capacity.topology import Moves, Topology
from plumb_common.capacity.vacancy import best_share, nodes_are_full, vacancies
from plumb_common.cluster import Cluster
from plumb_common.model import Autoscaler
from plumb_common.objects.node import Node
from plumb_common.objects.pod import NO_RESOURCES, Pod, Resources
from plumb_common.objects.workload import Workload
from plumb_common.quantity import RESOURCES, Amounts
from plumb_common.store import Store


class Fit:
    """Fill it with `plumb_common.kube.capacity.fit_informers`, or put records in its stores."""

    def __init__(self, cluster: Cluster, flags: CapacityFlags) -> None:
        self.supply = Supply(flags)
        self._cluster = cluster
        self._shapes = Shapes(cluster, self.supply)
        self._quotas = Quotas(cluster, self.supply.nodes)
        self._topology = Topology(cluster, self.supply.nodes)
        self.nodes = self.supply.nodes
        self.volumes = self._topology.volumes
        self.quotas = self._quotas.store

    @property
    def stores(self) -> list[Store[Any]]:
        """The stores that are watched whole; `supply.statuses` is watched by name."""
        return [self.nodes, self.volumes, self.quotas, self.supply.node_pools]

    def caps_for(
        self,
        pod: Pod,
        autoscaler: Autoscaler,
        wanted: Resources | None = None,
        defaults: Resources = NO_RESOURCES,
        *,
        replaced: bool = False,
    ) -> Sequence[Cap]:
        """Return every ceiling on the pod's `pod_totals`; several may bound the same value.

        `wanted` is the totals before capping, by default those of the recommendation. It picks
        among node shapes. A pod that the cluster does not hold yet is taken to be at admission.
        `defaults` are the LimitRanges', which a template does not show. With `replaced`, the caps
        are those of a running pod's successor.
        """
        stored = self._stored(pod)
        recommendation = autoscaler.recommendation_for(pod)
        requests = wanted.requests if wanted else recommended_requests(pod, recommendation)
        # At admission, a node name was written in the template and binds for good.
        pinned_to = self._pinned_to(pod) if stored else self.nodes.get("", pod.node)
        allowed = allowed_shapes(self._shapes, pod, pinned_to, requests)
        # A size that no node has accepted proves nothing, unless the user wrote it.
        unplaced = stored is not None and not stored.node
        ownership = self._cluster.ownership
        current = Size(0, 0) if unplaced else Size.of(applied_requests(stored or pod))
        if unplaced or (replaced and stored):
            written = Size.of(written_totals(pod, ownership, defaults).requests)
            current = Size(*map(max, current, written))
        caps = node_caps(self._shapes, pod, allowed, Size.of(requests), current)
        if stored is None or unplaced:
            caps += self._vacancy_caps(pod, autoscaler, allowed, requests, current)
        return [
            *caps,
            *self._quotas.caps(
                stored or pod, autoscaler, defaults, exists=stored is not None, replaced=replaced
            ),
        ]

    def room_for(
        self,
        pod: Pod,
        wanted: Resources,
        reserved: Reservations,
        now: float,
        *,
        in_place: bool = False,
    ) -> Room:
        """Tell whether the pod's replacement, with these `pod_totals`, has somewhere to go.

        The result is false if not, and its `reason` says why. Make one Reservations for each pass,
        and `add` the result on acting. With `in_place`, only the pod's own node will do.
        """
        if short := self._quotas.shortage(pod, wanted, reserved.on_quotas, in_place=in_place):
            quota = f"ResourceQuota {short.quota}"
            return Room(f"{quota} {short.why}", lacking=f"in {quota}")
        room = self._node_room(pod, wanted, reserved, now, in_place=in_place)
        claims = self._quotas.claims(pod, wanted, in_place=in_place)
        waits = not in_place and self._quotas.successor_waits(pod, wanted, reserved.on_quotas)
        return replace(room, on_quotas=claims, successor_waits=waits)

    def quota_growth(self, pod: Pod, wanted: Resources) -> Claims:
        """Return what the change adds to quotas once it is over."""
        return self._quotas.claims(pod, wanted, in_place=True)

    def is_crowded_out(self, pod: Pod) -> bool:
        """Whether no node has room for a Pending pod, but one would at its template's size."""
        requests = pod_totals(pod).requests
        written = Size.of(written_totals(pod, self._cluster.ownership, NO_RESOURCES).requests)
        allowed = allowed_shapes(self._shapes, pod, None, requests)
        free, size = self._vacancies(pod, allowed, requests).values(), Size.of(requests)
        least = Size(*map(min, written, size))
        return any(room.holds(least) for room in free) and not any(r.holds(size) for r in free)

    def node_may_come(self, pod: Pod, now: float) -> bool:
        """Whether a node for a Pending pod is on its way, or can be added."""
        requests, survey = pod_totals(pod).requests, self.supply.survey(now)
        allowed = allowed_shapes(self._shapes, pod, None, requests)
        groups = filter(None, (survey.groups.get(shape.pool) for shape in allowed))
        if any(g.scalable and g.size > sum(node.ready for node in g.nodes) for g in groups):
            return True
        tied = self._topology.filter_for(pod, Moves())
        return bool(
            room_on_new_node(self._shapes, survey, pod, allowed, requests, Reservations(), tied)
        )

    def _vacancy_caps(
        self, pod: Pod, autoscaler: Autoscaler, allowed: list[Shape], wanted: Amounts, written: Size
    ) -> list[Cap]:
        if resident_key(pod) and len(allowed) == 1:  # No other node can take it.
            node = allowed[0].example
            free = vacancies(self._shapes.occupancy, [node], self._siblings(pod))
            return caps_at(free[node.name], written, f"the free room on node {node.name}")
        if not nodes_are_full(autoscaler):
            return []
        owner, size = self._owner(pod), Size.of(wanted)
        active = [sibling for sibling in self._siblings(pod) if sibling.active]
        replicas = max((owner and owner.replicas) or 0, len(active))
        lacking = max(replicas - sum(bool(sibling.node) for sibling in active), 1)
        least = Size(*map(min, written, size))
        share = best_share(self._vacancies(pod, allowed, wanted), lacking, least, size)
        return caps_at(share, written, "the free room on nodes") if share else []

    def _vacancies(self, pod: Pod, allowed: list[Shape], requests: Amounts) -> dict[str, Size]:
        """Return the free room of the nodes where only CPU or memory may keep the pod out."""
        rest = demand({name: each for name, each in requests.items() if name not in RESOURCES})
        nothing = Reservations()
        tied = self._topology.filter_for(pod, nothing.moves)
        nodes = (
            node
            for shape in allowed
            for node in shape.nodes.values()
            if accepts_now(node, pod.placement)
            and fits(self._shapes, node, rest, nothing)
            and (tied is None or tied(node))
        )
        return vacancies(self._shapes.occupancy, nodes, self._siblings(pod))

    def _owner(self, pod: Pod) -> Workload | None:
        return self._cluster.ownership.workload(pod.owner.ref(pod.namespace)) if pod.owner else None

    def _siblings(self, pod: Pod) -> Collection[Pod]:
        ownership = self._cluster.ownership
        return ownership.pods_owned_by(pod.owner.ref(pod.namespace)) if pod.owner else ()

    def _node_room(
        self, pod: Pod, wanted: Resources, reserved: Reservations, now: float, *, in_place: bool
    ) -> Room:
        shapes, requests, size = self._shapes, wanted.requests, Size.of(wanted.requests)
        own = self.nodes.get("", pod.node)
        no_larger = Size.of(applied_requests(pod)).holds(size)
        if (no_larger and (in_place or own is None)) or not len(self.nodes):
            return Room()
        if pod.placement.on_fargate and not in_place:
            offered = LARGEST_FARGATE_POD.holds(size)
            return Room("" if offered else f"Fargate offers no node for {describe_size(size)}")
        tied = None if in_place else self._topology.filter_for(pod, reserved.moves)
        if own and (in_place or self._pinned_to(pod) or self._topology.pins(pod)):
            room = room_on_own_node(shapes, pod, own, requests, reserved, in_place=in_place)
            reason = f"node {own.name} has no room for {describe_size(size)}"
            if room and tied and not tied(own):
                room, reason = None, f"other pods' places keep the pod from node {own.name}"
            return room or Room(reason, lacking=f"on node {own.name}")
        allowed = allowed_shapes(shapes, pod, None, requests)
        if room := room_on_any_node(shapes, pod, own, allowed, requests, reserved, tied):
            return room
        survey = self.supply.survey(now)
        return room_on_new_node(shapes, survey, pod, allowed, requests, reserved, tied)

    def _pinned_to(self, pod: Pod) -> Node | None:
        """Return the running pod's node, if its replacement can have no other."""
        pinned = resident_key(pod) or ((owner := self._owner(pod)) and owner.node)
        return self.nodes.get("", pod.node) if pinned else None

    def _stored(self, pod: Pod) -> Pod | None:
        stored = self._cluster.pods.get(pod.namespace, pod.name)
        return stored if stored and stored.uid == pod.uid else None
