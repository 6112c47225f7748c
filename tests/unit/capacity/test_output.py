import csv
import io

from plumb_cli.connection import advice
from plumb_cli.options import Format
from plumb_cli.output import Column, Result, Table, show
from plumb_common.kube.errors import MissingCrdError


def shown(capsys, output, *cells):
    table = Table([Column("NAME")], [[cell] for cell in cells])
    show(Result(None, table, [table]), output)
    return capsys.readouterr().out


def test_a_table_shows_markup_and_escapes_as_text_within_100_columns(capsys):
    text = shown(capsys, Format.TABLE, "[red]a[/b] :smile:", "\x1b[2Jb", "x" * 300)
    assert "[red]a[/b] :smile:" in text
    assert "\x1b" not in text
    assert text.count("x") == 300
    assert max(map(len, text.splitlines())) <= 100


def test_csv_disarms_formulas_but_not_numbers(capsys):
    text = shown(capsys, Format.CSV, "=1+1", "\t@sum", 'a,"b"', -3)
    assert [row[0] for row in csv.reader(io.StringIO(text))] == [
        "NAME",
        "'=1+1",
        "' @sum",
        'a,"b"',
        "-3",
    ]


def test_a_missing_crd_comes_with_its_fix():
    assert "Helm chart" in advice(MissingCrdError("VerticalPodAutoscaler"), "host")
