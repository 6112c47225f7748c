"""Whatever would start, scale or roll out without Plumb does so with it.

Falling short of the twin is not enough to blame Plumb, since the twin may have been luckier in the
order or the placement of its pods. Plumb is to blame if the pod that is kept out would start once
Plumb gave back the growth that it is free to give back.
"""

from tests.simulation import plumb
from tests.simulation.invariants.exemptions import may_evict, may_resize, mode_of
from tests.simulation.invariants.names import Invariant
from tests.simulation.kubernetes.resources import NOTHING, Resources, total
from tests.simulation.kubernetes.scheduler import suits


def kept_out(workload):
    """Return the pods that lack a node, or that admission refuses for their size."""
    refused = [owner.refused for owner in workload.owners if owner.refused]
    return [
        *(pod for pod in workload.pods if pod.unschedulable),
        *(pod for pod, error in refused if error.reason in ("ExceededQuota", "Invalid")),
    ]


def check_against_twin(world, play_twin):
    waiting = {name: pods for name, each in world.api.workloads.items() if (pods := kept_out(each))}
    if not waiting:  # Then the twin cannot be further for want of room.
        return
    twin = play_twin()
    world.api.reached["twin compared"] += 1
    for name, pods in waiting.items():
        ours, theirs = (_standing(each.api.workloads[name]) for each in (world, twin))
        if ours[0] < theirs[0] or ours[1] < theirs[1]:
            world.api.reached["behind the twin"] += 1
            shortfall = f"at rest, {name} has {_told(ours)}, and without Plumb {_told(theirs)}"
            for pod in pods:
                _blame(world, pod, shortfall)


def _standing(workload):
    ready = [pod for pod in workload.pods if pod.ready]
    updated = sum(pod.template is workload.template for pod in ready)
    return min(len(ready), workload.replicas), min(updated, workload.replicas)


def _told(standing):
    return "{} pods Ready and {} of them up to date".format(*standing)


def _blame(world, pod, shortfall):
    others = [each for each in world.api.pods.values() if each is not pod and each.active]
    if _would_start(world, pod, {each: _least(world, each, spare_used=True) for each in others}):
        world.report(Invariant.STARTS_ON_NODES if pod.uid else Invariant.STARTS_IN_QUOTA, shortfall)
    elif _would_start(world, pod, {each: _least(world, each, spare_used=False) for each in others}):
        conditions = (c for each in world.api.autoscalers.values() for c in each.conditions)
        if not any(map(plumb.names_memory_conflict, conditions)):
            world.report(Invariant.CONFLICT_NAMED, shortfall)


def _would_start(world, pod, charges):
    api, needs = world.api, pod.charge
    if mode_of(world, pod) != "Off":
        # A resize can lower a request, but cannot remove it.
        floor = Resources(1, 1) if pod.uid else NOTHING
        needs = needs.min(total(pod.declared.values()).max(floor))
    if not pod.uid and api.quota and api.quota.exceeded(total(charges.values()), needs):
        return False
    return any(
        total([needs, *(c for each, c in charges.items() if each.node == name)]).fits(
            node.allocatable
        )
        for name, node in api.nodes.items()
        if suits(node, pod)
    )


def _least(world, pod, *, spare_used):
    """Return what a pod would be charged with its growth given back, as far as Plumb is free to."""
    if pod.actuated is None or mode_of(world, pod) in ("Off", "Initial"):
        return pod.charge
    containers = {}
    for name, has in pod.actuated.items():
        used = world.recommender.bounds(pod, name)[1].memory if spare_used else 0
        floor = pod.declared[name].max(Resources(memory=used, memory_limit=used))
        # Nothing says how far a request that the template lacks would have to fall.
        amounts = zip(has, floor, pod.declared[name], strict=True)
        containers[name] = Resources(
            *(min(a, low) if declared else a for a, low, declared in amounts)
        )
    if may_resize(world, pod, containers) or may_evict(world, pod):
        return total(containers.values())
    # A resize that has not taken effect can be taken back without disturbing the pod.
    undone = may_resize(world, pod, pod.actuated)
    return total(pod.actuated.values()) if undone else pod.charge
