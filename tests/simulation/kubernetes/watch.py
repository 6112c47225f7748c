"""A list, and then the changes to it. Each kind keeps its order, but may lag behind the others."""

import heapq
import math
from typing import NamedTuple


class Event(NamedTuple):
    version: int
    kind: str
    namespace: str
    name: str
    app: str
    body: bytes
    deleted: bool


class Watch:
    def __init__(self, listed):
        self.lag = {}
        self._queue = [(0, order, event) for order, event in enumerate(listed)]
        self._latest = {}

    def send(self, event, now):
        at = max(now + self.lag.get(event.kind, 0), self._latest.get(event.kind, 0))
        self._latest[event.kind] = at
        heapq.heappush(self._queue, (at, event.version, event))

    def receive(self, now):
        while self._queue and self._queue[0][0] <= now:
            yield heapq.heappop(self._queue)[2]

    @property
    def due(self):
        return self._queue[0][0] if self._queue else math.inf

    @property
    def behind(self):
        return bool(self._queue)
