"""Plumb and the peer at default intervals, in turn, each on a new copy of one cluster."""

import asyncio
import contextlib
import itertools
import os
import statistics
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path

from bench.clusters import Site, real_cluster
from bench.population import CONTAINERS, REPLICAS, Population
from bench.reviews import Caller, review_request, spread
from bench.services import LIFTED, Trio, start_peer, start_plumb
from plumb_sandbox import Api, Object, eventually
from plumb_sandbox.service import Metrics

Start = Callable[[Site], Awaitable[Trio]]

TARGETS = {
    "cpu_seconds_a_minute": 0.2,
    "resident_mi": 0.5,
    "writes_a_minute": 0.1,
    "first_full_set_seconds": 0.5,
    "review_p99_ms": 0.5,
    "ms_per_review_under_load": 0.5,
}
_REVIEW_PAUSE = 0.1
_CONNECTIONS = 16
_LONGEST_FIRST_SET = 900
_WRITE_VERBS = {"POST", "PUT", "PATCH", "APPLY", "DELETE"}


async def compare(workloads: int, seconds: float, peer_bin: Path | None) -> Object:
    population = Population(workloads)
    results = {"plumb": await _measure(population, start_plumb, seconds)}
    if peer_bin:
        peer = results["peer"] = await _measure(population, partial(start_peer, peer_bin), seconds)
        async with _started(population, lambda site: start_plumb(site, *LIFTED)) as (*_, first):
            results["plumb"]["first_full_set_seconds_limit_lifted"] = first
        ratios = {name: results["plumb"][name] / peer[name] for name in TARGETS}
        results["ratio"], results["target"] = ratios, dict(TARGETS)
    return results


@contextlib.asynccontextmanager
async def _started(
    population: Population, start: Start
) -> AsyncIterator[tuple[Site, Api, Trio, float]]:
    """Enter once every autoscaler has a recommendation; the last value is how long that took."""
    async with real_cluster(population) as (site, api):
        began = time.monotonic()
        trio = await start(site)
        async with asyncio.timeout(_LONGEST_FIRST_SET):
            await _all_recommended(api, len(population.workloads))
        yield site, api, trio, time.monotonic() - began


async def _all_recommended(api: Api, count: int) -> None:
    done = set()
    async for event, body in api.follow("VerticalPodAutoscaler"):
        for autoscaler in body["items"] if event == "LISTED" else [body]:
            recommendation = autoscaler.get("status", {}).get("recommendation", {})
            if len(recommendation.get("containerRecommendations", ())) == len(CONTAINERS):
                done.add(autoscaler["metadata"]["uid"])
        if len(done) == count:
            return


async def _measure(population: Population, start: Start, seconds: float) -> Object:
    requests = [review_request(population.new_pod(w, 0)) for w in population.workloads]
    async with _started(population, start) as (site, api, trio, first_set):
        caller = Caller(trio.webhook_port, site.credentials.client_context())
        await eventually(lambda: _resizes(trio, caller, requests[-1]), what="a resized pod")
        # Lets the first pass's checkpoints go by, so that the window holds only steady work.
        await asyncio.sleep(seconds / 6)

        writes, cpu, began = await _writes(api), trio.cpu_seconds(), time.monotonic()
        in_time = itertools.takewhile(
            lambda _: time.monotonic() < began + seconds, itertools.cycle(requests)
        )
        paced = asyncio.create_task(caller.send(in_time, connections=1, pause=_REVIEW_PAUSE))
        memory = []
        while not paced.done():
            memory.append(trio.resident_mi())
            await asyncio.wait([paced], timeout=1)
        minutes = (time.monotonic() - began) / 60
        cpu = {role: (now - cpu[role]) / minutes for role, now in trio.cpu_seconds().items()}
        writes = await _writes(api) - writes
        resident = {role: statistics.mean(each[role] for each in memory) for role in cpu}
        load = os.getloadavg()[0]

        began = time.monotonic()
        burst = await caller.send(requests * REPLICAS, connections=_CONNECTIONS)
        per_review = (time.monotonic() - began) / len(burst.seconds)

    for tally in (paced.result(), burst):
        if unsized := len(tally.seconds) - tally.resized:
            raise RuntimeError(f"{unsized} pods were not resized, so the timings mean nothing")
    return {
        "cpu_seconds_a_minute": sum(cpu.values()),
        **{f"cpu_seconds_a_minute_{role}": value for role, value in cpu.items()},
        "resident_mi": sum(resident.values()),
        **{f"resident_mi_{role}": value for role, value in resident.items()},
        "writes_a_minute": writes.total() / minutes,
        **{f"writes_a_minute_{resource}": count / minutes for resource, count in writes.items()},
        "first_full_set_seconds": first_set,
        **{f"review_{name}": value for name, value in spread(paced.result().seconds).items()},
        "ms_per_review_under_load": 1000 * per_review,
        "load_average": load,
    }


async def _resizes(trio: Trio, caller: Caller, request: bytes) -> bool:
    trio.processes["webhook"].check_running()
    try:
        return (await caller.send([request], connections=1)).resized == 1
    except ConnectionRefusedError:
        return False


async def _writes(api: Api) -> Counter[str]:
    """Every write that the API server has answered, by resource."""
    lines = (await api.request("GET", "/metrics")).splitlines()
    requests = "\n".join(line for line in lines if line.startswith("apiserver_request_total"))
    writes: Counter[str] = Counter()
    for sample in Metrics(requests).samples:
        if sample.labels["verb"] in _WRITE_VERBS:
            writes[sample.labels["resource"]] += int(sample.value)
    return writes
