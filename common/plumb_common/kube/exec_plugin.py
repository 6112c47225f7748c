"""Runs a kubeconfig's credential plugin. The client library's runner hides its prompts."""

import asyncio
import os
import shutil
from base64 import b64encode
from datetime import datetime
from subprocess import DEVNULL, PIPE
from typing import Any

import msgspec

from plumb_common.kube.errors import CredentialsError
from plumb_common.kube.kubeconfig import Cluster, Exec
from plumb_common.objects.meta import Wire

_CONFIG_EXTENSION = "client.authentication.k8s.io/exec"


class ExecStatus(Wire):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(Wire):
    api_version: str
    status: ExecStatus


async def run_plugin(plugin: Exec, cluster: Cluster, authority: bytes) -> ExecStatus:
    name = f"the credential plugin {plugin.command}"
    if not (plugin.command and plugin.api_version):
        raise CredentialsError("the user's exec needs a command and an apiVersion")
    if plugin.interactive_mode not in ("", "Never", "IfAvailable", "Always"):
        raise CredentialsError(
            f"{name} has the unknown interactiveMode {plugin.interactive_mode!r}"
        )
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise CredentialsError(f"{name} has interactiveMode Always, and there is no terminal")
    program = shutil.which(plugin.command)
    if program is None:
        hint = " ".join(plugin.install_hint.split())
        raise CredentialsError(f"{name} is missing or not executable. {hint}".strip())
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    env = os.environ | {variable.name: variable.value for variable in plugin.env}
    env["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    try:
        output = await _output_of([program, *plugin.args], env, interactive)
        answer = msgspec.json.decode(output, type=_ExecCredential)
    except OSError as error:
        raise CredentialsError(f"{name} failed: {error}") from error
    except ValueError as error:
        raise CredentialsError(f"{name} printed no ExecCredential: {error}") from error
    if answer.api_version != plugin.api_version:
        raise CredentialsError(f"{name} speaks {answer.api_version}, not {plugin.api_version}")
    if not (answer.status.token or answer.status.client_certificate_data):
        raise CredentialsError(f"{name} gave neither a token nor a certificate")
    return answer.status


async def _output_of(command: list[str], env: dict[str, str], interactive: bool) -> bytes:
    """The plugin shares standard error, where it asks for a login, and may wait long for one."""
    child = await asyncio.create_subprocess_exec(
        *command, env=env, stdin=None if interactive else DEVNULL, stdout=PIPE
    )
    try:
        output, _ = await child.communicate()
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        raise ChildProcessError(f"exit status {child.returncode}")
    return output


def _cluster_info(cluster: Cluster, authority: bytes) -> dict[str, Any]:
    settings = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    extensions = {each.name: each.extension for each in cluster.extensions}
    given = {key: value for key, value in settings.items() if value}
    return given | {"config": extensions.get(_CONFIG_EXTENSION)}
