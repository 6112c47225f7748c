"""What a user of kubectl expects of every command."""

import json
import os
import pty
import subprocess
import sys
import sysconfig
from importlib.metadata import version

import pytest
import yaml
from typer.testing import CliRunner

from plumb_cli.main import COMMANDS, app

ON_PATH = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
HEAVY = {"aiohttp", "asyncio", "httpx", "kubernetes_asyncio", "numpy", "rich", "structlog", "yaml"}


async def test_it_is_a_kubectl_plugin(sandbox):
    shown = await sandbox.run("kubectl", "plumb", "--version", env=ON_PATH)
    assert shown.stdout == f"plumb {version('plumb-vpa')}\n"


async def test_options_may_stand_before_the_command(sandbox, api):
    await sandbox.create_namespace("doctor")  # Also the name of a command.
    shown = await sandbox.run("plumb", "-n", "doctor", "report", "-l", "app=web")
    await api.delete("Namespace", "doctor", None)
    assert shown.stdout == "No workloads with those labels found in namespace doctor. Try -A.\n"


async def test_help_loads_nothing_heavy(sandbox):
    shown = await sandbox.run("kubectl-plumb", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert shown.stdout.startswith("Usage: kubectl plumb ")
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & HEAVY


@pytest.mark.parametrize("command", [command.__name__ for command in COMMANDS])
def test_help_fits_100_columns(command):
    shown = CliRunner().invoke(app, [command, "-h"])
    assert shown.exit_code == 0
    assert max(map(len, shown.stdout.splitlines())) <= 100


@pytest.mark.parametrize(
    ("words", "expected"),
    [(["rep"], ["report"]), (["report", "-o", ""], ["table", "json", "yaml", "csv"])],
)
async def test_kubectl_completes_the_plugin(sandbox, words, expected):
    offered = await sandbox.run("kubectl", "__complete", "plumb", *words, env=ON_PATH)
    assert offered.stdout.split()[:-1] == expected  # The last word is a directive to the shell.


async def test_bash_completes_contexts(sandbox):
    script = """
        source <(_PLUMB_COMPLETE=source_bash plumb)
        COMP_WORDS=(plumb report --context ""); COMP_CWORD=3
        _plumb_completion plumb; echo "${COMPREPLY[@]}"
    """
    env = ON_PATH | {"KUBECONFIG": str(sandbox.kubeconfig)}
    offered = await sandbox.host.run(["bash", "-c", script], env, "")
    context = yaml.safe_load(sandbox.kubeconfig.read_text())["current-context"]
    assert offered.stdout.split() == [context]


async def test_exec_credentials_are_used_and_their_failure_is_named(sandbox, tmp_path):
    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    user, api_version = config["users"][0], "client.authentication.k8s.io/v1"
    status = {"token": user["user"]["token"]}
    credential = json.dumps({"apiVersion": api_version, "kind": "ExecCredential", "status": status})

    async def with_plugin(script):
        env = [{"name": "CREDENTIAL", "value": credential}]
        plugin = {"apiVersion": api_version, "command": "sh", "args": ["-c", script], "env": env}
        user["user"] = {"exec": plugin | {"interactiveMode": "Never"}}
        (path := tmp_path / "config").write_text(yaml.safe_dump(config))
        return await sandbox.run("plumb", "capacity", "-o=json", "--kubeconfig", path, check=False)

    assert json.loads((await with_plugin('echo "$CREDENTIAL"')).stdout)["nodes"] == 3
    failed = await with_plugin("echo Your session has expired >&2; exit 1")
    said, error = failed.stderr.splitlines()
    assert (failed.returncode, said) == (1, "Your session has expired")
    assert error.startswith("error: the credential plugin sh failed: exit status 1")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_progress_and_colour_unless_no_color_is_set(no_color):
    program = """
from plumb_cli.output import *
with progress("Reading", 3) as advance:
    advance(2)
table = Table([Column("RISK")], [[Alert("OOM")]])
show(Result(None, table, [table]), Format.TABLE)
"""
    screen, terminal = pty.openpty()
    env = {"TERM": "xterm", "NO_COLOR": no_color}
    subprocess.run(
        [sys.executable, "-c", program], stdout=terminal, stderr=terminal, env=env, check=True
    )
    os.write(terminal, b"\0")  # A read may return only a part, so mark the end.
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(screen, 2**16)
    for end in (screen, terminal):
        os.close(end)
    assert b"2/3" in shown
    assert b"OOM" in shown
    assert (b"\x1b[31m" in shown) == (not no_color)
