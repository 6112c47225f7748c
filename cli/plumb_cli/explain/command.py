"""The options of `plumb explain`. The work is imported only when the command runs."""

from typing import Annotated

import typer

from plumb_cli import options
from plumb_cli.options import optional


def explain(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME|KIND",
            help="An autoscaler or its workload, like web, vpa/web or deployment web.",
            show_default=False,
        ),
    ],
    name_after_kind: Annotated[str, typer.Argument(metavar="NAME", hidden=True)] = "",
    container: Annotated[
        str, optional("NAME", "Show this container only.", "--container", "-c")
    ] = "",
    pod: Annotated[str, optional("NAME", "Show this pod only.")] = "",
    kubeconfig: options.Kubeconfig = "",
    context: options.Context = "",
    namespace: options.Namespace = "",
    output: options.Output = options.Format.TABLE,
) -> None:
    """Show how each recommendation came about, and what the updater will do to each pod."""
    from plumb_cli.connection import Connection
    from plumb_cli.explain.gather import gather
    from plumb_cli.explain.view import explain_result
    from plumb_cli.output import show

    if name_after_kind:
        name = f"{name}/{name_after_kind}"
    connection = Connection(kubeconfig, context)
    explanation = connection.run(
        lambda client: gather(client, connection.namespace(namespace), name, container, pod)
    )
    show(explain_result(explanation), output)
