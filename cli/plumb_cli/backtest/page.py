"""One self-contained web page with the scores and plots."""

from collections.abc import Sequence
from html import escape

import numpy as np

from plumb_cli.backtest.plot import plot
from plumb_cli.backtest.run import Outcome
from plumb_cli.backtest.trace import Trace
from plumb_cli.backtest.view import LEGEND, score_table
from plumb_cli.output import Table
from plumb_cli.page import web_page
from plumb_common.quantity import RESOURCES
from plumb_recommender.model.table import ON_CPU

MOST_PLOTTED = 100

_TITLE = "Plumb backtest"
_STYLE = """
body { max-width: 948px }
table { margin: 1em 0 }
tr > :not(:first-child) { text-align: right }
section { margin-top: 3em; overflow-wrap: anywhere }
"""


def backtest_page(trace: Trace, outcomes: Sequence[Outcome], headline: str) -> str:
    parts = [f"<h1>{_TITLE}</h1>", _paragraph(headline)]
    parts += _table(score_table(outcomes)), _paragraph(LEGEND)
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
    return web_page(_TITLE, "\n".join(parts), _STYLE)


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(table: Table) -> str:
    head = "".join(f"<th>{escape(column.title)}</th>" for column in table.columns)
    rows = ("".join(f"<td>{escape(str(c or '-'))}</td>" for c in row) for row in table.rows)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
