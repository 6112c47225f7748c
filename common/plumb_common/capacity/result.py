"""Whether a pod fits, and the room that is set aside for pods that are about to come."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

from plumb_common.capacity.node_groups.headroom import NewNode
from plumb_common.capacity.nodes.topology import Moves, Placed
from plumb_common.objects.meta import EMPTY, Record, Ref
from plumb_common.objects.quota import QuotaKey
from plumb_common.quantity import Amount


class FitResult(Record):
    """True if there is room; else `reason` says why not. The rest is the room it would take."""

    reason: str = ""
    node: str = ""
    on_node: Mapping[str, int] = EMPTY
    new_node: NewNode | None = None
    move: Placed | None = None  # the evicted pod, and where its replacement is expected
    on_quotas: Mapping[tuple[Ref, QuotaKey], Amount] = EMPTY
    waits_for_quota: bool = False  # the replacement fits only once the evicted pod is gone
    lacking: str = "on any node"  # where there is no room, without the figures of `reason`

    def __bool__(self) -> bool:
        return not self.reason


class Reservations:
    """The room that is spoken for, although the caches do not show its pods yet."""

    def __init__(self, taken: Iterable[FitResult] = ()) -> None:
        self.on_nodes: dict[str, Counter[str]] = {}
        self.new_nodes: list[NewNode] = []
        self.on_quotas: dict[tuple[Ref, QuotaKey], Amount] = {}
        self.moves = Moves()
        # Searches that found no node, which a pod's siblings need not repeat.
        self.failed_searches: set[Hashable] = set()
        for room in taken:
            self.add(room)

    def on_node(self, name: str) -> Mapping[str, int]:
        return self.on_nodes.get(name, EMPTY)

    def add(self, room: FitResult) -> None:
        if room.node:
            self.on_nodes.setdefault(room.node, Counter()).update(room.on_node)
        if room.new_node:
            self.new_nodes.append(room.new_node)
        if room.move:
            self.moves.by_uid[room.move[0].uid] = room.move
        for key, amount in room.on_quotas.items():
            self.on_quotas[key] = self.on_quotas.get(key, 0) + amount
