"""Each service in turn on a replayed cluster, up to the largest that Kubernetes supports."""

import asyncio
import os
import statistics
import time
from http import HTTPStatus

import aiohttp

from bench.clusters import Site, replayed_cluster
from bench.population import Population
from bench.replay import Replay
from bench.reviews import Caller, review_request
from bench.services import REPLAY_FLAGS, check_log, cpu_seconds, resident_mi, start_service
from plumb_sandbox import Object, Service, eventually

_PROBE_PAUSE = 0.05
_LONGEST_RUN = 900
RUNS = ("classic", "adaptive", "updater", "webhook")


async def scale(workloads: int, passes: int, interval: float, only: list[str]) -> Object:
    population, results = Population(workloads), {}
    for name, role, flags in (
        ("classic", "recommender", [f"--recommender-interval={interval}s"]),
        (
            "adaptive",
            "recommender",
            [f"--recommender-interval={interval}s", "--algorithm=adaptive"],
        ),
        ("updater", "updater", [f"--updater-interval={interval}s"]),
        ("webhook", "webhook", []),
    ):
        if name not in only:
            continue
        replay = Replay(population, adaptive=name == "adaptive")
        async with asyncio.timeout(_LONGEST_RUN), replayed_cluster(replay) as site:
            service = await start_service(site, role, *REPLAY_FLAGS[role], *flags)
            await wait_ready(service)
            figures = {"cpu_seconds_to_ready": cpu_seconds(service.process)}
            if role == "webhook":
                figures |= await _review_each(site, service, population)
            else:
                figures |= await _time_passes(service, replay, passes, interval)
            results[name] = figures | {
                "resident_mi": resident_mi(service.process),
                "peak_resident_mi": resident_mi(service.process, peak=True),
                "load_average": os.getloadavg()[0],
            }
            check_log(service)
            await service.kill()
    return results


async def wait_ready(service: Service) -> None:
    """With more patience than the sandbox has."""

    async def ready() -> bool:
        service.process.check_running()
        return (await service.get("/ready"))[0] == HTTPStatus.OK

    await eventually(ready, timeout=_LONGEST_RUN, what=f"{service.program} to be ready")


async def wait_first_pass(service: Service) -> None:
    async with asyncio.timeout(_LONGEST_RUN), aiohttp.ClientSession(service.url) as session:
        while not (await _Probe(service, session).passes())[0]:
            await asyncio.sleep(1)


async def _review_each(site: Site, service: Service, population: Population) -> dict[str, float]:
    caller = Caller(service.webhook_port, site.credentials.client_context())
    requests = (review_request(population.new_pod(w, 0)) for w in population.workloads)
    before = cpu_seconds(service.process)
    tally = await caller.send(requests, connections=16)
    return {"cpu_ms_per_review": 1000 * (cpu_seconds(service.process) - before) / tally.resized}


async def _time_passes(
    service: Service, replay: Replay, passes: int, interval: float
) -> dict[str, float]:
    """An interval holds a pass, the writes that it asks for, and their echoes from the watches."""
    async with aiohttp.ClientSession(service.url) as session:
        probe = _Probe(service, session)
        done = 0.0
        while not done:
            await probe.watch(1)
            done, took = await probe.passes()
        cpu, writes = cpu_seconds(service.process), replay.writes
        await probe.watch(passes * interval)
        cpu, writes = cpu_seconds(service.process) - cpu, replay.writes - writes
        while (later := await probe.passes())[0] == done:
            await probe.watch(1)
    before_scrape = cpu_seconds(service.process)
    await service.get("/metrics")
    return {
        "first_pass_seconds": took / done,
        "pass_seconds": (later[1] - took) / (later[0] - done),
        "of_which_making_usage": statistics.mean(replay.usage_seconds or [0]),
        "cpu_seconds_per_interval": cpu / passes,
        "writes_per_interval": writes / passes,
        "cpu_seconds_per_scrape": cpu_seconds(service.process) - before_scrape,
        "longest_stall_seconds": probe.longest_stall,
    }


class _Probe:
    """Watches a service from outside. Its event loop answers, so a slow answer shows a stall."""

    def __init__(self, service: Service, session: aiohttp.ClientSession) -> None:
        self.longest_stall = 0.0
        self._session = session
        self._series = f"{service.program.replace('-', '_')}_execution_latency_seconds"

    async def watch(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (asked := time.monotonic()) < end:
            async with self._session.get("/health-check", raise_for_status=True):
                self.longest_stall = max(self.longest_stall, time.monotonic() - asked)
            await asyncio.sleep(_PROBE_PAUSE)

    async def passes(self) -> tuple[float, float]:
        """How many have finished, and in how many seconds. The scrape's first chunk tells."""
        count, total = (f'{self._series}_{part}{{step="total"}}' for part in ("count", "sum"))
        asked = time.monotonic()
        async with self._session.get("/metrics") as response:
            self.longest_stall = max(self.longest_stall, time.monotonic() - asked)
            head, whole = b"", False
            while not (whole or response.content.at_eof()):
                part, whole = await response.content.readchunk()
                head += part
        found = dict(line.rsplit(" ", 1) for line in head.decode().splitlines())
        return float(found.get(count, 0)), float(found.get(total, 0))
