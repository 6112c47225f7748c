"""A real control plane with simulated nodes, as one async context manager."""

import asyncio
import contextlib
import subprocess
import sysconfig
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from plumb_sandbox.api import Api
from plumb_sandbox.binaries import CONTROL_PLANE, KUBERNETES_VERSION, binary
from plumb_sandbox.control_plane import ControlPlane
from plumb_sandbox.crds import definitions, install_crd
from plumb_sandbox.credentials import Credentials
from plumb_sandbox.errors import SandboxError
from plumb_sandbox.host import Host
from plumb_sandbox.kubelet import Kubelet
from plumb_sandbox.metrics_api import MetricsApi, UsageReader
from plumb_sandbox.nodes import DEFAULT_NODES, Node
from plumb_sandbox.service import Service


class Sandbox:
    """`without_crds` names kinds or API groups to leave out."""

    host: Host
    credentials: Credentials
    control_plane: ControlPlane
    api: Api
    kubeconfig: Path
    kubelet: Kubelet
    metrics: MetricsApi
    # For a subclass whose nodes are real: where they reach this machine.
    _addresses: Sequence[str] = ()

    def __init__(
        self,
        *,
        nodes: Sequence[Node] = DEFAULT_NODES,
        without_crds: Collection[str] = (),
        feature_gates: Mapping[str, bool] | None = None,
        api_server_flags: Sequence[str] = (),
        kubernetes: str = KUBERNETES_VERSION,
    ) -> None:
        self.kubernetes = kubernetes
        self._nodes = nodes
        self._without_crds = set(without_crds)
        self._feature_gates = feature_gates or {}
        self._api_server_flags = api_server_flags
        self.cleanup = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        for program in CONTROL_PLANE:
            await binary(program, self.kubernetes)
        try:
            await self._start()
        except BaseException:
            await self.cleanup.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cleanup.aclose()

    async def _start(self) -> None:
        self.host = Host()
        self.cleanup.callback(self.host.close)
        self.credentials = Credentials(self.host.folder, self._addresses)
        plane = self.control_plane = ControlPlane(
            self.host,
            self.credentials,
            self._feature_gates,
            self._api_server_flags,
            self.kubernetes,
        )
        self.api, self.kubeconfig = plane.api, plane.kubeconfig
        self.cleanup.push_async_callback(self.api.close)
        await plane.start_etcd()
        await plane.start_api_server()
        await asyncio.gather(
            self._start_nodes(),
            self.create_namespace("default"),
            *(
                install_crd(self.api, crd)
                for crd in definitions()
                if not self._without_crds & {crd["spec"]["group"], crd["spec"]["names"]["kind"]}
            ),
        )
        # Last, so that the garbage collector and quota controller know the CRDs from the start.
        await plane.start_controllers(*self._manager_flags())

    async def _start_nodes(self) -> None:
        self.kubelet = Kubelet(self.api)
        self.cleanup.push_async_callback(cancel, asyncio.create_task(self.kubelet.run()))
        await asyncio.gather(
            self._start_metrics(self.kubelet.usage, "127.0.0.1"), *map(self.add_node, self._nodes)
        )

    async def _start_metrics(self, usage: UsageReader, address: str) -> None:
        self.metrics = MetricsApi(usage)
        self.cleanup.push_async_callback(self.metrics.close)
        tls = self.credentials.server_context()
        await self.metrics.start(self.api, address, self.host.free_port(), tls)

    def _manager_flags(self) -> Sequence[str]:
        return ()

    async def create_namespace(self, name: str, **metadata: Mapping[str, str]) -> str:
        """A namespace that admits pods at once. `metadata` is `labels` or `annotations`."""
        await self.api.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **metadata}}
        )
        await self._ensure_service_account(name, "default")
        return name

    async def add_node(self, node: Node) -> None:
        await self.api.create(node.manifest(self.kubernetes))

    async def remove_node(self, name: str) -> None:
        """Remove a node together with its pods."""
        await self.api.delete("Node", name)
        for pod in await self.api.list("Pod", fields=f"spec.nodeName={name}"):
            metadata = pod["metadata"]
            await self.api.delete(
                "Pod", metadata["name"], metadata["namespace"], gracePeriodSeconds=0
            )

    def script(self, namespace: str, pod: str = "*", container: str = "*", **settings: Any) -> None:
        """Set fields of `Behaviour` for the present and future containers that match the globs."""
        self.kubelet.script(namespace, pod, container, settings)

    def oom_kill(self, namespace: str, pod: str = "*", container: str = "*") -> None:
        """OOM-kill the matching containers once, whatever their usage."""
        self.kubelet.oom_kill(namespace, pod, container)

    async def service_account_token(self, namespace: str, name: str) -> str:
        """A token of a ServiceAccount, which is created if it is missing."""
        await self._ensure_service_account(namespace, name)
        path = await self.api.path("ServiceAccount", name, namespace, "token")
        answer = await self.api.request("POST", path, {"spec": {"expirationSeconds": 86400}})
        return str(answer["status"]["token"])

    async def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        token = await self.service_account_token(namespace, service_account)
        return self.credentials.kubeconfig(
            f"{namespace}.{service_account}", self.control_plane.url, token, namespace
        )

    async def launch(
        self,
        program: str,
        *flags: str,
        kubeconfig: Path | None = None,
        env: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> Service:
        """Start one of Plumb's services against this cluster."""
        service = Service(self.host, program, flags, kubeconfig or self.kubeconfig, env)
        return await service.start(wait=wait)

    async def run(
        self,
        program: str,
        *arguments: str | Path,
        stdin: str = "",
        env: Mapping[str, str] | None = None,
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        """Run kubectl, helm, docker-compose or one of Plumb's commands against this cluster."""
        script = Path(sysconfig.get_path("scripts")) / program
        path = script if script.exists() else await binary(program)
        cluster = {
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.host.folder / "kubectl-cache"),
        }
        result = await self.host.run([path, *arguments], {**cluster, **(env or {})}, stdin)
        if check and result.returncode:
            output = result.stdout + result.stderr
            raise SandboxError(f"{program} exited with {result.returncode}:\n{output}")
        return result

    async def _ensure_service_account(self, namespace: str, name: str) -> None:
        metadata = {"name": name, "namespace": namespace}
        await self.api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})


async def cancel(task: asyncio.Task[None]) -> None:
    """End a background task, raising whatever ended it earlier."""
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
