"""docker-compose.yml, as Docker Compose reads it. No container is started."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from plumb_common.flags import parse_flags
from plumb_sandbox.binaries import binary
from tests.support.chart import CHART, ROOT
from tools.flag_reference import SERVICES


@pytest.fixture(scope="module")
async def services():
    command = [await binary("docker-compose"), "config", "--format=json"]
    output = subprocess.run(command, cwd=ROOT, env={}, capture_output=True, check=True).stdout
    return json.loads(output)["services"]


def mounts(service):
    return {m["target"]: Path(m["source"]) for m in service["volumes"] if m["type"] == "bind"}


def read(path):
    return yaml.safe_load(path.read_text())


def test_prometheus_scrapes_each_service_where_it_listens(services):
    listening = {}
    for name, flags_type in SERVICES.items():
        program, *arguments = services[name]["command"]
        host, port = parse_flags(flags_type, program, arguments)[0].address
        assert host == "127.0.0.1"
        listening[program] = [{"targets": [f"{host}:{port}"]}]
    files = mounts(services["prometheus"])
    config = read(files["/etc/prometheus/prometheus.yml"])
    assert {job["job_name"]: job["static_configs"] for job in config["scrape_configs"]} == listening
    rules = [files[f"/etc/prometheus/{name}"] for name in config["rule_files"]]
    assert rules == [CHART / "files/alerts.yaml"]


def test_grafana_is_given_that_prometheus_and_the_charts_dashboards(services):
    files = mounts(services["grafana"])
    [source] = read(files["/etc/grafana/provisioning/datasources/plumb.yml"])["datasources"]
    address = source["url"].removeprefix("http://")
    assert f"--web.listen-address={address}" in services["prometheus"]["command"]
    [provider] = read(files["/etc/grafana/provisioning/dashboards/plumb.yml"])["providers"]
    assert files[provider["options"]["path"]] == CHART / "files/dashboards"
