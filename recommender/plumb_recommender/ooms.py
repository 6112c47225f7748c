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
from plumb_recommender.model.oom.kills import ContainerKill, EvictionEvent, kills_in
from plumb_recommender.model.publish.recommendations import Recommendations
from plumb_recommender.model.publish.schedule import Schedule
from plumb_recommender.model.state.oom_counting import learn_kills
from plumb_recommender.model.state.samples import Samples
from plumb_recommender.model.state.vpa_state import VpaState
from plumb_recommender.model.table import indices
from plumb_recommender.telemetry.quality import observe_samples
from plumb_recommender.writer import Write, Writer

log = structlog.get_logger()

_READERS = 4
# At a start, older kills wait their turn: there may be thousands, and each costs requests.
_RECENT = HOUR


class OomResponder:
    def __init__(
        self,
        recommendations: Recommendations,
        schedule: Schedule,
        writer: Writer,
        served: Callable[[Ref], Autoscaler | None],
        restore: Callable[[Sequence[VpaState]], Awaitable[None]],
    ) -> None:
        """`restore` reads autoscalers' checkpoints."""
        self._recommendations, self._cluster_state = recommendations, recommendations.cluster_state
        self._schedule = schedule
        self._writer = writer
        self._served = served
        self._restore = restore
        self._unrestored: asyncio.LifoQueue[VpaState] = asyncio.LifoQueue()  # the latest kill first
        self._waiting: set[VpaState] = set()
        self._wake = asyncio.Event()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and (kills := tuple(kills_in(new, old, possible_too=True))):
            self._report(new, kills)

    def eviction_changed(self, old: EvictionEvent | None, new: EvictionEvent | None) -> None:
        if new is None or not new.memory_usage:
            return
        if pod := self._cluster_state.cluster.pods.get(new.namespace, new.pod_name):
            self._report(pod, new.kills(pod))
        else:  # The pod is deleted, but its autoscaler remembers it until the next pass.
            for member in self._cluster_state.members_named(new.namespace, new.pod_name):
                self.notice(self._cluster_state.vpas[member.autoscaler], new.kills(member.pod))

    def notice(self, vpa: VpaState, kills: Sequence[ContainerKill] = ()) -> None:
        """Queue these kills for an answer, along with the autoscaler's pending ones."""
        vpa.pending_ooms += tuple(kills)
        if vpa.restored:
            self._waiting.add(vpa)
            self._wake.set()
        else:
            self._unrestored.put_nowait(vpa)

    async def find_recent_kills(self, evictions: Iterable[EvictionEvent]) -> None:
        """Notice the kills that the caches showed before this replica began to lead."""
        for eviction in evictions:
            self.eviction_changed(None, eviction)
        since, pacer = time.time() - _RECENT, Pacer()
        recent: list[ContainerKill] = []
        for pod in list(self._cluster_state.cluster.pods):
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
                if (vpa := self._waiting.pop()).restored:
                    self._answer(vpa)
                await pacer.breathe()

    async def _restore_ahead(self) -> None:
        """Read a killed workload's checkpoints first: all of a large cluster's take a minute."""
        while True:
            vpa = await self._unrestored.get()
            with suppress(ApiError):  # The reading of all checkpoints retries, and reports it.
                await self._restore([vpa])
            if vpa.restored:
                self.notice(vpa)

    def learn(self, vpa: VpaState) -> None:
        for kill, history in learn_kills(self._cluster_state, vpa, time.time()):
            sample = Samples(indices([history.row]), np.array([[np.nan, kill.memory]]))
            observe_samples(self._recommendations, sample, is_oom=True)
            log.info(
                "Counted an OOM",
                autoscaler=str(vpa.key),
                pod=kill.pod.name,
                container=kill.container,
                memory=int(kill.memory),
                evidence=kill.evidence.name.lower(),
            )

    def _answer(self, vpa: VpaState) -> None:
        self._cluster_state.sync(vpa)
        self.learn(vpa)
        unsaved = [
            Write(holder, container)
            for holder in vpa.with_parts
            for container, history in holder.histories.items()
            if history.unsaved_kill
        ]
        if unsaved:
            self._writer.urgently(unsaved)
            if any(self._schedule.review([vpa], time.time())):
                self._writer.urgently([Write(vpa)])

    def _report(self, pod: Pod, kills: Sequence[ContainerKill]) -> None:
        for autoscaler in self._cluster_state.cluster.ownership.autoscalers_above(pod):
            if self._served(autoscaler.key):
                vpa = self._cluster_state.vpas.get(autoscaler.key) or self._cluster_state.track(
                    autoscaler
                )
                self.notice(vpa, kills)
