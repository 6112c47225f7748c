"""A kubeconfig's contexts, for completion, the default namespace and advice."""

from difflib import get_close_matches
from typing import NamedTuple

from plumb_common.kube.errors import CredentialsError
from plumb_common.kube.kubeconfig import read_kubeconfig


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
        config = read_kubeconfig(kubeconfig)
    except CredentialsError:
        return Contexts("", {})
    namespaces = {name: found.namespace or "default" for name, found in config.contexts.items()}
    return Contexts(config.current_context, namespaces)
