"""Which context a command uses. None of these gets as far as a cluster."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
import yaml

from plumb_cli.connection import Connection
from plumb_cli.kubeconfig import read_contexts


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
        ("xyz", "prod", "has no context xyz. Give another as --context; `kubectl config get-"),
        ("", "gone", "has no context gone. Give another as --context"),
        ("", None, "has no current context. Give --context"),
        ("", "", "has no current context. Give --context"),
    ],
)
def test_a_missing_context_comes_with_its_fix(kubeconfig, context, current, said):
    contexts = read_contexts(kubeconfig("prod", current=current))
    assert contexts.problem_with(context or contexts.current).startswith(f"the kubeconfig {said}")


def test_an_unknown_context_ends_a_command_with_one_line(kubeconfig):
    program = Path(sysconfig.get_path("scripts"), "plumb")
    arguments = ["--kubeconfig", kubeconfig("prod", current="prod"), "--context=prdo"]
    done = subprocess.run(
        [program, "doctor", *arguments], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "error: the kubeconfig has no context prdo. Did you mean prod?\n"


def test_a_named_contexts_namespace_counts_though_none_is_current(kubeconfig):
    assert Connection(kubeconfig("prod", "test"), "test").namespace("") == "of-test"


def test_the_first_file_with_a_current_context_decides(kubeconfig, monkeypatch):
    files = kubeconfig("a", current=""), kubeconfig("b", current="b"), kubeconfig("c", current="c")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    assert Connection("", "").namespace("") == "of-b"
