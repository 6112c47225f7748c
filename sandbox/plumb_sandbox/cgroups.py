"""What a kubelet writes to cgroups, and what it reports of them."""

from collections.abc import Iterable

from plumb_sandbox.api import Object
from plumb_sandbox.units import amount

_PAGE = 4096
_PERIOD = 100_000  # microseconds
# The least CPU that a cgroup can hold, in millicores.
_CPU_FLOORS = {"requests": 2, "limits": 10}


def memory_limit(resources: Object) -> int:
    """In bytes, or 0 for none."""
    return amount(resources.get("limits", {}), "memory")


def pod_memory_limit(containers: Iterable[tuple[Object, bool]]) -> int:
    """Of (resources, whether it runs alongside the others). 0 unless each container has a limit."""
    alongside = alone = 0
    for resources, runs_alongside in containers:
        if not (limit := memory_limit(resources)):
            return 0
        if runs_alongside:
            alongside += limit
        else:
            alone = max(alone, alongside + limit)
    return max(alongside, alone)


def files(memory_max: int, memory_current: int, millicores: int = 0) -> dict[str, str]:
    quota = max(millicores, _CPU_FLOORS["limits"]) * _PERIOD // 1000
    return {
        "memory.max": str(memory_max - memory_max % _PAGE) if memory_max else "max",
        "memory.current": str(memory_current),
        "cpu.max": f"{quota if millicores else 'max'} {_PERIOD}",
    }


def reported(actual: Object, allocated: Object) -> Object:
    """CPU under the floor shows as the floor, unless what is allocated is no more than that."""
    if actual == allocated:
        return actual
    shown = dict(actual)
    for side, floor in _CPU_FLOORS.items():
        held, wanted = (amount(each.get(side, {}), "cpu") for each in (actual, allocated))
        if 0 < held <= floor:
            cpu = allocated[side]["cpu"] if 0 < wanted <= floor else f"{floor}m"
            shown[side] = {**actual[side], "cpu": cpu}
    return shown
