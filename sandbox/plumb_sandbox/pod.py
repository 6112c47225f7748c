"""One simulated pod: its containers, its resizes and the status a kubelet would report."""

from collections.abc import Mapping

from plumb_sandbox.api import Object
from plumb_sandbox.container import Container
from plumb_sandbox.script import ANNOTATION_PREFIX, Scripts
from plumb_sandbox.units import amount, timestamp

RESOURCES = ("cpu", "memory")
_PENDING, _IN_PROGRESS = "PodResizePending", "PodResizeInProgress"


class Pod:
    def __init__(self, manifest: Object) -> None:
        metadata, spec = manifest["metadata"], manifest["spec"]
        self.uid: str = metadata["uid"]
        self.name: str = metadata["name"]
        self.namespace: str = metadata["namespace"]
        self.node: str = spec["nodeName"]
        self.containers = [
            Container.from_spec(container, spec["restartPolicy"], is_init=key == "initContainers")
            for key in ("initContainers", "containers")
            for container in spec.get(key, [])
        ]
        self.labels: dict[str, str] = {}
        self.started_at: float | None = None
        self.deleted_at: float | None = None
        self.has_finalizers = False
        self._generation = 0
        self._overhead = spec.get("overhead", {})
        self._pod_requests = spec.get("resources", {}).get("requests", {})
        self._annotations: dict[str, str] | None = None
        self._conditions: dict[str, Object] = {}
        self.requests = self._desired_requests()  # What the pod takes from its node.

    def observe(self, manifest: Object, scripts: Scripts, now: float) -> bool:
        """Take in the API server's copy, and say whether it asks for anything new."""
        metadata, spec = manifest["metadata"], manifest["spec"]
        before = (self._generation, self._annotations, self.deleted_at)
        self.labels = metadata.get("labels", {})
        self.has_finalizers = bool(metadata.get("finalizers"))
        self._generation = metadata.get("generation", 1)
        if "deletionTimestamp" in metadata:
            self.deleted_at = self.deleted_at or now
        annotations = {
            key: value
            for key, value in metadata.get("annotations", {}).items()
            if key.startswith(ANNOTATION_PREFIX)
        }
        if annotations != self._annotations:
            self._annotations = annotations
            self.rescript(scripts)
        specs = [*spec.get("initContainers", []), *spec["containers"]]
        for container, container_spec in zip(self.containers, specs, strict=True):
            container.desired = container_spec.get("resources", {})
        return before != (self._generation, self._annotations, self.deleted_at)

    def rescript(self, scripts: Scripts) -> None:
        for container in self.containers:
            container.behaviour = scripts.resolve(
                self.namespace, self.name, container.name, self._annotations or {}
            )

    @property
    def phase(self) -> str:
        if self.started_at is None:
            return "Pending"
        main = [c for c in self.containers if not c.is_init]
        if not all(c.finished for c in main):
            return "Running"
        return "Failed" if any(c.ended["exitCode"] for c in main) else "Succeeded"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def awaits_resize(self) -> bool:
        return _PENDING in self._conditions or _IN_PROGRESS in self._conditions

    def shut_down(self, now: float) -> bool:
        if self.deleted_at is None:
            return False
        return now >= self.deleted_at + max(c.behaviour.shutdown_after for c in self.containers)

    def advance(self, now: float) -> bool:
        """Start the pod if it is due, let time pass, and say whether that changed anything."""
        starting = self.started_at is None and all(c.behaviour.start for c in self.containers)
        if starting:
            self.started_at = now
            self._allocate()
            for container in self.containers:
                container.actual = container.allocated
                container.start(now)
                if not container.runs_alongside:
                    container.stop(now)
        changes = [container.advance(now) for container in self.containers]
        if self.finished or self.shut_down(now):
            for container in self.containers:
                container.stop(now)
            return True
        return starting or any(changes)

    def resize(self, capacity: Mapping[str, int], free: Mapping[str, int], now: float) -> None:
        """Admit and carry out a resize, given the node's size and what the other pods leave."""
        scripted = {container.behaviour.resize for container in self.containers}
        if any(c.desired != c.allocated for c in self.containers):
            reason, message = self._refusal(scripted, capacity, free)
        else:
            reason = message = ""
        if reason:
            self._set(_PENDING, True, now, reason, message)
        else:
            self._conditions.pop(_PENDING, None)
            self._allocate()
        self._actuate(scripted, now)

    def status(self, now: float) -> Object:
        """A strategic merge patch for the pod's status."""
        ready = all(c.ready for c in self.containers if c.runs_alongside)
        reason = "" if ready else "PodCompleted" if self.finished else "ContainersNotReady"
        self._set("PodReadyToStartContainers", not self.finished, now)
        self._set("Initialized", True, now)
        self._set("ContainersReady", ready, now, reason)
        self._set("Ready", ready, now, reason)
        over = [
            {"type": kind, "$patch": "delete"}
            for kind in (_PENDING, _IN_PROGRESS)
            if kind not in self._conditions
        ]
        return {
            "phase": self.phase,
            "observedGeneration": self._generation,
            "startTime": timestamp(self.started_at or now),
            "conditions": [*self._conditions.values(), *over],
            "initContainerStatuses": [c.status() for c in self.containers if c.is_init],
            "containerStatuses": [c.status() for c in self.containers if not c.is_init],
        }

    def _allocate(self) -> None:
        self.requests = self._desired_requests()
        for container in self.containers:
            container.allocated = container.desired

    def _desired_requests(self) -> dict[str, int]:
        totals = {}
        for resource in RESOURCES:
            alongside = init_peak = 0
            for container in self.containers:
                request = amount(container.desired.get("requests", {}), resource)
                if container.runs_alongside:
                    alongside += request
                else:
                    init_peak = max(init_peak, alongside + request)
            total = amount(self._pod_requests, resource) or max(alongside, init_peak)
            totals[resource] = total + amount(self._overhead, resource)
        return totals

    def _refusal(
        self, scripted: set[str], capacity: Mapping[str, int], free: Mapping[str, int]
    ) -> tuple[str, str]:
        wanted = self._desired_requests()
        for reason, room in (("Infeasible", capacity), ("Deferred", free)):
            if reason.lower() in scripted:
                return reason, "Scripted by the sandbox"
            for resource, available in room.items():
                if wanted[resource] > available:
                    shortfall = f"requested: {wanted[resource]}, available: {available}"
                    return reason, f"Node didn't have enough {resource}, {shortfall}"
        return "", ""

    def _actuate(self, scripted: set[str], now: float) -> None:
        behind = [c for c in self.containers if c.allocated != c.actual]
        error = "; ".join(filter(None, (c.resize_error(now) for c in behind)))
        if behind and "stuck" in scripted:
            self._set(_IN_PROGRESS, True, now)
        elif behind and (error or "error" in scripted):
            self._set(_IN_PROGRESS, True, now, "Error", error or "Scripted by the sandbox")
        else:
            self._conditions.pop(_IN_PROGRESS, None)
            for container in behind:
                container.actuate(now)
                container.advance(now)

    def _set(self, kind: str, holds: bool, now: float, reason: str = "", message: str = "") -> None:
        previous = self._conditions.get(kind, {})
        unchanged = previous.get("status") == str(holds)
        self._conditions[kind] = {
            "type": kind,
            "status": str(holds),
            "reason": reason,
            "message": message,
            "observedGeneration": self._generation,
            "lastTransitionTime": previous["lastTransitionTime"] if unchanged else timestamp(now),
        }
