"""Reads and merges kubeconfigs as kubectl does.

The client library's reader drops impersonation, fails on an empty file, lets the last file choose
the context, and looks for a user's files beside the cluster's kubeconfig.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from plumb_common.kube.errors import CredentialsError
from plumb_common.objects.meta import EMPTY, Wire


class Extension(Wire):
    name: str
    extension: Any = None


class Cluster(Wire, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class _Variable(Wire):
    name: str
    value: str = ""


class Exec(Wire):
    """Checked when it is run, since kubectl minds no fault in a user that is not in use."""

    command: str = ""
    api_version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(Wire):
    name: str = ""
    config: Mapping[str, str] = EMPTY


class User(Wire, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: Mapping[str, tuple[str, ...]] = EMPTY


class Context(Wire):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(Wire):
    """An item of any of the three lists."""

    name: str = ""
    cluster: Cluster = Cluster()
    user: User = User()
    context: Context = Context()


class _File(Wire, rename="kebab"):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass
class Kubeconfig:
    """Its paths are absolute."""

    source: str
    current_context: str = ""
    clusters: dict[str, Cluster] = field(default_factory=dict)
    users: dict[str, User] = field(default_factory=dict)
    contexts: dict[str, Context] = field(default_factory=dict)

    def select(self, name: str) -> tuple[Cluster, User]:
        if not self.contexts:
            raise CredentialsError(f"{self.source} is empty or not a kubeconfig")
        if name not in self.contexts:
            missing = f"context {name}" if name else "current context"
            raise CredentialsError(f"{self.source} has no {missing}")
        context = self.contexts[name]
        if context.cluster not in self.clusters:
            raise CredentialsError(f"{self.source} has no cluster {context.cluster!r}")
        cluster = self.clusters[context.cluster]
        # A context for `kubectl proxy` often names a user that was never written.
        if context.user and context.user not in self.users and cluster.server.startswith("https:"):
            raise CredentialsError(f"{self.source} has no user {context.user!r}")
        return cluster, self.users.get(context.user, User())


def read_kubeconfig(given: str = "") -> Kubeconfig:
    """Of several files, the first to define a name or a current context wins."""
    merged = Kubeconfig(given or os.environ.get("KUBECONFIG") or "~/.kube/config")
    for folder, file in _files(merged.source):
        merged.current_context = merged.current_context or file.current_context
        for entry in file.clusters:
            authority = _within(folder, entry.cluster.certificate_authority)
            cluster = replace(entry.cluster, certificate_authority=authority)
            merged.clusters.setdefault(entry.name, cluster)
        for entry in file.users:
            merged.users.setdefault(entry.name, _user_within(folder, entry.user))
        for entry in file.contexts:
            merged.contexts.setdefault(entry.name, entry.context)
    return merged


# A pipe, as from `--kubeconfig <(command)`, gives its content only once.
_read_pipe = cache(Path.read_bytes)


def _files(source: str) -> Iterator[tuple[Path, _File]]:
    try:
        named = (Path(name).expanduser() for name in source.split(os.pathsep) if name)
        paths = [path for path in named if path.exists()]
    except (OSError, RuntimeError) as error:  # The second is for a user who has no home.
        raise CredentialsError(f"cannot look for {source}: {error}") from error
    if not paths:
        raise CredentialsError(f"there is no kubeconfig at {source}")
    for path in paths:
        try:
            content = path.read_bytes() if path.is_file() else _read_pipe(path)
            document = next(yaml.load_all(content, yaml.CSafeLoader), None) or {}
            file = msgspec.convert(_without_nulls(msgspec.to_builtins(document)), _File)
        except (OSError, RecursionError, ValueError, yaml.YAMLError) as error:
            why = " ".join(str(error).replace('in "<byte string>",', "at").split())
            raise CredentialsError(f"cannot load {path} as a kubeconfig: {why}") from error
        yield path.absolute().parent, file


def _without_nulls(value: Any) -> Any:
    """kubectl writes null for a list that is empty, and reads any null as a field left out."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _within(folder: Path, path: str) -> str:
    return path and os.path.normpath(folder / path)


def _user_within(folder: Path, user: User) -> User:
    plugin = user.exec
    if plugin and os.sep in plugin.command:  # A bare name is looked up in PATH.
        plugin = replace(plugin, command=_within(folder, plugin.command))
    return replace(
        user,
        client_certificate=_within(folder, user.client_certificate),
        client_key=_within(folder, user.client_key),
        token_file=_within(folder, user.token_file),
        exec=plugin,
    )
