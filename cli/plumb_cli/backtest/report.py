"""One self-contained web page with the scores and plots."""

from collections.abc import Sequence
from html import escape

import numpy as np

from plumb_cli.backtest.plot import plot
from plumb_cli.backtest.run import Outcome
from plumb_cli.backtest.trace import Trace
from plumb_cli.backtest.view import LEGEND, score_table
from plumb_cli.output import Table
from plumb_common.quantity import RESOURCES
from plumb_recommender.model.table import ON_CPU

MOST_PLOTTED = 100

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Plumb backtest</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 900px; margin: 2em auto }
table { border-collapse: collapse; width: 100%; margin: 1em 0; font-variant-numeric: tabular-nums }
th, td { padding: .25em .6em; text-align: right; border-bottom: 1px solid #e5e7eb }
th { font-size: 12px; color: #555 }
tr > :first-child { text-align: left }
section { margin-top: 3em; overflow-wrap: anywhere }
</style>
<h1>Plumb backtest</h1>"""


def html_report(trace: Trace, outcomes: Sequence[Outcome], headline: str) -> str:
    parts = [_HEAD, _paragraph(headline), _table(score_table(outcomes)), _paragraph(LEGEND)]
    cpu_used = np.bincount(trace.owners, np.nan_to_num(trace.usage[:, ON_CPU]))
    if len(cpu_used) > MOST_PLOTTED:
        parts.append(_paragraph(f"Plotted: the {MOST_PLOTTED} workloads that use the most CPU."))
    for workload in sorted(np.argsort(-cpu_used)[:MOST_PLOTTED].tolist()):
        parts.append(f"<section><h2>{escape(trace.workloads[workload])}</h2>")
        parts.append(_table(score_table(outcomes, workload)))
        for position, resource in enumerate(RESOURCES):
            parts.append(plot(trace, outcomes, workload, position))
            parts += (
                _paragraph(f"{outcome.algorithm}: {outcome.reasons[workload][resource]}")
                for outcome in outcomes
                if outcome.reasons
            )
        parts.append("</section>")
    return "\n".join([*parts, "</html>\n"])


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(table: Table) -> str:
    rows = ["".join(f"<th>{escape(column.title)}</th>" for column in table.columns)]
    rows += ("".join(f"<td>{escape(str(c or '-'))}</td>" for c in row) for row in table.rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
