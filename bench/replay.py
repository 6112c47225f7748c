"""Replays a Population as an API server would send it, at sizes too large for the sandbox."""

import asyncio
import contextlib
import itertools
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime

import msgspec
import numpy as np
from aiohttp import web

from bench.population import (
    CHECKPOINTS,
    CONTAINERS,
    VPAS,
    Population,
    name_of,
    namespace_of,
    number_of,
)
from plumb_sandbox import Object

METRICS_API = "metrics.k8s.io/v1beta1"

_PAGE = 500
_encode = msgspec.json.encode


class Replay:
    """Serves lists, watches and usage. Writes to autoscalers and checkpoints return as events."""

    def __init__(self, population: Population, *, adaptive: bool = False) -> None:
        self.writes = 0
        self.usage_seconds: list[float] = []  # of CPU, to make each answer of the metrics API
        self._population = population
        self._adaptive = adaptive
        self._dice = np.random.default_rng(0)
        self._versions = itertools.count(1)
        self._lists: dict[str, Iterator[Object]] = {}
        self._watches: defaultdict[str, set[web.StreamResponse]] = defaultdict(set)
        self._written: dict[int, Object] = {}

    @contextlib.asynccontextmanager
    async def serving(self, port: int, tls: ssl.SSLContext) -> AsyncIterator[None]:
        app = web.Application()
        autoscaling = "/apis/autoscaling.k8s.io/v1/namespaces/{namespace}"
        app.add_routes(
            [
                web.get("/api/v1", self._discover),
                web.get(f"/apis/{METRICS_API}", self._discover),
                web.get(f"/apis/{METRICS_API}/pods", self._usage),
                web.get(f"/apis/{METRICS_API}/namespaces/{{namespace}}/pods", self._usage),
                web.patch(f"{autoscaling}/{VPAS}/{{name}}{{status:(/status)?}}", self._patch),
                web.get(f"{autoscaling}/{CHECKPOINTS}/{{name}}", self._checkpoint),
                web.patch(f"{autoscaling}/{CHECKPOINTS}/{{name}}", self._checkpoint),
                web.post(r"/{path:.*/(eviction|events)}", self._accept),
                web.get(r"/{group:.*}/{plural:[a-z]+s}", self._list_or_watch),
            ]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
            yield
        finally:
            await runner.cleanup()

    async def roll_out(self, workload: int) -> None:
        """Replace a workload's ReplicaSet and pods."""
        population = self._population
        old = population.revisions[workload]
        new = population.revisions[workload] = old + 1
        await self._announce("replicasets", "ADDED", population.replica_set(workload, new))
        pairs = zip(*(population.pods_of(workload, each) for each in (old, new)), strict=True)
        for leaving, coming in pairs:
            await self._announce("pods", "ADDED", coming)
            await self._announce("pods", "DELETED", leaving)
        await self._announce("replicasets", "DELETED", population.replica_set(workload, old))

    async def _announce(self, plural: str, change: str, changed: Object) -> None:
        changed["metadata"]["resourceVersion"] = str(next(self._versions))
        line = _encode({"type": change, "object": changed}) + b"\n"
        for watch in list(self._watches[plural]):
            try:
                await watch.write(line)
            except ConnectionError:
                self._watches[plural].discard(watch)

    async def _discover(self, request: web.Request) -> web.Response:
        pods = {"name": "pods", "kind": "PodMetrics", "namespaced": True, "verbs": ["list"]}
        listing = {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": METRICS_API}
        return _json(listing | {"resources": [pods]})

    async def _usage(self, request: web.Request) -> web.StreamResponse:
        only, now = request.match_info.get("namespace"), datetime.now(UTC).isoformat()
        items = (
            self._population.usage(workload, now, self._dice)
            for workload in self._population.workloads
            if only in (None, namespace_of(workload))
        )
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        head = {"kind": "PodMetricsList", "apiVersion": METRICS_API, "metadata": {}, "items": []}
        with contextlib.suppress(ConnectionError):  # A run may end in the middle of a pass.
            await response.write(_encode(head).removesuffix(b"]}"))
            separator, spent, began = b"", 0.0, time.thread_time()
            while page := list(itertools.islice(items, _PAGE)):
                spent += time.thread_time() - began
                await response.write(separator + b",".join(page))
                await asyncio.sleep(0)
                separator, began = b",", time.thread_time()
            await response.write(b"]}")
            self.usage_seconds.append(spent)
        return response

    async def _list_or_watch(self, request: web.Request) -> web.StreamResponse:
        plural = request.match_info["plural"]
        if "watch" in request.query:
            watch = web.StreamResponse()
            await watch.prepare(request)
            self._watches[plural].add(watch)
            while True:
                await asyncio.sleep(60)
                await self._announce(plural, "BOOKMARK", {"metadata": {}})
        token = request.query.get("continue") or str(next(self._versions))
        source = self._lists.pop(token, None) or self._objects(plural)
        items = list(itertools.islice(source, _PAGE))
        metadata = {"resourceVersion": token}
        if len(items) == _PAGE:
            metadata["continue"], self._lists[token] = token, source
        return _json({"metadata": metadata, "items": items})

    def _objects(self, plural: str) -> Iterator[Object]:
        """As they would be after Plumb had run for a while."""
        population = self._population
        if plural == CHECKPOINTS:
            histories = itertools.product(population.workloads, CONTAINERS)
            return itertools.starmap(population.own_checkpoint, histories)
        if plural == VPAS:
            return map(self._vpa, population.workloads)
        return population.objects(plural)

    def _vpa(self, workload: int) -> Object:
        return self._written.get(workload) or self._population.autoscaler(workload) | {
            "status": self._population.earlier_status(workload, adaptive=self._adaptive)
        }

    async def _patch(self, request: web.Request) -> web.Response:
        workload, patch = number_of(request.match_info["name"]), await request.json()
        self.writes += 1
        autoscaler = self._written[workload] = self._vpa(workload)
        for part, fields in patch.items():
            autoscaler[part] |= fields
        annotations = autoscaler["metadata"].get("annotations", {})
        autoscaler["metadata"]["annotations"] = {k: v for k, v in annotations.items() if v}
        await self._announce(VPAS, "MODIFIED", autoscaler)
        return _json(autoscaler)

    async def _accept(self, request: web.Request) -> web.Response:
        """Noise takes the odd pod out of its bounds. It goes with the next rollout."""
        return _json(await request.json())

    async def _checkpoint(self, request: web.Request) -> web.Response:
        workload = number_of(name := request.match_info["name"])
        container = name.removeprefix(f"{name_of(workload)}-")
        checkpoint = self._population.own_checkpoint(workload, container)
        if await request.read():
            self.writes += 1
            await self._announce(CHECKPOINTS, "MODIFIED", checkpoint)
        return _json(checkpoint)


def _json(body: Object) -> web.Response:
    return web.Response(body=_encode(body), content_type="application/json")
