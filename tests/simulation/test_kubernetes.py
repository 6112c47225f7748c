"""The simulated controllers, without Plumb, against what Kubernetes documents of them."""

import pytest

from tests.simulation import steps
from tests.simulation.kubernetes.resources import size
from tests.simulation.world import World


def deployed(kind, **spec):
    world = World()
    for number in range(4):
        world.apply(steps.add_node, f"node-{number}", size("4/16Gi"))
    world.apply(steps.deploy, kind, "web", size("100m/256Mi"), **spec)
    world.run_until(world.api.now + 600)
    return world, world.api.workloads["web"]


@pytest.mark.parametrize(
    ("kind", "spec", "most_pods", "fewest_ready"),
    [
        ("Deployment", {"replicas": 10}, 13, 8),
        ("Deployment", {"replicas": 3}, 4, 3),
        ("Deployment", {"replicas": 4, "max_surge": 0, "max_unavailable": 1}, 4, 3),
        ("StatefulSet", {"replicas": 4}, 4, 3),
        ("StatefulSet", {"replicas": 4, "policy": "Parallel"}, 4, 3),
        ("DaemonSet", {}, 4, 3),
    ],
)
def test_a_rollout_uses_its_surge_and_unavailability_and_ends(kind, spec, most_pods, fewest_ready):
    world, workload = deployed(kind, **spec)
    world.apply(steps.roll_out, "web")
    active, ready = [], []
    for _ in range(300):
        world.run_until(world.api.now + 1)
        active.append(sum(pod.active for pod in workload.pods))
        ready.append(sum(pod.ready for pod in workload.pods))
    assert (max(active), min(ready)) == (most_pods, fewest_ready)
    assert [pod.template.release for pod in workload.pods] == [1] * workload.replicas


def test_a_stuck_rollout_is_scaled_in_proportion():
    world, workload = deployed("Deployment", replicas=10, max_surge=3, max_unavailable=2)
    world.apply(steps.make_new_pods_unready, "web")
    world.apply(steps.roll_out, "web")
    world.run_until(world.api.now + 600)
    assert [owner.replicas for owner in workload.owners] == [8, 5]
    world.apply(steps.scale, "web", 15)
    world.run_until(world.api.now + 600)
    assert [owner.replicas for owner in workload.owners] == [11, 7]


@pytest.mark.parametrize(("backoff_limit", "fails"), [(0, True), (1, False)])
def test_a_deleted_pod_counts_against_a_job(backoff_limit, fails):
    world, job = deployed("Job", replicas=2, backoff_limit=backoff_limit, restart_policy="Never")
    world.apply(steps.delete_pod, "web", 0)
    world.run_until(world.api.now + 600)
    assert (job.failed, len(job.pods)) == (fails, 0 if fails else 2)
