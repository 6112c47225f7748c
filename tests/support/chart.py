"""Renders the Helm chart, and reads what it ships."""

import json
import subprocess
from pathlib import Path

import yaml

from plumb_sandbox.binaries import binary

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/plumb"


class Manifests:
    def __init__(self, text):
        self.all = list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))

    def of_kind(self, kind):
        return {found["metadata"]["name"]: found for found in self.all if found["kind"] == kind}

    def pod(self, service):
        return self.of_kind("Deployment")[service]["spec"]["template"]["spec"]

    def container(self, service):
        return self.pod(service)["containers"][0]

    def rules(self, service):
        return [
            rule
            for role in self.all
            if role["kind"] in ("Role", "ClusterRole")
            and role["metadata"]["labels"]["app"] == service
            for rule in role["rules"]
        ]


async def render(*options, **values):
    """Raises ValueError with Helm's message if the chart refuses the values."""
    command = [await binary("helm"), "template", "plumb", CHART, "-n", "kube-system", "-f", "-"]
    command += options
    result = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
    if result.returncode:
        raise ValueError(result.stderr)
    return Manifests(result.stdout)


def alert_groups():
    return yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]


def alerts():
    return {rule["alert"]: rule for group in alert_groups() for rule in group["rules"]}


def dashboards():
    paths = sorted((CHART / "files/dashboards").glob("*.json"))
    return {path.stem: json.loads(path.read_text()) for path in paths}
