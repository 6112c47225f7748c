"""The largest node that a pod may run on."""

from plumb_common.capacity.cap import Cap
from plumb_common.capacity.nodes.index import CpuMemory
from plumb_common.capacity.nodes.shapes import NodeShape, NodeShapes
from plumb_common.objects.node import Node
from plumb_common.objects.pod import Pod
from plumb_common.quantity import CPU, GI, MEMORY, MI, RESOURCES, Amounts
from plumb_common.workloads.kinds import node_overhead_key

# Fargate adds 256 MB to a pod's memory for the kubelet, and offers up to 16 vCPU and 120 GB.
LARGEST_FARGATE_POD = CpuMemory(16_000, 120 * GI - 256 * MI)


def allowed_shapes(
    shapes: NodeShapes, pod: Pod, pinned_to: Node | None, wanted: Amounts
) -> list[NodeShape]:
    """Return the shapes that suit the pod and have its GPUs and other special resources."""
    found = [shapes.alone(pinned_to)] if pinned_to else shapes.suiting(pod.placement)
    for name, amount in wanted.items():
        if name not in RESOURCES:
            found = [shape for shape in found if shape.example.allocatable.get(name, 0) >= amount]
    return found


def room_in(shapes: NodeShapes, shape: NodeShape, pod: Pod) -> CpuMemory:
    """A DaemonSet's pod is part of the overhead, and must not be counted against itself."""
    if key := node_overhead_key(pod):
        node = shape.example
        return CpuMemory.of(node.allocatable).without(shapes.index.overhead(node, key))
    return shape.room


def node_caps(
    shapes: NodeShapes, pod: Pod, allowed: list[NodeShape], wanted: CpuMemory, current: CpuMemory
) -> list[Cap]:
    """Cap CPU and memory to one shape: the one that gives the most of what is wanted."""
    # Nodes hold growth back but never shrink a pod. One that is larger than every node in sight
    # runs on, or was written for, a pool that is cordoned or scaled to zero.
    kept = CpuMemory(*map(min, current, wanted))
    if pod.placement.on_fargate:
        return caps_at(LARGEST_FARGATE_POD, kept, "the largest size of a Fargate pod")
    # A pod that fits only a node out of service would be Pending, so such a node is a last resort.
    usable = [shape for shape in allowed if shape.in_service] or allowed
    options = [(room, shape) for shape in usable if min(room := room_in(shapes, shape, pod)) > 0]
    if not options:
        return []
    options = [option for option in options if option[0].holds(kept)] or options
    room, shape = max(options, key=lambda option: (score(option[0], wanted), option[1].title))
    return caps_at(room, kept, f"the size of {shape.title}")


def caps_at(room: CpuMemory, kept: CpuMemory, cause: str) -> list[Cap]:
    return [
        Cap(CPU, "requests", max(room.cpu, kept.cpu), cause),
        Cap(MEMORY, "requests", max(room.memory, kept.memory), cause),
    ]


def score(room: CpuMemory, wanted: CpuMemory) -> tuple[float, int, int]:
    cpu = room.cpu / wanted.cpu if wanted.cpu > room.cpu else 1.0
    memory = room.memory / wanted.memory if wanted.memory > room.memory else 1.0
    # Too little memory kills where too little CPU slows, so memory counts twice.
    return cpu * memory * memory, room.memory, room.cpu
