"""Which context a command uses. None of these gets as far as a cluster."""

import os

import pytest
import yaml
from typer.testing import CliRunner

from plumb_cli.connection import Connection
from plumb_cli.main import app


@pytest.fixture
def kubeconfig(tmp_path):
    def write(*names, current=None):
        contexts = [{"name": n, "context": {"cluster": n, "namespace": f"of-{n}"}} for n in names]
        config = {"contexts": contexts} | ({} if current is None else {"current-context": current})
        (path := tmp_path / names[0]).write_text(yaml.safe_dump(config))
        return str(path)

    return write


@pytest.mark.parametrize(
    ("context", "current", "said"),
    [
        ("prdo", "prod", "has no context prdo. Did you mean prod?"),
        ("xyz", "prod", "has no context xyz. Give another as --context; `kubectl config get-"),
        ("", "gone", "has no context gone. Give another as --context"),
        ("", None, "has no current context. Give --context"),
        ("", "", "has no current context. Give --context"),
    ],
)
def test_a_missing_context_takes_one_line_with_its_fix(kubeconfig, context, current, said):
    arguments = ["--kubeconfig", kubeconfig("prod", current=current), "--context", context]
    result = CliRunner().invoke(app, ["doctor", *arguments])
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (1, "")
    assert line.startswith(f"error: the kubeconfig {said}")


def test_a_named_contexts_namespace_counts_though_none_is_current(kubeconfig):
    assert Connection(kubeconfig("prod", "test"), "test").namespace("") == "of-test"


def test_the_first_file_with_a_current_context_decides(kubeconfig, monkeypatch):
    files = kubeconfig("a", current=""), kubeconfig("b", current="b"), kubeconfig("c", current="c")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    assert Connection("", "").namespace("") == "of-b"
