"""Puts the algorithms' scores side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from plumb_cli.backtest.run import Outcome
from plumb_cli.backtest.scores import Scores
from plumb_cli.backtest.trace import Trace
from plumb_cli.output import Cell, Column, Result, Table
from plumb_common.quantity import RESOURCES
from plumb_common.times import DAY, format_duration

LEGEND = (
    "Slack is the unused share of the request; over, the share of steps with usage above it. "
    "Episodes of that, and changes of the request, are per workload and day. "
    "The first day is not scored."
)

_FORMATS = Scores._fields, ("{:.1%}", "{:.2%}", "{:.3f}", "{:.2f}")
_TITLES = [
    f"{resource} {score}" if score == "slack" else score
    for resource in ("CPU", "memory")
    for score in Scores._fields
]


def headline(trace: Trace, mode: str, goal: str) -> str:
    count, days = len(trace.workloads), _days(trace)
    return (
        f"{count} workload{'s' * (count != 1)}, {days:.1f} days in steps of "
        f"{format_duration(trace.step)}; update mode {mode}, goal {goal}"
    )


def score_table(outcomes: Sequence[Outcome], workload: int | None = None) -> Table:
    columns = [Column("ALGORITHM"), *(Column(title.upper(), numeric=True) for title in _TITLES)]
    return Table(columns, [[o.algorithm, *_formatted(o.scores(workload))] for o in outcomes])


def result(
    trace: Trace, outcomes: Sequence[Outcome], mode: str, goal: str, *, by_workload: bool
) -> Result:
    listed = dict(enumerate(trace.workloads)) if by_workload else {}
    page: list[Table | str] = [headline(trace, mode, goal), score_table(outcomes)]
    for position, name in listed.items():
        page += name, score_table(outcomes, position)
    document = {
        "mode": mode,
        "goal": goal,
        "workloads": len(trace.workloads),
        "days": _days(trace),
        "stepSeconds": trace.step,
        "algorithms": {outcome.algorithm: _described(outcome, listed) for outcome in outcomes},
    }
    titles = ("algorithm", "workload", "resource", *Scores._fields)
    records = [
        [outcome.algorithm, name, resource, *(scores or [None] * len(Scores._fields))]
        for outcome in outcomes
        for position, name in [(None, ""), *listed.items()]
        for resource, scores in outcome.scores(position).items()
    ]
    return Result(document, Table([Column(title) for title in titles], records), [*page, LEGEND])


def _days(trace: Trace) -> float:
    return float(trace.times.max() - trace.times.min() + trace.step) / DAY


def _described(outcome: Outcome, listed: Mapping[int, str]) -> dict[str, Any]:
    def of(workload: int | None) -> dict[str, Any]:
        found = outcome.scores(workload)
        return {resource: scores and scores._asdict() for resource, scores in found.items()}

    each = {
        name: of(position) | ({"why": outcome.reasons[position]} if outcome.reasons else {})
        for position, name in listed.items()
    }
    return of(None) | ({"byWorkload": each} if each else {})


def _formatted(found: Mapping[str, Scores | None]) -> list[Cell]:
    return [
        form.format(getattr(found[resource], score)) if found[resource] else None
        for resource in RESOURCES
        for score, form in zip(*_FORMATS, strict=True)
    ]
