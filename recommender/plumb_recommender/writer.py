"""Carries out writes in the background, so that a slow API server never delays a sample."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, NamedTuple

import structlog

from plumb_common.kube.client import backoff
from plumb_common.kube.errors import ApiError, NotLeaderError
from plumb_recommender.model.state.vpa_state import VpaState
from plumb_recommender.telemetry.service import WRITES

log = structlog.get_logger()

_URGENT_ATTEMPTS = 5


class Write(NamedTuple):
    """Names what to write, not the content: that is read when the write's turn comes."""

    vpa: VpaState
    container: str | None = None  # whose checkpoint; None is the status

    @property
    def kind(self) -> str:
        return "status" if self.container is None else "checkpoint"


class _Lane:
    """A queue without duplicates."""

    def __init__(self) -> None:
        self.writes: dict[Write, None] = {}
        self._order: list[Write] = []

    def pop(self) -> Write | None:
        # Taking a dict's first key again and again would cost quadratic time.
        while self.writes:
            self._order = self._order or list(reversed(self.writes))
            if (write := self._order.pop()) in self.writes:
                del self.writes[write]
                return write
        return None


class Writer:
    def __init__(self, perform: Callable[[Write, bool], Awaitable[bool]], workers: int) -> None:
        """`perform(write, urgent)` returns whether it wrote anything."""
        self._perform = perform
        self._workers = workers
        self._urgent, self._prompt, self._routine = _Lane(), _Lane(), _Lane()
        self._under_way: dict[Write, asyncio.Event] = {}
        self._wake = asyncio.Event()

    def urgently(self, writes: Iterable[Write]) -> None:
        """Write now, ahead of the rate limit."""
        self._add(self._urgent, writes)

    def promptly(self, writes: Iterable[Write]) -> None:
        self._add(self._prompt, writes)

    def routinely(self, writes: Iterable[Write]) -> None:
        """Replace what is left of the last pass's routine writes."""
        self._routine = _Lane()
        self._add(self._routine, writes)

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        # Urgent writes have workers of their own, which never sleep in the rate limiter.
        return [self._work(urgent) for urgent in (True, False) for _ in range(self._workers)]

    async def flush(self, writes: list[Write], timeout: float) -> None:
        """Write these in order, ahead of the rate limit, for as long as time allows."""
        left = writes[::-1]

        async def drain() -> None:
            while left:
                if isinstance(await self._attempt(left.pop(), True), NotLeaderError):
                    left.clear()

        try:
            async with asyncio.timeout(timeout), asyncio.TaskGroup() as group:
                for _ in range(self._workers):
                    group.create_task(drain())
        except TimeoutError:
            log.warning("No time to save every checkpoint", unsaved=len(left))

    def _add(self, lane: _Lane, writes: Iterable[Write]) -> None:
        lane.writes |= dict.fromkeys(writes)
        self._wake.set()

    async def _work(self, urgent: bool) -> None:
        while True:
            write = self._urgent.pop() if urgent else self._prompt.pop() or self._routine.pop()
            if write is None:
                self._wake.clear()
                await self._wake.wait()
                continue
            # Only urgent writes are retried here. The next pass finds the others due again.
            for failures in range(_URGENT_ATTEMPTS if urgent else 1):
                error = await self._attempt(write, urgent)
                if not (urgent and isinstance(error, ApiError) and error.passing):
                    break
                await asyncio.sleep(backoff(failures))

    async def _attempt(self, write: Write, urgent: bool) -> Exception | None:
        while write in self._under_way:  # Of two at once, the older content could land last.
            await self._under_way[write].wait()
        self._under_way[write] = asyncio.Event()
        for lane in (self._prompt, self._routine):
            lane.writes.pop(write, None)
        try:
            if await self._perform(write, urgent):
                WRITES.labels(write.kind, "ok").inc()
        except Exception as error:
            WRITES.labels(write.kind, "error").inc()
            report = log.warning if isinstance(error, ApiError) else log.exception
            report("Cannot write", kind=write.kind, autoscaler=str(write.vpa.key), error=str(error))
            return error
        finally:
            self._under_way.pop(write).set()
        return None
