"""Answers OOM kills as the watches report them, without waiting for a pass."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import structlog

from plumb_common.kube.errors import ApiError
from plumb_common.model import Autoscaler
from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import Pod
from plumb_common.runtime.tasks import Pacer
from plumb_common.times import HOUR
from plumb_recommender.model.advice import Advice
from plumb_recommender.model.kill_counting import learn_kills
from plumb_recommender.model.kills import Eviction, Kill, kills_in
from plumb_recommender.model.samples import Samples
from plumb_recommender.model.schedule import Schedule
from plumb_recommender.model.table import indices
from plumb_recommender.model.tracked import Tracked
from plumb_recommender.telemetry.quality import observe_samples
from plumb_recommender.writer import Write, Writer

log = structlog.get_logger()

_READERS = 4
# At a start, older kills wait their turn: there may be thousands, and each costs requests.
_RECENT = HOUR


class OomResponder:
    def __init__(
        self,
        advice: Advice,
        schedule: Schedule,
        writer: Writer,
        served: Callable[[Ref], Autoscaler | None],
        restore: Callable[[Sequence[Tracked]], Awaitable[None]],
    ) -> None:
        """`restore` reads autoscalers' checkpoints."""
        self._advice, self._fleet = advice, advice.fleet
        self._schedule = schedule
        self._writer = writer
        self._served = served
        self._restore = restore
        self._unrestored: asyncio.LifoQueue[Tracked] = asyncio.LifoQueue()  # the latest kill first
        self._waiting: set[Tracked] = set()
        self._wake = asyncio.Event()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and (kills := tuple(kills_in(new, old, possible_too=True))):
            self._report(new, kills)

    def eviction_changed(self, old: Eviction | None, new: Eviction | None) -> None:
        if new is None or not new.memory_usage:
            return
        if pod := self._fleet.cluster.pods.get(new.namespace, new.pod_name):
            self._report(pod, new.kills(pod))
        else:  # Until the next pass, a deleted pod is still a member.
            for member in self._fleet.members_named(new.namespace, new.pod_name):
                self.notice(self._fleet.tracked[member.autoscaler], new.kills(member.pod))

    def notice(self, tracked: Tracked, kills: Sequence[Kill] = ()) -> None:
        """Have these kills answered, with any that already wait."""
        tracked.unlearnt += tuple(kills)
        if tracked.restored:
            self._waiting.add(tracked)
            self._wake.set()
        else:
            self._unrestored.put_nowait(tracked)

    async def find_recent_kills(self, evictions: Iterable[Eviction]) -> None:
        """Notice the kills that the caches showed before this replica began to lead."""
        for eviction in evictions:
            self.eviction_changed(None, eviction)
        since, pacer = time.time() - _RECENT, Pacer()
        recent: list[Kill] = []
        for pod in list(self._fleet.cluster.pods):
            recent += (kill for kill in kills_in(pod, possible_too=True) if kill.time > since)
            await pacer.breathe()
        for kill in sorted(recent, key=lambda kill: kill.time):
            self._report(kill.pod, ())  # Reading the autoscaler's pods finds the kill again.

    def loops(self) -> list[Coroutine[Any, Any, None]]:
        return [self._answer_waiting(), *(self._restore_ahead() for _ in range(_READERS))]

    async def _answer_waiting(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            pacer = Pacer()
            while self._waiting:
                if (tracked := self._waiting.pop()).restored:
                    self._answer(tracked)
                await pacer.breathe()

    async def _restore_ahead(self) -> None:
        """Read a killed workload's checkpoints first: all of a large cluster's take a minute."""
        while True:
            tracked = await self._unrestored.get()
            with suppress(ApiError):  # The reading of all checkpoints retries, and reports it.
                await self._restore([tracked])
            if tracked.restored:
                self.notice(tracked)

    def learn(self, tracked: Tracked) -> None:
        for kill, history in learn_kills(self._fleet, tracked, time.time()):
            sample = Samples(indices([history.row]), np.array([[np.nan, kill.memory]]))
            observe_samples(self._advice, sample, is_oom=True)
            log.info(
                "Counted an OOM",
                autoscaler=str(tracked.key),
                pod=kill.pod.name,
                container=kill.container,
                memory=int(kill.memory),
                evidence=kill.evidence.name.lower(),
            )

    def _answer(self, tracked: Tracked) -> None:
        self._fleet.sync(tracked)
        self.learn(tracked)
        unsaved = [
            Write(holder, container)
            for holder in tracked.with_parts
            for container, history in holder.histories.items()
            if history.unsaved_kill
        ]
        if unsaved:
            self._writer.urgently(unsaved)
            if any(self._schedule.review([tracked], time.time())):
                self._writer.urgently([Write(tracked)])

    def _report(self, pod: Pod, kills: Sequence[Kill]) -> None:
        for autoscaler in self._fleet.cluster.ownership.autoscalers_above(pod):
            if self._served(autoscaler.key):
                tracked = self._fleet.tracked.get(autoscaler.key) or self._fleet.track(autoscaler)
                self.notice(tracked, kills)
