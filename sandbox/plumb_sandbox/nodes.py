"""Node objects with no machine behind them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from plumb_sandbox.api import Object
from plumb_sandbox.binaries import KUBERNETES_VERSION


@dataclass(frozen=True)
class Node:
    name: str
    cpu: str = "64"
    memory: str = "256Gi"
    pods: int = 500
    gpus: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Sequence[Object] = ()
    unschedulable: bool = False
    ready: bool = True
    kubernetes: str = ""  # The kubelet's version, by default the control plane's.

    def manifest(self, control_plane: str = KUBERNETES_VERSION) -> Object:
        room = {"cpu": self.cpu, "memory": self.memory, "pods": str(self.pods)}
        room["ephemeral-storage"] = "1Ti"
        if self.gpus:
            room["nvidia.com/gpu"] = str(self.gpus)
        labels = {"kubernetes.io/hostname": self.name, "kubernetes.io/os": "linux", **self.labels}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "labels": labels},
            "spec": {"taints": list(self.taints), "unschedulable": self.unschedulable},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": str(self.ready), "reason": "Simulated"}],
                "nodeInfo": {
                    "operatingSystem": "linux",
                    "osImage": "simulated",
                    "kubeletVersion": f"v{self.kubernetes or control_plane}.0",
                },
            },
        }


DEFAULT_NODES = tuple(Node(f"node-{number}") for number in (1, 2, 3))
