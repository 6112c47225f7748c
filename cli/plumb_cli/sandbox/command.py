"""The options of `plumb sandbox`."""

from typing import Annotated

import typer


def sandbox(
    services: Annotated[bool, typer.Option(help="Run Plumb's three services in it.")] = True,
) -> None:
    """Keep a local cluster up to try Plumb on, until Ctrl-C.

    The control plane is real; nodes and usage are simulated. It needs no root and no Docker.
    """
    from plumb_cli.sandbox.session import keep_up, run_until_interrupted

    run_until_interrupted(keep_up(services), interrupted_status=0)
