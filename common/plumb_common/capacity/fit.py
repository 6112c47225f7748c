"""How large a pod may be, and whether there is room for it to grow now."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from plumb_common.capacity.cap import Cap
from plumb_common.capacity.flags import CapacityFlags
from plumb_common.capacity.node_caps import allowed_shapes, node_caps, vacancy_caps
from plumb_common.capacity.occupancy import Size, resident_key
from plumb_common.capacity.pod_totals import applied_totals, pod_totals, written_totals
from plumb_common.capacity.quotas import Claims, Quotas
from plumb_common.capacity.room import (
    Reservations,
    Room,
    describe_size,
    room_on_any_node,
    room_on_new_node,
    room_on_own_node,
)
from plumb_common.capacity.shapes import Shapes
from plumb_common.capacity.supply import Supply
from plumb_common.capacity.topology import Topology
from plumb_common.cluster import Cluster
from plumb_common.model import Autoscaler
from plumb_common.objects.node import Node
from plumb_common.objects.pod import NO_RESOURCES, Pod, Resources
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
        requests = (wanted or _recommended_totals(pod, autoscaler)).requests
        # At admission, a node name was written in the template and binds for good.
        pinned_to = self._pinned_to(pod) if stored else self.nodes.get("", pod.node)
        allowed = allowed_shapes(self._shapes, pod, pinned_to, requests)
        # A size that no node has accepted proves nothing, unless the user wrote it.
        unplaced = stored is not None and not stored.node
        ownership = self._cluster.ownership
        current = Size(0, 0) if unplaced else Size.of(applied_totals(stored or pod).requests)
        if unplaced or (replaced and stored):
            written = Size.of(written_totals(pod, ownership, defaults).requests)
            current = Size(*map(max, current, written))
        caps = node_caps(self._shapes, pod, allowed, Size.of(requests), current)
        daemon_set = resident_key(pod)
        if daemon_set and len(allowed) == 1 and (stored is None or unplaced):
            siblings = ownership.pods_owned_by(daemon_set)
            caps += vacancy_caps(self._shapes, allowed[0].example, siblings, current)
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

    def _node_room(
        self, pod: Pod, wanted: Resources, reserved: Reservations, now: float, *, in_place: bool
    ) -> Room:
        shapes, requests, size = self._shapes, wanted.requests, Size.of(wanted.requests)
        own = self.nodes.get("", pod.node)
        no_larger = Size.of(applied_totals(pod).requests).holds(size)
        if (no_larger and (in_place or own is None)) or not len(self.nodes):
            return Room()
        if own and (in_place or self._pinned_to(pod)):
            room = room_on_own_node(shapes, pod, own, requests, reserved, in_place=in_place)
            reason = f"node {own.name} has no room for {describe_size(size)}"
            return room or Room(reason, lacking=f"on node {own.name}")
        allowed = allowed_shapes(shapes, pod, None, requests)
        tied = self._topology.filter_for(pod, reserved.moves)
        if room := room_on_any_node(shapes, pod, own, allowed, requests, reserved, tied):
            return room
        survey = self.supply.survey(now)
        return room_on_new_node(shapes, survey, pod, allowed, requests, reserved, tied)

    def _pinned_to(self, pod: Pod) -> Node | None:
        """Return the running pod's node, if its replacement can have no other."""
        owner = (
            self._cluster.ownership.workload(pod.owner.ref(pod.namespace)) if pod.owner else None
        )
        pinned = resident_key(pod) or (owner and owner.node)
        return self.nodes.get("", pod.node) if pinned else None

    def _stored(self, pod: Pod) -> Pod | None:
        stored = self._cluster.pods.get(pod.namespace, pod.name)
        return stored if stored and stored.uid == pod.uid else None


def _recommended_totals(pod: Pod, autoscaler: Autoscaler) -> Resources:
    recommendation = autoscaler.recommendation_for(pod)
    proposed = {
        container.name: Resources({**container.resources.requests, **entry.target})
        for container in pod.long_running_containers
        if (entry := recommendation.get(container.name))
    }
    return pod_totals(pod, proposed)
