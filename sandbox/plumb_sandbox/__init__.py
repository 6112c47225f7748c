"""A real local Kubernetes control plane with simulated nodes."""

from plumb_sandbox.api import Api, Object
from plumb_sandbox.binaries import binary
from plumb_sandbox.crds import install_crd
from plumb_sandbox.errors import ApiError, SandboxError
from plumb_sandbox.nodes import Node
from plumb_sandbox.prometheus import Prometheus
from plumb_sandbox.proxy import FaultProxy
from plumb_sandbox.sandbox import Sandbox
from plumb_sandbox.service import ADMISSION, RECOMMENDER, UPDATER, Service
from plumb_sandbox.units import memory_bytes, millicores
from plumb_sandbox.waiting import eventually

__all__ = [
    "ADMISSION",
    "RECOMMENDER",
    "UPDATER",
    "Api",
    "ApiError",
    "FaultProxy",
    "Node",
    "Object",
    "Prometheus",
    "Sandbox",
    "SandboxError",
    "Service",
    "binary",
    "eventually",
    "install_crd",
    "memory_bytes",
    "millicores",
]
