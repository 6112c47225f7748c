"""The API server answers a dry-run eviction by the PodDisruptionBudget, and changes nothing."""

from tests.support import cluster, manifests
from tests.support.stage import concurrent


@concurrent
async def test_a_resize_that_restarts_waits_for_the_disruption_budget(stage):
    api, namespace = stage.api, stage.namespace
    policy = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    await stage.deploy(replicas=2, containers=[manifests.container(resizePolicy=policy)])
    await api.create(manifests.pdb(namespace, maxUnavailable=0))
    await stage.autoscale("200m/100Mi", mode="InPlace")
    assert "restarts a container" in await stage.reported("UpdateBlocked", "PodDisruptionBudget")
    assert stage.requests(in_force=False) == ["100m", "100m"]

    await api.patch("PodDisruptionBudget", "app", namespace, {"spec": {"maxUnavailable": 1}})
    await stage.sized("200m", "200m")
    assert stage.evicted == 0
    assert not any(cluster.condition(pod, "DisruptionTarget") for pod in stage.states)
    assert "disruptedPods" not in (await api.get("PodDisruptionBudget", "app", namespace))["status"]
