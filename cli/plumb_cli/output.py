"""Prints results. Whatever comes from the cluster stays text: never markup, escape or formula."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import yaml
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from plumb_cli.options import Format

WIDTH = 100

Cell: TypeAlias = str | int | float | None


class Column(NamedTuple):
    title: str
    numeric: bool = False


class Table(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]


class Result(NamedTuple):
    """One answer in three forms."""

    document: Any  # for JSON and YAML
    records: Table  # for CSV: plain numbers
    page: Sequence[Table | str]  # for people


def show(result: Result, output: Format) -> None:
    match output:
        case Format.JSON:
            print(json.dumps(result.document, indent=2))
        case Format.YAML:
            print(yaml.safe_dump(result.document, sort_keys=False), end="")
        case Format.CSV:
            writer = csv.writer(sys.stdout, lineterminator="\n")
            writer.writerow(column.title for column in result.records.columns)
            writer.writerows(map(inert, row) for row in result.records.rows)
        case Format.TABLE:
            _print_page(result.page)


def warn(message: str) -> None:
    """Write one line to standard error, where it cannot spoil a piped result."""
    print(_printable(" ".join(message.split())), file=sys.stderr)


def _print_page(blocks: Iterable[Table | str]) -> None:
    console = Console(highlight=False)  # It heeds NO_COLOR by itself.
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    for index, block in enumerate(blocks):
        if index:
            console.line()
        console.print(_text(block) if isinstance(block, str) else _rich(block))


def _rich(table: Table) -> RichTable:
    drawn = RichTable(box=None, pad_edge=False, header_style="bold")
    for title, numeric in table.columns:
        drawn.add_column(_text(title), justify="right" if numeric else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    return drawn


def _text(cell: Cell) -> Text:
    return Text("-" if cell is None else _printable(str(cell)))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def inert(cell: Cell) -> Cell:
    """Keep a spreadsheet from running text as a formula."""
    if not isinstance(cell, str):
        return cell
    text = _printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
