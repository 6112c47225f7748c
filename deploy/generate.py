"""Writes the chart's generated files. `make reference` runs it."""

import json
from pathlib import Path

import yaml

from deploy.dashboards import DASHBOARDS
from plumb_common.flags import declared_flags
from tools.flag_reference import SERVICES

FILES = Path(__file__).parents[1] / "charts/plumb/files"


def _flag_table() -> str:
    readers: dict[str, list[str]] = {}
    repeatable = set()
    for service, flags in SERVICES.items():
        for name, flag in declared_flags(flags):
            readers.setdefault(name, []).append(service)
            if flag.repeatable:
                repeatable.add(name)
    table = {"readers": readers, "repeatable": sorted(repeatable)}
    return "# Which services take each flag. Generated from the code by `make reference`.\n" + (
        yaml.safe_dump(table, default_flow_style=None, width=200)
    )


def generated() -> dict[Path, str]:
    return {FILES / "flags.yaml": _flag_table()} | {
        FILES / "dashboards" / f"{dashboard['uid']}.json": json.dumps(dashboard, indent=2) + "\n"
        for dashboard in DASHBOARDS
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
