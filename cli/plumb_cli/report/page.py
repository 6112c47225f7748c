"""The report as one web page. The browser draws it from data, so its size grows slowly."""

from importlib.resources import files
from typing import Any

from plumb_cli.page import web_page
from plumb_cli.report.totals import Report
from plumb_cli.report.view import caveats, document, usage_meaning
from plumb_common.quantity import CPU, MEMORY, MI

_PLOT_UNITS = {CPU: 1, MEMORY: MI}


def report_page(report: Report) -> str:
    data: dict[str, Any] = document(report) | {
        "scope": f"Namespace {report.namespace}" if report.namespace else "All namespaces",
        "history": report.history,
        "plotUnits": _PLOT_UNITS,
        "legend": f"Sizes are per pod. Usage is {usage_meaning(report)}. Prices: {report.prices}.",
        "caveats": list(caveats(report)),
    }
    containers = (each for workload in data["workloads"] for each in workload["containers"])
    for container, (_, line) in zip(containers, report.lines(), strict=True):
        for resource, unit in _PLOT_UNITS.items():
            if (use := line.figures[resource].use) and use.plot:
                container[resource]["plot"] = [value and -(-value // unit) for value in use.plot]

    def asset(name: str) -> str:
        return (files(__package__) / "assets" / name).read_text(encoding="utf-8")

    script = asset("draw.js") + asset("table.js")
    return web_page("Plumb report", asset("body.html"), asset("style.css"), script, data)
