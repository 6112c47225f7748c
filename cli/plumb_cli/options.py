"""kubectl's options, for any command to declare. Imported by `--help`, so it stays light."""

from enum import StrEnum
from typing import Annotated, TypeAlias, TypeVar

import typer

T = TypeVar("T")


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"


def _context_names(ctx: typer.Context) -> list[str]:
    from kubernetes_asyncio.config import ConfigException, list_kube_config_contexts

    try:
        contexts, _ = list_kube_config_contexts(ctx.params.get("kubeconfig") or None)
    except ConfigException:
        return []
    return [context["name"] for context in contexts]


Kubeconfig: TypeAlias = Annotated[
    str,
    typer.Option("--kubeconfig", metavar="FILE", help="Use this kubeconfig.", show_default=False),
]
Context: TypeAlias = Annotated[
    str,
    typer.Option(
        "--context",
        metavar="NAME",
        help="Use this context of it.",
        show_default=False,
        autocompletion=_context_names,
    ),
]
Namespace: TypeAlias = Annotated[
    str,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="Look in this namespace instead of the context's.",
        show_default=False,
    ),
]
AllNamespaces: TypeAlias = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")
]
Selector: TypeAlias = Annotated[
    str,
    typer.Option(
        "--selector",
        "-l",
        metavar="QUERY",
        help="Filter by label, as in tier=web,env!=test.",
        show_default=False,
    ),
]
Output: TypeAlias = Annotated[
    Format, typer.Option("--output", "-o", case_sensitive=False, help="How to print the result.")
]


def parse_options(flags_type: type[T], **given: str | list[str] | None) -> T:
    """Read options with the parsers of the services' own flags."""
    from plumb_common.flags import declared_flags

    values = {}
    for name, declared in declared_flags(flags_type):
        field = name.replace("-", "_")
        if (text := given.get(field)) is None:
            continue
        try:
            values[field] = (
                tuple(map(declared.parse, text))
                if declared.repeatable
                else declared.parse(str(text))
            )
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint=f"--{name}") from error
    try:
        return flags_type(**values)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
