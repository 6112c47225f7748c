"""One simulated kubelet for all nodes. A pod costs nothing until it or its script changes."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import aiohttp
import msgspec

from plumb_sandbox.api import Api, Object
from plumb_sandbox.errors import ApiError
from plumb_sandbox.metrics_api import PodUsage
from plumb_sandbox.pod import Pod
from plumb_sandbox.room import RESOURCES, Room
from plumb_sandbox.script import Scripts
from plumb_sandbox.units import amount

_WRITERS = 16
_TICK = 0.2
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def _script_failures_logged(subject: str) -> Iterator[None]:
    # Usage functions are the caller's code; one must not stop the other pods.
    try:
        yield
    except Exception:
        _log.exception("A script of %s failed", subject)


class Kubelet:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._scripts = Scripts()
        self._pods: dict[str, Pod] = {}
        self._by_namespace: defaultdict[str, set[Pod]] = defaultdict(set)
        self._by_node: defaultdict[str, set[Pod]] = defaultdict(set)
        self._allocatable: dict[str, dict[str, int]] = {}
        self._before_1_34: set[str] = set()
        self._ticking: set[Pod] = set()
        self._stirred: set[str] = set()  # Nodes whose memory usage may have changed.
        self._reported: dict[Pod, int] = {}
        self._dirty: set[Pod] = set()
        self._writing: set[Pod] = set()
        self._queue: asyncio.Queue[Pod] = asyncio.Queue()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_nodes())
            tasks.create_task(self._follow_pods())
            tasks.create_task(self._tick())
            for _ in range(_WRITERS):
                tasks.create_task(self._write())

    def pods(self, namespace: str | None = None) -> Iterable[Pod]:
        return self._by_namespace.get(namespace, ()) if namespace else self._pods.values()

    def usage(self, namespace: str | None) -> Iterator[PodUsage]:
        now = time.time()
        for pod in self.pods(namespace):
            containers = {
                container.name: container.usage(now)
                for container in pod.containers
                if container.started_at is not None and container.behaviour.metrics
            }
            if containers:
                yield PodUsage(pod.namespace, pod.name, pod.labels, containers)

    def cgroup(self, uid: str, container: str | None = None) -> dict[str, str]:
        return self._pods[uid].cgroup(container, time.time())

    def script(self, namespace: str, pod: str, container: str, settings: Mapping[str, Any]) -> None:
        self._scripts.add(namespace, pod, container, settings)
        for running in self.pods(namespace):
            if fnmatchcase(running.name, pod):
                running.rescript(self._scripts)
                self._step(running, changed=True)

    def oom_kill(self, namespace: str, pod: str, container: str) -> None:
        victims = [
            (running, victim)
            for running in self.pods(namespace)
            for victim in running.containers
            if fnmatchcase(running.name, pod)
            and fnmatchcase(victim.name, container)
            and victim.started_at is not None
        ]
        if not victims:
            raise LookupError(f"no running container matches {namespace}/{pod}/{container}")
        for running, victim in victims:
            victim.oom_kill(time.time())
            self._step(running, changed=True)

    async def _follow_nodes(self) -> None:
        async for event, body in self._api.follow("Node"):
            for node in body["items"] if event == "LISTED" else [body]:
                name, allocatable = node["metadata"]["name"], node["status"].get("allocatable", {})
                self._allocatable[name] = {each: amount(allocatable, each) for each in RESOURCES}
                self._before_1_34.discard(name)
                if node["status"]["nodeInfo"]["kubeletVersion"].startswith("v1.33."):
                    self._before_1_34.add(name)

    async def _follow_pods(self) -> None:
        async for event, body in self._api.follow("Pod", fields="spec.nodeName!="):
            if event == "LISTED":
                for uid in self._pods.keys() - {pod["metadata"]["uid"] for pod in body["items"]}:
                    self._forget(uid)
                while body["items"]:
                    self._observe(body["items"].pop())
            elif event == "DELETED":
                self._forget(body["metadata"]["uid"])
            else:
                self._observe(body)

    def _observe(self, manifest: Object) -> None:
        pod = self._pods.get(manifest["metadata"]["uid"])
        if pod is None:
            pod = Pod(manifest)
            self._pods[pod.uid] = pod
            self._by_namespace[pod.namespace].add(pod)
            self._by_node[pod.node].add(pod)
            pod.admit(self._room_for(pod), time.time())
        if pod.observe(manifest, self._scripts, time.time()):
            self._step(pod, changed=True)

    def _forget(self, uid: str) -> None:
        if pod := self._pods.pop(uid, None):
            self._by_namespace[pod.namespace].discard(pod)
            self._by_node[pod.node].discard(pod)
            self._ticking.discard(pod)
            self._reported.pop(pod, None)

    async def _tick(self) -> None:
        while True:
            began = time.process_time()
            for pod in list(self._ticking):
                self._step(pod)
            stirred, self._stirred = self._stirred, set()
            for node in stirred & self._allocatable.keys():
                with _script_failures_logged(node):
                    self._kill_if_out_of_memory(node, time.time())
            # With thousands of changing pods, tick less often rather than take over a core.
            await asyncio.sleep(max(_TICK, 30 * (time.process_time() - began)))

    def _step(self, pod: Pod, *, changed: bool = False) -> None:
        now = time.time()
        self._ticking.discard(pod)
        self._stirred.add(pod.node)
        with _script_failures_logged(f"{pod.namespace}/{pod.name}"):
            changed |= pod.advance(now)
            resizing = pod.awaits_resize or any(c.desired != c.actual for c in pod.containers)
            if resizing and pod.phase == "Running":
                pod.resize(self._room_for(pod), now)
                changed = True
            if not (pod.finished and pod.shut_down(now)) and (
                pod.deleted_at
                or pod.awaits_resize
                or any(c.changes_with_time for c in pod.containers)
            ):
                self._ticking.add(pod)
        if changed:
            self._mark(pod)

    def _room_for(self, pod: Pod) -> Room:
        taken = [
            other.requests
            for other in self._by_node[pod.node]
            if other is not pod and not other.finished
        ]
        used = {resource: sum(requests[resource] for requests in taken) for resource in RESOURCES}
        return Room(self._allocatable.get(pod.node, {}), used)

    def _kill_if_out_of_memory(self, node: str, now: float) -> None:
        """The kernel's choice comes down to the container that is furthest above its request."""
        used = [
            (container.usage(now)[1], container, pod)
            for pod in self._by_node[node]
            for container in pod.containers
            if container.started_at is not None
        ]
        if sum(memory for memory, *_ in used) > self._allocatable[node]["memory"]:
            _, victim, pod = max(
                used, key=lambda u: u[0] - amount(u[1].actual.get("requests", {}), "memory")
            )
            victim.oom_kill(now)
            self._step(pod, changed=True)

    def _mark(self, pod: Pod) -> None:
        # One write at a time per pod, so that an older status cannot land on a newer one.
        if pod not in self._dirty and pod not in self._writing:
            self._queue.put_nowait(pod)
        self._dirty.add(pod)

    async def _write(self) -> None:
        while True:
            pod = await self._queue.get()
            self._dirty.discard(pod)
            if pod.uid not in self._pods:
                continue
            self._writing.add(pod)
            try:
                await self._report(pod)
            except (ApiError, aiohttp.ClientError, TimeoutError) as error:
                _log.debug("Retrying pod %s/%s: %s", pod.namespace, pod.name, error)
                self._dirty.add(pod)
                await asyncio.sleep(_TICK)
            self._writing.discard(pod)
            if pod in self._dirty:
                self._queue.put_nowait(pod)

    async def _report(self, pod: Pod) -> None:
        now = time.time()
        over = pod.shut_down(now)
        # A pod that vanishes at once has no reader for its final status.
        if pod.started_at is not None and (not over or pod.has_finalizers):
            status = pod.status(now, tracks_generation=pod.node not in self._before_1_34)
            patch = {"metadata": {"uid": pod.uid}, "status": status}
            digest = hash(msgspec.json.encode(patch))
            if self._reported.get(pod) != digest:
                await self._api.patch(
                    "Pod", pod.name, pod.namespace, patch, subresource="status", strategic=True
                )
                if pod.uid in self._pods:
                    self._reported[pod] = digest
        if over:
            await self._api.delete(
                "Pod", pod.name, pod.namespace, gracePeriodSeconds=0, preconditions={"uid": pod.uid}
            )
