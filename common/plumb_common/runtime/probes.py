"""Serves /metrics, /health-check and /ready."""

import asyncio
import cProfile
import io
import pstats
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from aiohttp import web
from prometheus_client import disable_created_metrics, generate_latest

from plumb_common.flags import number
from plumb_common.runtime.sockets import PEER_TIMEOUT, listen

_MISSED_PASSES = 5
# A busy machine must not fail the probe of a service that runs at a very short interval.
_SHORTEST_PATIENCE = 30.0
_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"


class Probes:
    def __init__(self) -> None:
        self.caches_filled = False
        # Each returns why the service is not ready, or "".
        self.readiness_checks: list[Callable[[], str]] = []
        # Each yields ready-made metric lines, for series too many to keep as client objects.
        self.expositions: list[Callable[[], Iterable[str]]] = []
        self._patience: float | None = None
        self._last_pass = 0.0
        self._profiling = False

    @contextmanager
    def expecting_passes(self, interval: float) -> Iterator[None]:
        """Inside the block, five intervals without `pass_finished` make the service unhealthy."""
        self._patience = max(_MISSED_PASSES * interval, _SHORTEST_PATIENCE)
        self.pass_finished()
        try:
            yield
        finally:
            self._patience = None

    def pass_finished(self) -> None:
        self._last_pass = time.monotonic()

    @asynccontextmanager
    async def serving(
        self, address: tuple[str, int], *, profiling: bool, timeout: float = PEER_TIMEOUT
    ) -> AsyncIterator[None]:
        """A connection that is idle, or stalls in a request or an answer, lasts for `timeout`."""
        # Otherwise each counter and histogram series has a `_created` twin that nothing reads.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        app = web.Application()
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/health-check", self._health)
        app.router.add_get("/ready", self._ready)
        if profiling:
            app.router.add_get("/debug/profile", self._profile)
        runner = web.AppRunner(
            app,
            access_log=None,
            shutdown_timeout=1,
            keepalive_timeout=timeout,  # until a request's headers are whole
            lingering_time=timeout,  # for the rest of a body
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listen(*address, timeout)).start()
            yield
        finally:
            await runner.cleanup()

    async def _metrics(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": _EXPOSITION})
        with suppress(ConnectionError, TimeoutError):  # The scraper hung up, or stopped reading.
            await response.prepare(request)
            await response.write(generate_latest())
            for exposition in list(self.expositions):
                for chunk in exposition():
                    await response.write(chunk.encode())
                    await asyncio.sleep(0)
        return response

    async def _health(self, request: web.Request) -> web.Response:
        idle = time.monotonic() - self._last_pass
        if self._patience is not None and idle > self._patience:
            return web.Response(status=500, text=f"no pass has finished for {idle:.0f}s")
        return web.Response(text="OK")

    async def _ready(self, request: web.Request) -> web.Response:
        problems = [] if self.caches_filled else ["the caches are not filled yet"]
        problems += filter(None, (check() for check in self.readiness_checks))
        return web.Response(status=503 if problems else 200, text="; ".join(problems) or "OK")

    async def _profile(self, request: web.Request) -> web.Response:
        try:
            seconds = number(0, 300)(request.query.get("seconds", "30"))
        except ValueError as error:
            return web.Response(status=400, text=f"seconds: {error}")
        if self._profiling:
            return web.Response(status=429, text="another profile is being taken")
        self._profiling = True
        try:
            with cProfile.Profile() as profile:
                await asyncio.sleep(seconds)
        finally:
            self._profiling = False
        report = io.StringIO()
        pstats.Stats(profile, stream=report).sort_stats("tottime").print_stats(50)
        return web.Response(text=report.getvalue())
