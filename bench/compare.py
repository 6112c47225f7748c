"""Plumb and the peer at default intervals, in turn, each on a new copy of one cluster."""

import asyncio
import itertools
import os
import statistics
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path

from bench.clusters import Site, real_cluster
from bench.population import CONTAINERS, REPLICAS, Population
from bench.reviews import Caller, Tally, review_request, send_over, spread
from bench.services import Trio, start_peer, start_plumb
from plumb_sandbox import Api, Object, eventually
from plumb_sandbox.service import Metrics

Start = Callable[[Site], Awaitable[Trio]]

TARGETS = {
    "cpu_seconds_a_minute": 0.05,
    "resident_mi": 0.3,
    "writes_a_minute": 0.1,
    "first_full_set_seconds": 0.5,
    "review_p99_ms": 1.0,
}
_REVIEW_PERIOD = 0.1
_CYCLE_SECONDS = 60  # of passes, sweeps and scrapes
_BURSTS = 10
_CONNECTIONS = 16
_LONGEST_FIRST_SET = 900
_WRITE_VERBS = {"POST", "PUT", "PATCH", "APPLY", "DELETE"}


async def compare(workloads: int, warm_up: float, seconds: float, peer_bin: Path | None) -> Object:
    measure = partial(_measure, workloads, warm_up, seconds)
    results = {"plumb": await measure(start_plumb)}
    if peer_bin:
        peer = results["peer"] = await measure(partial(start_peer, peer_bin))
        # A side has a row of writes only for the resources that it wrote.
        ratios = {name: results["plumb"].get(name, 0) / peer[name] for name in peer if peer[name]}
        results["ratio"], results["target"] = ratios, dict(TARGETS)
    return results


async def _measure(workloads: int, warm_up: float, seconds: float, start: Start) -> Object:
    population = Population(workloads)
    pods = [population.new_pod(w, 0) for w in population.workloads]
    requests, unlike = list(map(review_request, pods)), _no_two_alike(pods)
    async with real_cluster(population) as (site, api):
        began = time.monotonic()
        trio = await start(site)
        async with asyncio.timeout(_LONGEST_FIRST_SET):
            await _all_recommended(api, workloads)
        first_set = time.monotonic() - began
        caller = Caller(trio.webhook_port, site.credentials.client_context())
        await eventually(lambda: _resizes(trio, caller, requests[-1]), what="a resized pod")
        await asyncio.sleep(warm_up)
        return {
            "first_full_set_seconds": first_set,
            **await _steady_state(api, trio, caller, unlike, seconds),
            **await _under_load(trio, caller, unlike, requests, min(seconds, _CYCLE_SECONDS)),
        }


def _no_two_alike(pods: list[Object]) -> Iterator[bytes]:
    """Take the workloads in turn, for ever, so that Plumb has to size every pod anew.

    It would overlook a name, but it weighs a pod's annotations.
    """
    for turn in itertools.count(1):
        for pod in pods:
            annotations = pod["metadata"].get("annotations", {}) | {"turn": "x" * turn}
            yield review_request(pod | {"metadata": pod["metadata"] | {"annotations": annotations}})


async def _all_recommended(api: Api, count: int) -> None:
    done = set()
    async for event, body in api.follow("VerticalPodAutoscaler"):
        for autoscaler in body["items"] if event == "LISTED" else [body]:
            recommendation = autoscaler.get("status", {}).get("recommendation", {})
            if len(recommendation.get("containerRecommendations", ())) == len(CONTAINERS):
                done.add(autoscaler["metadata"]["uid"])
        if len(done) == count:
            return


async def _steady_state(
    api: Api, trio: Trio, caller: Caller, requests: Iterator[bytes], seconds: float
) -> Object:
    writes, cpu, began = await _writes(api), trio.cpu_seconds(), time.monotonic()
    in_time = itertools.takewhile(lambda _: time.monotonic() < began + seconds, requests)
    paced = asyncio.create_task(asyncio.to_thread(caller.pace, in_time, _REVIEW_PERIOD))
    memory: list[dict[str, float]] = []
    while not paced.done():
        if len(memory) % _CYCLE_SECONDS == 0 and time.monotonic() < began + seconds - 1:
            await trio.scrape()
        memory.append(trio.resident_mi())
        await asyncio.wait([paced], timeout=1)
    minutes = (time.monotonic() - began) / 60
    cpu = {role: (now - cpu[role]) / minutes for role, now in trio.cpu_seconds().items()}
    writes = await _writes(api) - writes
    resident = {role: statistics.mean(each[role] for each in memory) for role in cpu}
    return {
        "cpu_seconds_a_minute": sum(cpu.values()),
        **{f"cpu_seconds_a_minute_{role}": value for role, value in cpu.items()},
        "resident_mi": sum(resident.values()),
        **{f"resident_mi_{role}": value for role, value in resident.items()},
        "writes_a_minute": writes.total() / minutes,
        **{f"writes_a_minute_{resource}": count / minutes for resource, count in writes.items()},
        **{f"review_{name}": ms for name, ms in spread(_all_resized(paced.result())).items()},
        "load_average": os.getloadavg()[0],
    }


async def _under_load(
    trio: Trio, caller: Caller, unlike: Iterator[bytes], requests: list[bytes], cycle: float
) -> Object:
    """Replace every pod, in bursts spread over a cycle, so that none is lucky in its moment.

    Plumb sizes a workload's replicas once, so bursts of those are timed apart from unlike pods.
    """
    totals: Counter[str] = Counter()
    async with caller.connected(_CONNECTIONS) as links:  # The API server keeps its own open too.
        start = time.monotonic()
        for number in range(_BURSTS):
            await asyncio.sleep(start + number * cycle / _BURSTS - time.monotonic())
            together = [request for request in requests[number::_BURSTS] for _ in range(REPLICAS)]
            apart = list(itertools.islice(unlike, len(together)))
            for suffix, burst in (("", apart), ("_replicas", together)):
                before = _clocks(trio)
                _all_resized(await send_over(links, burst))
                totals.update(
                    {name + suffix: now - before[name] for name, now in _clocks(trio).items()}
                )
    return {name: 1000 * total / (len(requests) * REPLICAS) for name, total in totals.items()}


def _clocks(trio: Trio) -> dict[str, float]:
    """The caller's own cost shows whether it, and not the webhook, set the pace."""
    return {
        "ms_per_review_under_load": time.monotonic(),
        "cpu_ms_per_review_webhook": trio.cpu_seconds()["webhook"],
        "cpu_ms_per_review_caller": time.process_time(),
    }


def _all_resized(tally: Tally) -> list[float]:
    if unsized := len(tally.seconds) - tally.resized:
        raise RuntimeError(f"{unsized} pods were not resized, so the timings mean nothing")
    return tally.seconds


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
