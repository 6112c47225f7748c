"""The sandbox's control plane with one real node in place of the simulated ones."""

import asyncio

from plumb_sandbox import Sandbox, eventually
from plumb_sandbox.sandbox import cancel
from tests.e2e.node.vm import network
from tests.e2e.node.vm.machine import Machine
from tests.e2e.node.vm.network import API_SERVICE, HOST, KUBELET
from tests.e2e.node.vm.relay import Relay
from tests.support import cluster
from tests.support.node_stage import NODE

_API_SERVER_FLAGS = (
    "--bind-address=0.0.0.0",  # All that the namespace has is loopback and the link to the guest.
    "--enable-aggregator-routing",  # It reaches a Service's pods without kube-proxy.
    "--kubelet-preferred-address-types=InternalIP",
)
_CONTROLLERS_FOR_PODS = "endpoint,endpointslice,root-ca-cert-publisher"


class NodeSandbox(Sandbox):
    _addresses = (HOST, API_SERVICE)

    def __init__(self, kubernetes):
        network.set_up()
        super().__init__(api_server_flags=_API_SERVER_FLAGS, kubernetes=kubernetes)

    async def _start_nodes(self):
        plane = self.control_plane
        kubeconfig = self.credentials.kubeconfig(NODE, f"https://{HOST}:{plane.port}", plane.token)
        self.machine = Machine(self.host)
        await self.machine.boot(self.kubernetes, kubeconfig, plane.port)
        relay = Relay(KUBELET)
        self.cleanup.push_async_callback(cancel, asyncio.create_task(relay.run()))
        await self._start_metrics(relay.usage, HOST)
        await eventually(self._node_is_ready, timeout=600, what="the real node to be Ready")

    async def _node_is_ready(self):
        self.machine.process.check_running()
        return cluster.is_ready(await self.api.get("Node", NODE))

    def _manager_flags(self):
        return (
            f"--controllers={_CONTROLLERS_FOR_PODS}",
            f"--root-ca-file={self.credentials.certificate}",
        )
