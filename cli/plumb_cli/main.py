"""The `plumb` command. A command's module imports its work lazily, so that --help stays quick."""

from typing import Annotated

import typer

from plumb_cli.capacity.command import capacity
from plumb_cli.demo.command import demo
from plumb_cli.sandbox.command import sandbox

COMMANDS = (
    capacity,
    demo,
    sandbox,
)

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in COMMANDS:
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"plumb {version('plumb-vpa')}")
        raise typer.Exit


@app.callback()
def plumb(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A vertical pod autoscaler for Kubernetes that does no harm and explains itself."""


def main() -> None:
    app()
