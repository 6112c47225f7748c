"""Upstream's admission rows, with pods made by real controllers through the real API server."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

import pytest

from plumb_sandbox import ADMISSION, ApiError, eventually
from tests.support import cluster, webhook
from tests.support.manifests import (
    container,
    container_policy,
    deployment,
    limit_range,
    recommendation,
    size,
    vpa,
)

REQUEST, TARGET = "100m/100Mi", "250m/200Mi"
ABSENT = recommendation("500m/500Mi", container="absent")
DOUBLE = {"cpu": {"type": "Factor", "factor": 2}}
NAMES = ("app", "second", "third")


@dataclass
class Row:
    """Containers are (requests, limits), before and after."""

    expected: list
    containers: list = field(default_factory=lambda: [(REQUEST, None)])
    recommend: object = TARGET
    autoscaler: dict = field(default_factory=dict)
    limits: object = None


def each(*targets):
    return [recommendation(t, container=name) for name, t in zip(NAMES, targets, strict=False)]


def policy(**fields):
    return {"policies": [container_policy("app", **fields)]}


def per_container(**bounds):
    return partial(limit_range, **bounds)


def per_pod(**bounds):
    return partial(limit_range, type="Pod", **bounds)


SIZED, UNCHANGED = [(TARGET, None)], [(REQUEST, None)]
A11, A13, A14 = (REQUEST, "150m/200Mi"), ("200m/200Mi", "300m/400Mi"), ("100m/200Mi", "150m/400Mi")
TINY = {"containers": [("1m", "1m")] * 3, "recommend": each("4m", "21m", "90m")}

ROWS = {
    "A01": Row(SIZED, autoscaler={"mode": None}),
    "A02": Row(SIZED, autoscaler={"mode": "InPlaceOrRecreate"}),
    "A03": Row(SIZED, recommend=[ABSENT, *each(TARGET)]),
    "A04": Row(UNCHANGED, recommend=ABSENT),
    "A05": Row(SIZED + UNCHANGED, UNCHANGED * 2),
    "A06": Row(
        [(REQUEST, "300m/1Gi")],
        recommend=[ABSENT, *each("500m/500Mi")],
        limits=per_container(max="300m/1Gi"),
    ),
    "A07": Row([(REQUEST, "300m/1Gi")], limits=per_container(max="300m/1Gi")),
    "A08": Row(
        [("200m/512Mi", "200m/512Mi")] * 2,
        [(REQUEST, REQUEST), ("400m/600Mi", "400m/600Mi")],
        "400m/600Mi",
        limits=per_pod(max="400m/1Gi"),
    ),
    "A09": Row(SIZED),
    "A10": Row([(TARGET, TARGET)], [(None, REQUEST)]),
    "A11": Row([(TARGET, "375m/400Mi")], [A11]),
    "A12": Row(
        [(TARGET, "500m/500Mi")],
        [(REQUEST, "500m/500Mi")],
        autoscaler=policy(controlledValues="RequestsOnly"),
    ),
    "A13": Row([A13], [A11], limits=per_container(max="300m/1Gi")),
    "A14": Row(
        [("250m/250Mi", "375m/500Mi")], [A14], "250m/100Mi", limits=per_container(min="50m/250Mi")
    ),
    "A15": Row([A13] * 2, [A11] * 2, each(TARGET, TARGET), limits=per_pod(max="600m/1Gi")),
    "A16": Row([(m, m) for m in ("6m", "28m", "118m")], **TINY, limits=per_pod(min="150m")),
    "A17": Row([(m, m) for m in ("2m", "14m", "62m")], **TINY, limits=per_pod(max="80m")),
    "A18": Row(
        [("120m/250Mi", "180m/500Mi")] * 2,
        [A14] * 2,
        each("120m/100Mi", "120m/100Mi"),
        limits=per_pod(min="100m/500Mi"),
    ),
    "A19": Row([("233m/150Mi", None)], autoscaler=policy(max_allowed="233m/150Mi")),
    "A20": Row(
        [("90m/80Mi", None)], recommend="50m/60Mi", autoscaler=policy(min_allowed="90m/80Mi")
    ),
    "A21": Row(UNCHANGED, recommend=None),
    "A22": Row([(None, None)], [(None, None)], None),
    "A26": Row([("200m/100Mi", None)], recommend=REQUEST, autoscaler={"startupBoost": DOUBLE}),
    "A27": Row(
        [("600m/100Mi", None)],
        recommend=REQUEST,
        autoscaler={"startupBoost": {"cpu": {"type": "Quantity", "quantity": "500m"}}},
    ),
    "A28": Row(
        [("200m/100Mi", None)], recommend=None, autoscaler={"mode": "Off", "startupBoost": DOUBLE}
    ),
    "A29": Row(
        UNCHANGED, recommend=None, autoscaler={"startupBoost": DOUBLE, **policy(mode="Off")}
    ),
    "N09": Row([("250m/1288490189", None)], autoscaler=policy(min_allowed="/1.2Gi")),
}


@pytest.fixture(scope="module")
async def namespaces(api, new_namespace, launch_for_module):
    async def prepare(name, row):
        namespace = await new_namespace(name)
        if row.limits:
            await api.create(row.limits(namespace))
        await api.create(vpa(namespace, recommend=row.recommend, **row.autoscaler))
        containers = [container(name, *c) for name, c in zip(NAMES, row.containers, strict=False)]
        await api.create(deployment(namespace, replicas=0, containers=containers))
        # The webhook waits only two seconds for an owner that it does not know.
        await eventually(lambda: api.list("ReplicaSet", namespace))
        return namespace

    async def scale_up(namespace):
        await api.patch("Deployment", "app", namespace, {"spec": {"replicas": 1}})

    made = await asyncio.gather(*map(prepare, ROWS, ROWS.values()))
    probe = await webhook.sizable_pod(api, await new_namespace("probe"))
    await launch_for_module(ADMISSION)
    await webhook.until_sized(api, probe)
    await asyncio.gather(*map(scale_up, made))
    return dict(zip(ROWS, made, strict=True))


@pytest.mark.parametrize("name", ROWS)
async def test_a_new_pod_has_the_expected_resources(api, namespaces, name):
    [pod] = await eventually(lambda: cluster.pods(api, namespaces[name]))
    found = [c["resources"] for c in pod["spec"]["containers"]]
    assert [(r.get("requests"), r.get("limits")) for r in found] == [
        (size(requests), size(limits)) for requests, limits in ROWS[name].expected
    ]


async def test_A09_a_running_pod_can_be_edited_after_the_recommendation_changes(api, namespaces):
    namespace = namespaces["A09"]
    [pod] = await cluster.ready_pods(api, namespace, 1)
    await cluster.recommend(api, namespace, "500m/500Mi")
    edit = {"metadata": {"annotations": {"edited": "yes"}}}
    edited = await api.patch("Pod", pod["metadata"]["name"], namespace, edit)
    assert edited["metadata"]["annotations"]["edited"] == "yes"
    assert cluster.resources_of(edited) == {"requests": size(TARGET)}


@pytest.fixture
def submit(api, namespaces):
    return lambda **options: api.create(vpa(namespaces["A01"], "new", **options), dry_run=True)


async def test_A23_a_bound_nested_under_requests_is_denied(api, namespaces, submit):
    await submit(**policy(min_allowed="50m"))
    with pytest.raises(ApiError, match=r'webhook "vpa.k8s.io" denied.*minAllowed: must be like'):
        await webhook.create_vpa_with_nested_bound(api, namespaces["A01"])


async def test_A24_a_ratio_that_is_no_number_is_denied(submit):
    with pytest.raises(ApiError, match="oomBumpUpRatio: 'not-a-number' is not a quantity") as error:
        await submit(**policy(oomBumpUpRatio="not-a-number"))
    assert error.value.status == 422


async def test_B1_the_webhook_itself_notices_a_missing_target(api, namespaces):
    with pytest.raises(ApiError, match=r"denied the request.*TargetRef is required"):
        await api.create(vpa(namespaces["A01"], "new") | {"spec": {}}, dry_run=True)


async def test_the_update_policy_is_defaulted_and_N09_accepted(submit):
    stored = await submit(mode=None, **policy(min_allowed="/1.2Gi"))
    assert stored["spec"]["updatePolicy"] == {"updateMode": "Recreate"}


async def test_kubectl_shows_the_warning_and_the_refusal(sandbox, namespaces):
    def patch(change):
        target = ("vpa", "app", "-n", namespaces["A01"], "--dry-run=server")
        return sandbox.run("kubectl", "patch", *target, "--type=merge", "-p", change, check=False)

    warned = await patch('{"spec":{"updatePolicy":{"updateMode":"Auto"}}}')
    assert warned.returncode == 0
    assert 'Warning: spec.updatePolicy.updateMode: "Auto" is deprecated' in warned.stderr
    refused = await patch('{"metadata":{"annotations":{"plumb.autoscaling/override-hpa":"on"}}}')
    assert refused.returncode == 1
    assert "override-hpa]: 'on' is not true or false" in refused.stderr
