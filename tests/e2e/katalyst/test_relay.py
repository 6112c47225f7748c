"""What the recommender keeps up in a kvpa when its surroundings change. No pod is updated."""

import pytest

from plumb_sandbox import RECOMMENDER
from tests.support import katalyst
from tests.support.katalyst import KVPA, VPAREC
from tests.support.katalyst_stage import autoscale, deploy, shows
from tests.support.manifests import container_policy, deployment

PREFIX = "vpa.katalyst.kubewharf.io/"


@pytest.fixture(scope="module", autouse=True)
async def _recommender(launch_for_module):
    await launch_for_module(RECOMMENDER, "--recommender-interval=1s")


async def metadata(stage):
    return (await stage.api.get(KVPA, "app", stage.namespace))["metadata"]


async def test_a_retained_kvpa_is_owned_by_its_present_target_alone(stage):
    async def owners():
        return [owner["name"] for owner in (await metadata(stage)).get("ownerReferences", ())]

    api, namespace = stage.api, stage.namespace
    retain = {f"{PREFIX}retentionPolicy": "retain"}
    await api.create_all(*(deployment(namespace, name, replicas=0) for name in ("old", "new")))
    await api.create(katalyst.kvpa(namespace, target="old", annotations=retain))
    await stage.until(owners, lambda now: now == ["old"])
    for target, expected in (("new", ["new"]), ("missing", [])):
        await api.patch(KVPA, "app", namespace, {"spec": {"targetRef": {"name": target}}})
        await stage.until(owners, lambda now, expected=expected: now == expected)


async def test_the_status_follows_pods_and_policy_after_the_vparec_is_deleted(stage):
    def requests(current, target, **bounds):
        amounts = {"current": current, "target": target, "uncappedTarget": "4", **bounds}
        return {"requests": {field: {"cpu": cpu} for field, cpu in amounts.items()}}

    def names_a_vparec(meta):
        return f"{PREFIX}recName" in meta.get("annotations", {})

    api, namespace = stage.api, stage.namespace
    await deploy(stage, replicas=1)
    await autoscale(stage, "4", policies=[container_policy(max_allowed="2")])
    await shows(stage, requests("1", "2", upperBound="2"))
    await stage.until(lambda: metadata(stage), names_a_vparec)
    await api.delete(VPAREC, "app", namespace)
    await stage.until(lambda: metadata(stage), lambda now: not names_a_vparec(now))

    resized = {"containers": [{"name": "app", "resources": {"requests": {"cpu": "1500m"}}}]}
    await api.patch(
        "Pod", "app-0", namespace, {"spec": resized}, subresource="resize", strategic=True
    )
    await shows(stage, requests("1500m", "2", upperBound="2"))
    await api.patch(KVPA, "app", namespace, {"spec": {"resourcePolicy": {"containerPolicies": []}}})
    await shows(stage, requests("1500m", "4"))
