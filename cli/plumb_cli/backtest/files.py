"""Reads usage from CSV, and writes requests in the same form."""

import csv
import gzip
import io
import math
import zlib
from array import array
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from plumb_cli.backtest.cells import read_amount, read_time
from plumb_cli.backtest.trace import Trace, TraceError
from plumb_cli.output import inert
from plumb_common.quantity import CPU, MEMORY
from plumb_common.times import format_time
from plumb_recommender.model.table import Floats

COLUMNS = ("timestamp", "workload", "cpu", "memory")
MOST_LINES = 20_000_000
LONGEST_LINE = 4096

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50
_GZIP_MAGIC = b"\x1f\x8b"


def read_trace(path: Path) -> Trace:
    try:
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            return _parse(io.TextIOWrapper(stream, encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise TraceError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise TraceError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None
    except TraceError as error:
        raise TraceError(f"{path}: {error}") from None


def write_requests(path: Path, trace: Trace, requests: Floats) -> None:
    """Write one row for each input row, in the input's order, in cores and bytes."""
    names, order = [inert(name) for name in trace.workloads], trace.input_order
    times = {time: format_time(time) for time in np.unique(trace.times).tolist()}
    rows = zip(trace.times[order].tolist(), trace.owners[order], requests[order], strict=True)
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        writer.writerows(
            (times[time], names[owner], _number(request[0] / 1000), _number(request[1]))
            for time, owner, request in rows
        )


def _number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.15g}"


def _lines(file: TextIO) -> Iterator[str]:
    for number in range(1, MOST_LINES + 2):
        if not (line := file.readline(LONGEST_LINE + 1)):
            return
        if len(line) > LONGEST_LINE:
            raise TraceError(f"line {number} is longer than {LONGEST_LINE} characters")
        yield line
    raise TraceError(f"it has more than {MOST_LINES:,} lines; split it by workload")


def _find_header(lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, its separator and its titles."""
    fewest_missing = list(COLUMNS)
    for number, line in enumerate(islice(lines, _MOST_TITLE_LINES), start=1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            titles = [cell.strip().lower() for cell in cells]
            missing = [column for column in COLUMNS if column not in titles]
            fewest_missing = min(fewest_missing, missing, key=len)
            if missing:
                continue
            if twice := [column for column in COLUMNS if titles.count(column) > 1]:
                raise TraceError(f"line {number}: there are two columns named {twice[0]}")
            return number, separator, titles
    raise TraceError(
        f"found no column named {', '.join(fewest_missing)}; the header must be {','.join(COLUMNS)}"
    )


def _parse(file: TextIO) -> Trace:
    lines = _lines(file)
    header_line, separator, titles = _find_header(lines)
    positions, commas = [titles.index(column) for column in COLUMNS], separator == ","
    needed, known = max(positions) + 1, dict[str, str]()
    names, numbers = list[str](), array("d")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if not "".join(cells).strip():
                continue
            if len(cells) < needed or "".join(cells[len(titles) :]).strip():
                raise ValueError(f"it has {len(cells)} cells, and the header has {len(titles)}")
            time, name, cpu, memory = [cells[position].strip() for position in positions]
            if time.lower() == COLUMNS[0]:  # Files were joined, each with its header.
                continue
            if not name:
                raise ValueError("the workload is empty")
            numbers.extend(
                (
                    header_line + reader.line_num,
                    read_time(time),
                    read_amount(CPU, cpu, comma_separated=commas),
                    read_amount(MEMORY, memory, comma_separated=commas),
                )
            )
            names.append(known.setdefault(name, name))
    except (TraceError, UnicodeDecodeError):
        raise
    except (ValueError, csv.Error) as error:
        raise TraceError(f"line {header_line + reader.line_num}: {error}") from None
    if not names:
        raise TraceError("there are no rows below the header")
    table = np.array(numbers).reshape(-1, 4)
    trace = Trace.of_rows(names, table[:, 1], table[:, 2:])
    _refuse_contradictions(trace, table[:, 0], table[:, 2:])
    return trace


def _refuse_contradictions(trace: Trace, line_numbers: Floats, usage: Floats) -> None:
    lower = (usage < trace.usage[trace.input_order]).any(axis=1)
    if lower.any():
        sample = trace.input_order[lower.argmax()]
        lines = " and ".join(f"{n:.0f}" for n in line_numbers[trace.input_order == sample][:5])
        raise TraceError(
            f"lines {lines} give {trace.workloads[trace.owners[sample]]!r} different usage at "
            f"{format_time(trace.times[sample])}; name each replica, or keep the busiest"
        )
