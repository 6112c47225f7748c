import csv
import io
import json
import socket
import time

import pytest
import yaml

from plumb_common.quantity import GI
from plumb_sandbox import Node
from tests.support.capacity import POOL, quota, status_config_map, status_yaml


@pytest.fixture(scope="module")
async def team(sandbox, api, new_namespace):
    """Beside the three default nodes: two pools, their status, and a namespace with a quota."""
    namespace = await new_namespace("capacity")
    gpu_labels = {POOL: "gpu", "cloud.google.com/gke-accelerator": "l4"}
    await sandbox.add_node(Node("web-1", "8", "16Gi", labels={POOL: "web"}))
    await sandbox.add_node(Node("gpu-1", "8", "32Gi", gpus=4, labels=gpu_labels))
    groups = {"gke-prod-web-1a2b-grp": (1, 5, 2), "gpu": (0, 10, 1), "=spare": (0, 3, 0)}
    await api.create(status_config_map(status_yaml(groups, time.time()), namespace=namespace))
    await api.create(quota(namespace, {"cpu": "1500m"}))
    return namespace


@pytest.fixture
def capacity(sandbox, team):
    def run(*arguments, **options):
        limits = ["--cores-total=0:320", "--memory-total=0:1024", "--gpu-total=l4:0:16"]
        status = f"--status-config-map-namespace={team}"
        return sandbox.run("plumb", "capacity", *limits, status, *arguments, **options)

    return run


async def test_json_tells_what_is_left_and_how_many_nodes_fit(capacity, sandbox, team, tmp_path):
    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    context = config["contexts"][0]["context"] | {"namespace": team}
    config["contexts"].append({"name": "team", "context": context})
    (path := tmp_path / "config").write_text(yaml.safe_dump(config))

    found = json.loads(
        (await capacity("-o", "json", "--kubeconfig", path, "--context=team")).stdout
    )
    assert found["left"] == {"cpu": 320 - 192 - 24, "memory": (1024 - 768 - 64) * GI, "l4": 12}
    assert {g["name"]: (g["nodesThatFit"], g["limitedBy"]) for g in found["groups"]} == {
        "=spare": (None, None),
        "gpu": (3, "--gpu-total"),
        "web": (3, "its maximum size"),
    }
    assert found["quotas"] == [{"namespace": team, "name": "budget", "left": {"requests.cpu": 1.5}}]


async def test_the_table_is_plain_text_in_a_pipe(capacity, team):
    lines = [" ".join(line.split()) for line in (await capacity("-A")).stdout.splitlines()]
    assert "gpu 1 0 10 8 CPU, 32Gi, 4 l4 3 --gpu-total" in lines
    assert "memory 1Ti 192Gi" in lines
    assert f"{team}/budget requests.cpu 1.5" in lines


async def test_a_selector_picks_groups(capacity):
    rows = csv.DictReader(io.StringIO((await capacity("-o", "csv", "-l", f"{POOL}=web")).stdout))
    assert [(row["name"], row["node_memory_bytes"]) for row in rows] == [("web", str(16 * GI))]


def complaint(result):
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


async def test_only_nodes_have_to_be_readable(capacity, sandbox, api, team):
    kubeconfig = await sandbox.kubeconfig_for(team, "reader")
    line = complaint(await capacity("--kubeconfig", kubeconfig, check=False))
    assert 'cannot list resource "nodes"' in line
    assert "Ask for that permission" in line

    await sandbox.run("kubectl", "create", "clusterrole", team, "--verb=list", "--resource=nodes")
    binding = (f"--clusterrole={team}", f"--serviceaccount={team}:reader")
    await sandbox.run("kubectl", "create", "clusterrolebinding", team, *binding)
    result = await capacity("--kubeconfig", kubeconfig, "-o", "yaml")
    for kind in ("ClusterRoleBinding", "ClusterRole"):
        await api.delete(kind, team)
    assert yaml.safe_load(result.stdout)["left"]["cpu"] == 320 - 192 - 16
    assert "you may not list them" in result.stderr


async def test_a_missing_cluster_takes_one_line(capacity, sandbox, tmp_path):
    path = tmp_path / "config"
    assert "no kubeconfig at" in complaint(await capacity("--kubeconfig", path, check=False))
    path.touch()
    assert "is empty" in complaint(await capacity("--kubeconfig", path, check=False))

    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{deaf.getsockname()[1]}"
        path.write_text(yaml.safe_dump(config))
        assert "cannot reach" in complaint(await capacity("--kubeconfig", path, check=False))
