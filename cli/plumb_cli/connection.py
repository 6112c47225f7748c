"""Reaches the cluster as kubectl would, and says in one line what to do when that fails."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NoReturn, TypeVar

import typer
from kubernetes_asyncio.config import ConfigException, list_kube_config_contexts

from plumb_cli.output import warn
from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError, CredentialsError, MissingCrdError, UnreachableError
from plumb_common.kube.informer import Informer, Informers
from plumb_common.runtime.logs import configure_logging

T = TypeVar("T")


def fail(message: str) -> NoReturn:
    warn(f"error: {message}")
    raise typer.Exit(1)


@dataclass(frozen=True)
class Connection:
    kubeconfig: str = ""
    context: str = ""

    def run(self, work: Callable[[Client], Awaitable[T]]) -> T:
        """Connect and do the work. A failure of the cluster ends the command with status 1."""

        async def connected() -> T:
            async with Client.connect(self.kubeconfig, self.context) as client:
                try:
                    return await work(client)
                except ApiError as error:
                    fail(advice(error, client.host))

        configure_logging(0)
        # The library logs a credential plugin's failure before raising it.
        logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)
        try:
            return asyncio.run(connected())
        except CredentialsError as error:
            fail(f"{str(error).rstrip('.')}. Choose a cluster with --kubeconfig and --context.")

    def namespace(self, given: str, *, everywhere: bool) -> str:
        """Resolve -n and -A; "" is every namespace. Call it once connected."""
        if everywhere or given:
            return "" if everywhere else given
        try:
            source = self.kubeconfig or os.environ.get("KUBECONFIG") or None
            contexts, current = list_kube_config_contexts(source)
        except ConfigException:  # Inside a pod there is no kubeconfig.
            return "default"
        chosen = next((found for found in contexts if found["name"] == self.context), current)
        return str((chosen or {}).get("context", {}).get("namespace") or "default")


async def load(*informers: Informer[Any]) -> None:
    """Fill each informer's store once."""
    await Informers(informers).list_once()


async def load_if_allowed(informer: Informer[Any]) -> bool:
    """Fill a store that the command can do without, and tell whether the user may read it."""
    try:
        await informer.list_once()
    except ApiError as error:
        if not error.forbidden:
            raise
        return False
    return True


def advice(error: ApiError, host: str) -> str:
    if isinstance(error, MissingCrdError):
        return f"{error}. Install Plumb's Helm chart, or apply the files in its crds folder."
    if isinstance(error, UnreachableError):
        return f"cannot reach {host}: {error}. Check that the cluster is up, and --context."
    if error.status == HTTPStatus.UNAUTHORIZED:
        return f"{host} does not accept your credentials. Log in again, or check --context."
    if error.forbidden:
        return f"{error.message}. Ask for that permission, or choose another --context."
    return f"{host} answered: {error}"
