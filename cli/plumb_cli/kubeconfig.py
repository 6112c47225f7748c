"""Chooses a kubeconfig's context as kubectl does, which the client library does not.

Of several files the library takes the last one's current-context, and it lists no contexts unless
one is current.
"""

import os
from difflib import get_close_matches
from typing import NamedTuple

import msgspec
from kubernetes_asyncio.config.kube_config import KubeConfigMerger
from yaml import YAMLError

from plumb_common.objects.meta import Wire


class _Details(Wire):
    namespace: str | None = None


class _Context(Wire):
    name: str
    context: _Details = _Details()


class _File(Wire, rename="kebab"):
    current_context: str | None = None
    contexts: tuple[_Context, ...] | None = None


class Contexts(NamedTuple):
    current: str
    namespaces: dict[str, str]  # by context

    def problem_with(self, chosen: str) -> str:
        """Return what to do if there is no such context."""
        if chosen in self.namespaces or not self.namespaces:
            return ""
        listing = "`kubectl config get-contexts` lists them"
        if not chosen:
            return f"the kubeconfig has no current context. Give --context; {listing}."
        near = get_close_matches(chosen, self.namespaces, 1)
        fix = f"Did you mean {near[0]}?" if near else f"Give another as --context; {listing}."
        return f"the kubeconfig has no context {chosen}. {fix}"


def read_contexts(kubeconfig: str = "") -> Contexts:
    """Return none if it is missing, as inside a pod, or unreadable: connecting will say which."""
    try:
        merger = KubeConfigMerger(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
        files = msgspec.convert(list(merger.config_files.values()), list[_File])
    except (AttributeError, OSError, TypeError, ValueError, YAMLError):
        files = []
    namespaces: dict[str, str] = {}
    for found in (context for file in files for context in file.contexts or ()):
        namespaces.setdefault(found.name, found.context.namespace or "default")
    return Contexts(next(filter(None, (file.current_context for file in files)), ""), namespaces)
