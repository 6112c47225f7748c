"""Binds pods, oldest first, each to the least allocated node that holds it."""

from tests.simulation.kubernetes.resources import total


def suits(node, pod):
    return node.name == pod.pinned_to if pod.pinned_to else not node.unschedulable


def schedule(api):
    for pod in api.pods.values():
        if pod.node:
            continue
        load = {}
        for node in api.nodes.values():
            if suits(node, pod):
                requested = total(each.charge for each in (pod, *api.pods_on(node.name)))
                if requested.fits(has := node.allocatable):
                    load[node.name] = requested.cpu / has.cpu + requested.memory / has.memory
        if load:
            pod.node, pod.unschedulable = min(load, key=load.get), False
            api.update(pod)
        elif not pod.unschedulable:
            pod.unschedulable = True
            api.update(pod)
            api.note("Unschedulable", f"{pod.name} is Unschedulable")
