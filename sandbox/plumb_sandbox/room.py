"""What a kubelet checks before it takes a pod or a resize."""

from collections.abc import Mapping
from typing import NamedTuple

RESOURCES = ("cpu", "memory")


class Shortage(NamedTuple):
    resource: str
    message: str


class Room(NamedTuple):
    """A node's allocatable resources, and what its other pods request."""

    allocatable: Mapping[str, int]
    used: Mapping[str, int]

    def too_small_for(self, requests: Mapping[str, int]) -> Shortage | None:
        for name, capacity in self.allocatable.items():
            if requests[name] > capacity:
                figures = f"{name}, requested: {requests[name]}, capacity: {capacity}"
                return Shortage(name, f"Node didn't have enough capacity: {figures}")
        return None

    def too_full_for(self, requests: Mapping[str, int]) -> Shortage | None:
        for name, capacity in self.allocatable.items():
            if requests[name] and requests[name] + self.used[name] > capacity:
                figures = f"requested: {requests[name]}, used: {self.used[name]}"
                figures = f"{name}, {figures}, capacity: {capacity}"
                return Shortage(name, f"Node didn't have enough resource: {figures}")
        return None
