"""Structured concurrency for long-running loops."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

_LONGEST_TURN = 0.02


@asynccontextmanager
async def background(*loops: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run loops until the block ends. If one raises, the block is cancelled and that is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop) for loop in loops]
            yield
            for task in tasks:
                task.cancel()
    except ExceptionGroup as failures:
        if len(failures.exceptions) > 1:
            raise
        raise failures.exceptions[0] from failures.exceptions[0].__cause__


async def wait_for_event(event: asyncio.Event, timeout: float) -> None:
    """Return when the event is set or the time is up, and clear the event."""
    with suppress(TimeoutError):
        async with asyncio.timeout(max(timeout, 0)):
            await event.wait()
    event.clear()


class Pacer:
    """Lets a long computation share the event loop with lease renewals and watches."""

    def __init__(self) -> None:
        self._turn_ends = time.monotonic() + _LONGEST_TURN

    async def breathe(self) -> None:
        if time.monotonic() >= self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = time.monotonic() + _LONGEST_TURN
