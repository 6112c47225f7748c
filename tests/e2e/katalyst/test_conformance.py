"""Katalyst's API against all three services, with the test as the outside recommender."""

import time
from datetime import datetime

import pytest

from plumb_sandbox import ApiError
from tests.support import cluster, katalyst, manifests
from tests.support.katalyst import APPLIED, ENABLE, KVPA, RELAYED, UPDATED, VPAREC, offer
from tests.support.katalyst_stage import (
    admits,
    admitted,
    annotate,
    autoscale,
    deploy,
    recommend,
    reports,
    shows,
    sized,
    status,
    untouched,
)
from tests.support.manifests import container_policy
from tests.support.stage import concurrent

BOTH = {"cpu": "2", "memory": "1Gi"}


@concurrent
async def test_K01_an_empty_update_policy_has_defaults(stage):
    manifest = katalyst.kvpa(stage.namespace)
    manifest["spec"]["updatePolicy"] = {}
    assert (await stage.api.create(manifest))["spec"]["updatePolicy"] == {
        "podUpdatingStrategy": "Off",
        "podMatchingStrategy": "All",
        "podApplyStrategy": "Group",
    }


@concurrent
async def test_K02_targets_are_held_to_the_policy_and_echoed(stage):
    await deploy(stage, replicas=1, requests="2")
    await autoscale(
        stage, "6", policies=[container_policy("app", min_allowed="1", max_allowed="4")]
    )
    for given, target in (("6", "4"), ("500m", "1")):
        await recommend(stage, given)
        amounts = {"current": target, "target": target, "uncappedTarget": given}
        amounts |= {"lowerBound": "1", "upperBound": "4"}
        await shows(stage, {"requests": {name: {"cpu": cpu} for name, cpu in amounts.items()}})
        await stage.until(
            lambda: status(stage, VPAREC), lambda now, cpu=target: katalyst.requests(now) == cpu
        )
        await reports(stage, APPLIED, True, "PodSpecUpdated")
    await reports(stage, RELAYED, True, "Updated", VPAREC)
    await reports(stage, UPDATED, True, "Updated")
    await reports(stage, "NoPodsMatched", False, "PodsMatched")
    assert stage.evicted == 0


@pytest.mark.parametrize(
    ("policies", "entry"),
    [
        pytest.param(
            [container_policy("app")],
            {"requests": {"target": {"cpu": "2"}, "uncappedTarget": BOTH}},
            id="K03",
        ),
        pytest.param(
            [container_policy("*")],
            {"requests": {"target": {"cpu": "2"}, "uncappedTarget": BOTH}},
            id="K03-star",
        ),
        pytest.param(
            [container_policy("other")],
            {"requests": {"target": BOTH, "uncappedTarget": BOTH}},
            id="K04",
        ),
    ],
)
@concurrent
async def test_the_policy_decides_which_resources_pass(stage, policies, entry):
    await autoscale(stage, "2/1Gi", policies=policies)
    await shows(stage, entry)


@pytest.mark.parametrize(
    ("values", "side", "request_", "limit"),
    [("RequestsOnly", "requests", "2", "4"), ("LimitsOnly", "limits", "1", "3")],
)
@concurrent
async def test_K05_only_the_controlled_side_changes(stage, values, side, request_, limit):
    await deploy(stage, replicas=1, limits="4")
    await autoscale(stage, offer("2", "3"), policies=[container_policy(controlledValues=values)])
    amount = {"cpu": request_ if side == "requests" else limit}
    await shows(stage, {side: dict.fromkeys(("current", "target", "uncappedTarget"), amount)})
    await sized(stage, request_)
    await sized(stage, limit, side="limits")
    new = await admitted(stage, requests="1", limits="4")
    assert new["resources"] == {"requests": {"cpu": request_}, "limits": {"cpu": limit}}


@concurrent
async def test_K06_limits_change_only_once_they_are_recommended(stage):
    await deploy(stage, replicas=1, limits="4")
    await autoscale(stage, "2", policies=[container_policy()])
    await sized(stage, "2")
    await sized(stage, "4", side="limits")
    assert (await admits(stage, "2", limits="4"))["resources"]["limits"] == {"cpu": "4"}
    await recommend(stage, offer("2", "5"))
    await sized(stage, "5", side="limits")


@pytest.mark.parametrize(
    ("apply", "others"),
    [pytest.param("Group", "200m", id="K07"), pytest.param("Pod", "100m", id="K08")],
)
@concurrent
async def test_a_pods_own_entry_wins(stage, apply, others):
    await deploy(stage, requests="100m")
    await autoscale(stage, "200m", {"app-0": "300m", "app-7": "700m"}, apply=apply)
    await sized(stage, "300m", others, others)
    await untouched(stage, "300m", others, others)
    await admits(stage, "700m", "app-7")
    await admits(stage, others, "app-8", requests="100m")
    final = await stage.until(
        lambda: status(stage),
        lambda now: (
            now["podResources"][1]["containerRecommendations"][0]["requests"]["current"]
            == {"cpu": "300m"}
        ),
    )
    assert [entry["podName"] for entry in final["podResources"]] == ["app-7", "app-0"]
    assert ("current" in final["containerResources"][0]["requests"]) == (apply == "Group")


async def a_second_after(stage, made):
    """Creation times are whole seconds."""
    created = datetime.fromisoformat(made["metadata"]["creationTimestamp"]).timestamp()
    await stage.until(lambda: time.time() > created + 1)


@pytest.mark.parametrize("prefix", ["", "PodMatchingStrategy"])
@pytest.mark.parametrize("age", ["Fresh", "Historical"])
@concurrent
async def test_K09_pods_are_matched_by_age(stage, age, prefix):
    def expected(cpu):
        return ("100m", cpu) if age == "Fresh" else (cpu, "100m")

    await deploy(stage, replicas=1, requests="100m")
    await a_second_after(stage, stage.pods[0])
    owner = await autoscale(stage, "200m", matching=f"{prefix}For{age}Pod")
    await a_second_after(stage, owner)
    await admits(stage, expected("200m")[1], requests="100m")
    await stage.api.patch(stage.kind, "app", stage.namespace, {"spec": {"replicas": 2}})
    await sized(stage, *expected("200m"))
    await recommend(stage, "300m")
    await sized(stage, *expected("300m"))
    await untouched(stage, *expected("300m"))


@pytest.mark.parametrize("why", ["Off", "no updatePolicy", "not enabled"])
@concurrent
async def test_K10_the_status_is_filled_and_pods_are_untouched(stage, why):
    await deploy(stage, replicas=1)
    if why == "not enabled":
        await annotate(stage, {ENABLE: None})
    manifest = katalyst.kvpa(
        stage.namespace, kind=stage.kind, strategy="Off" if why == "Off" else "Inplace"
    )
    if why == "no updatePolicy":
        del manifest["spec"]["updatePolicy"]
    await stage.api.create(katalyst.vparec(await stage.api.create(manifest), "2"))
    two = {"cpu": "2"}
    await shows(
        stage, {"requests": {"current": {"cpu": "1"}, "target": two, "uncappedTarget": two}}
    )
    await untouched(stage, "1")
    assert (await admitted(stage, requests="1"))["resources"] == {"requests": {"cpu": "1"}}
    assert (ENABLE in await reports(stage, UPDATED, True, "Updated")) == (why == "not enabled")
    if why == "not enabled":
        await annotate(stage, {ENABLE: "true"})
        await sized(stage, "2")


@pytest.mark.parametrize(
    ("requests", "limits", "cpu", "cause"),
    [
        pytest.param("2/1Gi", "2/1Gi", "1", "from Guaranteed to Burstable", id="K11"),
        pytest.param("1/1Gi", "2/2Gi", "3", "request of 3 above its limit of 2", id="K12"),
        pytest.param("1/1Gi", "2/2Gi", "-1", "negative", id="negative"),
    ],
)
@concurrent
async def test_an_illegal_size_changes_nothing_on_either_path(stage, requests, limits, cpu, cause):
    await deploy(stage, replicas=2, requests=requests, limits=limits)
    await autoscale(stage, cpu, strategy="BestEffortInplace")
    assert cause in await reports(stage, UPDATED, False, "Illegal")
    await reports(stage, APPLIED, False, "PodSpecNoUpdate")
    await admits(stage, cpu if cpu != "-1" else "100m", requests="100m")  # The webhook is at work.
    new = await admitted(stage, requests=requests, limits=limits)
    assert new["resources"] == {
        "requests": manifests.size(requests),
        "limits": manifests.size(limits),
    }
    await untouched(stage, requests[0], requests[0])


@concurrent
async def test_K13_a_recommendation_needs_exactly_its_one_owner(stage):
    api, owner = stage.api, await autoscale(stage)
    other = await api.create(manifests.deployment(stage.namespace, "other", replicas=0))
    right, second = manifests.owner_reference(owner), manifests.owner_reference(other)
    # The garbage collector deletes an object whose owner's UID is wrong, unless a finalizer waits.
    cases = {
        "none": [],
        "two": [right, second | {"controller": False}],
        "uid": [right | {"uid": "x"}],
    }
    for name, owners in cases.items():
        manifest = katalyst.vparec(owner, "2", name=name)
        manifest["metadata"] |= {"ownerReferences": owners, "finalizers": ["example.org/test"]}
        await api.create(manifest)
        await reports(stage, "NoVPAMatched", True, "NoVPAMatched", VPAREC, name)
        await reports(stage, RELAYED, False, "Updated", VPAREC, name)
        assert "containerResources" not in await status(stage)
        await api.patch(VPAREC, name, stage.namespace, {"metadata": {"finalizers": None}})
    await api.patch(VPAREC, "none", stage.namespace, {"metadata": {"ownerReferences": [right]}})
    await shows(stage, {"requests": {"target": {"cpu": "2"}, "uncappedTarget": {"cpu": "2"}}})
    await reports(stage, "NoVPAMatched", False, "VPAMatched", VPAREC, "none")


@concurrent
async def test_K14_a_wrong_kvpa_is_rejected(stage):
    async def refusal(namespace=stage.namespace, **options):
        try:
            await stage.api.create(katalyst.kvpa(namespace, "new", **options), dry_run=True)
        except ApiError as error:
            return str(error)
        return ""

    bounds = container_policy(min_allowed="2", max_allowed="1")
    assert "is lower than min" in await refusal(policies=[bounds])
    assert "value gpu" in await refusal(policies=[container_policy(controlledResources=["gpu"])])
    assert "containerName is required" in await refusal(policies=[container_policy("")])
    assert "extensions[goal]" in await refusal(recommender="", extensions={"goal": "speed"})
    assert not await refusal(extensions={"goal": "speed"})
    await autoscale(stage)
    assert "already targets Deployment app" in await stage.until(lambda: refusal(target="app"))
    assert not await refusal("default", target="app")


@concurrent
async def test_K15_a_missing_workload_is_reported(stage):
    await autoscale(stage)
    await reports(stage, "NoPodsMatched", True, "NoPodsMatched")
    await deploy(stage, "Deployment", replicas=1)
    await reports(stage, "NoPodsMatched", False, "PodsMatched")
    await annotate(stage, {"vpa.katalyst.kubewharf.io/selector": "tier=none"})
    await reports(stage, "NoPodsMatched", True, "NoPodsMatched")


@concurrent
async def test_a_recommendation_left_by_a_former_kvpa_is_not_in_the_way(stage):
    await stage.api.create(manifests.manifest(katalyst.API, VPAREC, stage.namespace, "app"))
    await deploy(stage, replicas=1)
    owner = await autoscale(stage, recommender="")
    name = f"app-{owner['metadata']['uid'][:8]}"
    await stage.until(lambda: stage.api.find(VPAREC, name, stage.namespace))
    await reports(stage, RELAYED, True, "Updated", VPAREC, name)


@concurrent
async def test_K16_current_is_the_lowest_value_that_differs(stage):
    await deploy(stage, requests="200m")
    await autoscale(stage, None, {"app-1": "300m", "app-2": "400m"})
    await sized(stage, "200m", "300m", "400m")
    off = {"spec": {"updatePolicy": {"podUpdatingStrategy": "Off"}}}
    await stage.api.patch(KVPA, "app", stage.namespace, off)
    for cpu, current in (("400m", "200m"), ("200m", "300m")):
        await recommend(stage, cpu)
        amounts = {"current": current, "target": cpu, "uncappedTarget": cpu}
        await shows(stage, {"requests": {name: {"cpu": each} for name, each in amounts.items()}})


@concurrent
async def test_K17_the_mean_of_steady_usage_is_exact(stage):
    stage.script(cpu="333m")
    await deploy(stage, replicas=2, requests="100m/100Mi")
    await autoscale(stage, recommender="AvgLoadToCpuRequest", labels={"team": "a"})
    await sized(stage, "333m", "333m")
    made = await stage.until(lambda: stage.api.get(VPAREC, "app", stage.namespace))
    assert made["metadata"]["labels"] == {"team": "a"}
    assert made["spec"] == {"containerRecommendations": [offer("333m")]}
    await sized(stage, "100Mi", "100Mi", resource="memory")


@concurrent
async def test_K18_inplace_never_evicts(stage):
    stage.script(resize="infeasible")
    await deploy(stage, "Deployment", replicas=2, requests="100m")
    await autoscale(stage, "200m")
    assert "can never hold" in await reports(stage, "UpdateBlocked", True, "GroupHeld")
    await reports(stage, APPLIED, False, "PodSpecNoUpdate")
    await untouched_but_one(stage)


async def untouched_but_one(stage):
    await stage.stays_at(0)
    assert stage.requests(in_force=False) == ["100m", "200m"]
    assert stage.requests() == ["100m", "100m"]


@pytest.mark.parametrize("strategy", [pytest.param("BestEffortInplace", id="K18"), "Recreate"])
@concurrent
async def test_pods_are_evicted_within_their_budget(stage, strategy):
    stage.script(resize="infeasible")
    await deploy(stage, "Deployment", replicas=2, requests="100m")
    await autoscale(stage, "200m", strategy=strategy)
    await sized(stage, "200m", "200m")
    await reports(stage, APPLIED, True, "PodSpecUpdated")
    assert (stage.evicted, stage.fewest_ready) == (2, 1)


@concurrent
async def test_K19_a_restart_policy_is_set_at_admission(stage):
    await deploy(stage, replicas=0)
    await autoscale(stage, "2", policies=[container_policy(resourceResizePolicy="Restart")])
    new = await admits(stage, "2")
    assert new["resizePolicy"] == [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    assert "resizePolicy" not in await admits(stage, "2", restartPolicy="Never")


@concurrent
async def test_a_group_waits_until_its_node_has_room_for_all(stage):
    await deploy(stage, **await stage.own_node(cpu="4"))
    await autoscale(stage, "1500m")  # Two of the three would fit.
    message = await reports(stage, "UpdateBlocked", True, "GroupHeld")
    assert "pod app-2" in message
    assert f"too little room on node {stage.namespace}" in message
    await untouched(stage, "1", "1", "1")
    await recommend(stage, "1300m")
    await sized(stage, "1300m", "1300m", "1300m")
    await reports(stage, UPDATED, True, "Updated")
    await stage.until(
        lambda: status(stage), lambda now: not cluster.condition({"status": now}, "UpdateBlocked")
    )


@concurrent
async def test_inplace_shrinks_a_pod_that_no_node_takes(stage):
    await deploy(stage, replicas=0, requests="100/100Mi")
    await stage.api.patch(stage.kind, "app", stage.namespace, {"spec": {"replicas": 1}})
    await stage.until(lambda: stage.pods)
    await autoscale(stage, "100m")
    await sized(stage, "100m")
    await reports(stage, APPLIED, True, "PodSpecUpdated")
    assert stage.evicted == 0


@pytest.mark.parametrize("older", ["vpa", "kvpa"])
@concurrent
async def test_the_older_of_a_vpa_and_a_kvpa_of_one_name_wins(stage, older):
    await deploy(stage, replicas=1, requests="100m")

    async def vpa():
        await stage.autoscale("300m", mode="InPlace", recommenders=[{"name": "none"}])
        return await stage.api.get(cluster.VPA, "app", stage.namespace)

    def kvpa():
        return autoscale(stage, "200m")

    first, second = (vpa, kvpa) if older == "vpa" else (kvpa, vpa)
    await a_second_after(stage, await first())
    await second()
    winner, loser = (cluster.VPA, KVPA) if older == "vpa" else (KVPA, cluster.VPA)
    assert (await reports(stage, "Superseded", True, "SameTarget", loser)).startswith(winner)
    cpus = {cluster.VPA: "300m", KVPA: "200m"}
    await sized(stage, cpus[winner])
    await admits(stage, cpus[winner])
    await stage.api.delete(winner, "app", stage.namespace)
    await sized(stage, cpus[loser])


@concurrent
async def test_the_controller_keeps_recname_and_the_retention_policy(stage):
    prefix = "vpa.katalyst.kubewharf.io/"

    async def metadata():
        return (await stage.api.get(KVPA, "app", stage.namespace))["metadata"]

    await deploy(stage, replicas=0)
    await autoscale(stage, "2", annotations={f"{prefix}retentionPolicy": "retain"})
    found = await stage.until(metadata, lambda now: f"{prefix}recName" in now["annotations"])
    assert [owner["kind"] for owner in found["ownerReferences"]] == ["StatefulSet"]
    patch = {"metadata": {"annotations": {f"{prefix}retentionPolicy": "delete"}}}
    await stage.api.patch(KVPA, "app", stage.namespace, patch)
    await stage.until(metadata, lambda now: "ownerReferences" not in now)
