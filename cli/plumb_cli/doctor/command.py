"""The options of `plumb doctor`. The work is imported only when the command runs."""

from typing import Annotated

import typer

from plumb_cli import options
from plumb_cli.options import optional


def doctor(
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
    namespace: Annotated[
        str, optional("NAME", "Check only this namespace's autoscalers.", "--namespace", "-n")
    ] = "",
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="Check them all, as by default.")
    ] = False,
    output: options.Output = options.Format.TABLE,
) -> None:
    """Check the installation and the autoscalers, and say how to fix each failure.

    It changes nothing. The exit status is 1 if a check failed, and 3 if none failed but some
    could not be made.
    """
    from plumb_cli.connection import Connection
    from plumb_cli.doctor.examine import examine
    from plumb_cli.doctor.view import doctor_result, exit_status
    from plumb_cli.output import show

    scope = "" if all_namespaces else namespace
    findings = Connection(kubeconfig, context).run(lambda client: examine(client, scope))
    show(doctor_result(findings), output)
    raise typer.Exit(exit_status(findings))
