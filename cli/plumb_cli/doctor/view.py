"""Lays the findings out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from plumb_cli.doctor.findings import Finding, Status
from plumb_cli.output import Alert, Cell, Column, Result, Table

Findings: TypeAlias = Mapping[str, Sequence[Finding]]  # by check, the worst first

_MOST_SHOWN = 5


def exit_status(findings: Findings) -> int:
    worst = {found[0].status for found in findings.values()}
    return 1 if Status.FAILED in worst else 3 if Status.NOT_CHECKED in worst else 0


def doctor_result(findings: Findings) -> Result:
    counts = Counter(found[0].status for found in findings.values())
    summary = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
    rows = [
        (check, str(finding.status), finding.message, finding.fix or None)
        for check, found in findings.items()
        for finding in found
    ]
    fields = ("check", "status", "message", "fix")
    document = {
        "healthy": exit_status(findings) == 0,
        "findings": [dict(zip(fields, row, strict=True)) for row in rows],
    }
    table = Table([Column("CHECK"), Column("STATUS"), Column("FINDING")], list(_lines(findings)))
    page: list[Table | str] = [table, f"{len(findings)} checks: {summary}"]
    return Result(document, Table(list(map(Column, fields)), rows), page)


def _lines(findings: Findings) -> Iterator[Sequence[Cell]]:
    for check, found in findings.items():
        for index, (status, message, fix) in enumerate(found[:_MOST_SHOWN]):
            yield (
                "" if index else check,
                Alert("FAILED") if status is Status.FAILED else status,
                message,
            )
            if fix:
                yield "", "", f"Fix: {fix}"
        if len(found) > _MOST_SHOWN:
            yield "", "", f"... and {len(found) - _MOST_SHOWN} more; -o json lists them all"
