"""Whether a node has room for a pod now, or one can be added."""

from collections import Counter
from collections.abc import Hashable, Mapping

from msgspec import field

from plumb_common.capacity.node_caps import room_in
from plumb_common.capacity.occupancy import Size, demand
from plumb_common.capacity.placement import accepts_now, suits
from plumb_common.capacity.pod_totals import applied_requests, held_totals
from plumb_common.capacity.quotas import Claims
from plumb_common.capacity.shapes import Shape, Shapes
from plumb_common.capacity.supply import NewNode, Survey
from plumb_common.capacity.topology import Filter, Moves, Placed, new_node_like
from plumb_common.objects.meta import EMPTY, Record, Ref
from plumb_common.objects.node import Node
from plumb_common.objects.pod import Placement, Pod
from plumb_common.objects.quota import Line
from plumb_common.quantity import CPU, MEMORY, Amount, Amounts, describe_amount


class Room(Record):
    """True if there is room; else `reason` says why not. The rest is what it would take."""

    reason: str = ""
    node: str = ""
    on_node: Mapping[str, int] = EMPTY
    new_node: NewNode | None = None
    move: Placed | None = None  # the evicted pod, and where its replacement is expected
    on_quotas: Claims = field(default_factory=dict)
    successor_waits: bool = False  # for the pod's own part of a quota
    lacking: str = "on any node"  # where there is none, without the figures of `reason`

    def __bool__(self) -> bool:
        return not self.reason


class Reservations:
    """The room promised so far in one pass, which the caches do not show yet."""

    def __init__(self) -> None:
        self.on_nodes: dict[str, Counter[str]] = {}
        self.new_nodes: list[NewNode] = []
        self.on_quotas: dict[tuple[Ref, Line], Amount] = {}
        self.moves = Moves()
        # Searches that found nothing, which a pod's siblings need not repeat.
        self.fruitless: set[Hashable] = set()

    def add(self, room: Room) -> None:
        if room.node:
            self.on_nodes.setdefault(room.node, Counter()).update(room.on_node)
        if room.new_node:
            self.new_nodes.append(room.new_node)
        if room.move:
            self.moves.by_uid[room.move[0].uid] = room.move
        for key, amount in room.on_quotas.items():
            self.on_quotas[key] = self.on_quotas.get(key, 0) + amount


def room_on_own_node(
    shapes: Shapes,
    pod: Pod,
    node: Node,
    wanted: Amounts,
    reserved: Reservations,
    *,
    in_place: bool = False,
) -> Room | None:
    # A Deferred resize is among what the node holds, although there was no room for it. So a node
    # can be over-full, and then has no room even for a smaller replacement.
    held, applied = demand(held_totals(pod).requests), demand(applied_requests(pod))
    growth = {
        name: amount - held.get(name, 0)
        for name, amount in demand(wanted).items()
        if amount > applied.get(name, 0) or not in_place
    }
    more = {name: amount for name, amount in growth.items() if amount > 0}
    if not in_place:
        if not _takes(node, pod.placement):
            return None
        for name, amount in _wanted_by_rivals(shapes, node, Size.of(held))._asdict().items():
            if name in growth:
                growth[name] += amount
    if not fits(shapes, node, growth, reserved):
        return None
    return Room(node=node.name, on_node=more, move=None if in_place else (pod, node))


def _wanted_by_rivals(shapes: Shapes, node: Node, vacated: Size) -> Size:
    """Pending pods that an eviction makes room for are ahead of the replacement in the queue."""
    free, wanted = shapes.occupancy.free(node), Size(0, 0)
    for (placement, size), count in shapes.occupancy.waiting.items():
        if free.plus(vacated).holds(size) and not free.holds(size) and _takes(node, placement):
            wanted = wanted.plus(size, count)
    return wanted


def _takes(node: Node, placement: Placement) -> bool:
    return suits(node, placement) and accepts_now(node, placement)


def room_on_any_node(
    shapes: Shapes,
    pod: Pod,
    own: Node | None,
    allowed: list[Shape],
    wanted: Amounts,
    reserved: Reservations,
    tied: Filter | None,
) -> Room | None:
    placement, needed = pod.placement, demand(wanted)
    room = room_on_own_node(shapes, pod, own, wanted, reserved) if own else None
    if own and room and (tied is None or tied(own)):
        return room
    for shape in allowed:
        search = (shape, placement.tolerations, frozenset(needed.items()))
        if search in reserved.fruitless or not Size.of(shape.example.allocatable).holds(
            Size.of(wanted)
        ):
            continue
        roomy = False
        for node in shape.nodes.values():
            if fits(shapes, node, needed, reserved) and accepts_now(node, placement):
                roomy = True
                if node is not own and (tied is None or tied(node)):
                    return Room(node=node.name, on_node=needed, move=(pod, node))
        if not roomy:
            reserved.fruitless.add(search)
    return None


def room_on_new_node(
    shapes: Shapes,
    survey: Survey,
    pod: Pod,
    allowed: list[Shape],
    wanted: Amounts,
    reserved: Reservations,
    tied: Filter | None,
) -> Room:
    size = Size.of(wanted)
    obstacles = set()
    for shape in allowed:
        group = survey.groups.get(shape.pool)
        if not (group and group.scalable and room_in(shapes, shape, pod).holds(size)):
            continue
        if shape.template is None:
            obstacles.add(f"node group {group.name} has no Ready node")
            continue
        # Only where the group has nodes now is it known to be able to add one.
        added = map(new_node_like, shape.nodes.values())
        node = next((n for n in added if suits(n, pod.placement) and (not tied or tied(n))), None)
        if node is None:
            continue
        headroom = survey.headroom(group, shape.template, reserved.new_nodes)
        if headroom.nodes != 0:
            return Room(new_node=NewNode(group.name, shape.template), move=(pod, node))
        obstacles.add(f"node group {group.name} is held by {headroom.limited_by}")
    why = (
        "; ".join(sorted(obstacles)[:3]) or "no node group that would hold it is known to scale up"
    )
    given = ", given its volumes and other pods' places," if tied else ""
    full = f"no node that the pod may run on{given} has room for {describe_size(size)}"
    return Room(f"{full}, and {why}")


def describe_size(size: Size) -> str:
    return f"{describe_amount(CPU, size.cpu)} CPU and {describe_amount(MEMORY, size.memory)} memory"


def fits(shapes: Shapes, node: Node, needed: Mapping[str, int], reserved: Reservations) -> bool:
    taken = shapes.occupancy.taken(node.name)
    promised = reserved.on_nodes.get(node.name, EMPTY)
    for name, amount in needed.items():
        if amount + taken.get(name, 0) + promised.get(name, 0) > node.allocatable.get(name, 0):
            return False
    return True
