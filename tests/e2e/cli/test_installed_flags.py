"""Commands take the flags of Plumb's Deployments. Those have no pods, and no service runs."""

import json

import pytest
import yaml

from plumb_common.quantity import GI, MI
from plumb_sandbox import RECOMMENDER, UPDATER, Prometheus
from tests.support.manifests import deployment, vpa
from tests.support.recommender import old_checkpoint

FLAGS = {
    RECOMMENDER: ["--pod-recommendation-min-memory-mb=3072", "--round-cpu-millicores=700"],
    UPDATER: ["--memory-limit-policy=keep", "--cores-total=0:200", "--gpu-total=l4:0:16"],
}


@pytest.fixture
async def shop(api, namespace):
    await api.create(deployment(namespace, replicas=0, requests="1/1Gi", limits="/2Gi"))
    await api.create(vpa(namespace, mode="Off", recommend="1/512Mi"))
    return namespace


@pytest.fixture
async def installed(api, namespace):
    for program, flags in FLAGS.items():
        runs = {"name": "main", "image": "plumb", "command": [program], "args": flags}
        built = deployment(namespace, program, replicas=0, containers=[runs])
        built["metadata"]["labels"] = {"app.kubernetes.io/name": "plumb"}
        await api.create(built)


@pytest.fixture
def plumb(sandbox, namespace):
    async def run(*arguments):
        return json.loads(
            (await sandbox.run("plumb", *arguments, "-n", namespace, "-ojson")).stdout
        )

    return run


async def test_capacity_has_the_updaters_limits_except_those_given(plumb, namespace, installed):
    found = await plumb("capacity", "--memory-total=0:900")
    assert found["limits"] == {"cpu": 200, "memory": 900 * GI, "l4": 16}
    assert found["notes"] == [f"Flags are those of {namespace}/{UPDATER}."]
    assert "cpu" not in (await plumb("capacity", "--cores-total=0:0"))["limits"]


async def test_a_reports_patch_follows_the_updaters_limit_policy(plumb, shop, installed, tmp_path):
    found = await plumb("report", f"--patches={tmp_path}")
    patch = yaml.safe_load((tmp_path / shop / "Deployment.app.yaml").read_text())
    (container,) = patch["spec"]["template"]["spec"]["containers"]
    assert container["resources"] == {"requests": {"cpu": "1", "memory": "512Mi"}}
    assert found["notes"] == [f"Flags are those of {shop}/{UPDATER}."]


async def test_a_report_from_prometheus_has_the_recommenders_flags(sandbox, plumb, shop, installed):
    labels = {
        "job": "kubelet",
        "namespace": shop,
        "pod": "app-5cc74db858-kkxl5",
        "container": "app",
    }
    async with Prometheus(sandbox.host) as prometheus:
        await prometheus.load_usage(labels, cores=0.1, memory=100 * MI, days=0.1)
        source = f"--prometheus={prometheus.url}", "--history-length=1d"
        found = await plumb("report", *source, "--set=round-cpu-millicores=300")
    (app,) = next(each for each in found["workloads"] if each["name"] == "app")["containers"]
    assert (app["cpu"]["target"], app["memory"]["target"]) == (300, 3 * GI)


async def test_with_no_deployment_one_read_gives_explain_flags_and_history(api, plumb, shop, proxy):
    checkpoint = old_checkpoint(shop, "app")
    state = json.dumps({"flags": ["--round-cpu-millicores=700"]})
    checkpoint["metadata"]["annotations"] = {"status.plumb.autoscaling/state": state}
    await api.create(checkpoint)
    found = await plumb("explain", "app", "--kubeconfig", proxy.kubeconfig)
    assert "The checkpoint adds the recommender's --round-cpu-millicores=700." in found["notes"]
    assert found["containers"][0]["samples"] == checkpoint["status"]["totalSamplesCount"]
    assert len(proxy.calls("GET", "checkpoints")) == 1
