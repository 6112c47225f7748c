import pytest

from plumb_sandbox import ApiError, Node, Sandbox, eventually
from tests.support import cluster
from tests.support.manifests import deployment, pod, vpa


async def test_a_service_account_has_only_its_own_rights(sandbox, namespace):
    kubeconfig = await sandbox.kubeconfig_for(namespace, "nobody")
    result = await sandbox.run("kubectl", f"--kubeconfig={kubeconfig}", "get", "pods", check=False)
    assert f'"system:serviceaccount:{namespace}:nobody" cannot list' in result.stderr


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"mode": "Sometimes"}, "Unsupported value"),
        ({"policies": [{"minAllowed": {"cpu": "lots"}}]}, "should match"),
        ({"startupBoost": {"cpu": {"type": "Factor"}}}, "factor is required"),
    ],
)
async def test_the_crd_refuses(api, spec, complaint):
    with pytest.raises(ApiError, match=complaint):
        await api.create(vpa("default", **spec), dry_run=True)


async def test_a_custom_cluster_outlives_its_api_server():
    async with Sandbox(
        nodes=[Node("only")],
        without_crds=[cluster.CHECKPOINT],
        feature_gates={"InPlacePodVerticalScaling": False},
    ) as sandbox:
        api = sandbox.api
        crds = await api.list("CustomResourceDefinition")
        kinds = {crd["spec"]["names"]["kind"] for crd in crds}
        assert kinds & {cluster.VPA, cluster.CHECKPOINT} == {cluster.VPA}
        served = {entry["name"] for entry in (await api.request("GET", "/api/v1"))["resources"]}
        assert served & {"pods/status", "pods/resize"} == {"pods/status"}
        before = await cluster.deploy(api, deployment("default"))

        await sandbox.control_plane.stop_api_server()
        await sandbox.control_plane.start_api_server()

        await api.create(pod("default", "later", nodeName="only"))
        assert cluster.uids(await cluster.ready_pods(api, "default", 4)) > cluster.uids(before)
        await eventually(lambda: api.list("PodMetrics", "default"), lambda items: len(items) == 4)
