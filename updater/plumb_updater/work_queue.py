"""Hands keys to workers: each key to one worker at a time, and urgent ones first."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    def __init__(self) -> None:
        self._urgent: OrderedDict[K, None] = OrderedDict()
        self._ordinary: OrderedDict[K, None] = OrderedDict()
        self._busy: set[K] = set()
        self._again: dict[K, bool] = {}  # added while busy, and whether urgently
        # With their due times: uvloop's handle for a time already past has no `when`.
        self._timers: dict[K, tuple[float, asyncio.TimerHandle]] = {}
        self._added = asyncio.Event()

    def add(self, key: K, *, urgent: bool = False) -> None:
        if key in self._busy:
            self._again[key] = urgent or self._again.get(key, False)
            return
        if urgent:
            self._ordinary.pop(key, None)
            self._urgent[key] = None
        elif key not in self._urgent:
            self._ordinary[key] = None
        self._added.set()

    def add_after(self, key: K, delay: float, *, urgent: bool = False) -> None:
        """Add the key later. Of two such requests the earlier stands."""
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if key in self._timers:
            earlier, timer = self._timers[key]
            if earlier <= due and not urgent:
                return
            due = min(due, earlier)
            timer.cancel()
        self._timers[key] = due, loop.call_at(due, self._fire, key, urgent)

    def _fire(self, key: K, urgent: bool) -> None:
        del self._timers[key]
        self.add(key, urgent=urgent)

    @asynccontextmanager
    async def take(self, *, urgent_only: bool = False) -> AsyncIterator[K]:
        while not (self._urgent or (self._ordinary and not urgent_only)):
            self._added.clear()
            await self._added.wait()
        key, _ = (self._urgent or self._ordinary).popitem(last=False)
        self._busy.add(key)
        try:
            yield key
        finally:
            self._busy.remove(key)
            if key in self._again:
                self.add(key, urgent=self._again.pop(key))
