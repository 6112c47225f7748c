"""Answers OOM kills as the watches report them, without waiting for a pass."""

import asyncio
import time
from collections.abc import Callable, Sequence

import numpy as np
import structlog

from plumb_common.model import Autoscaler
from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import Pod
from plumb_common.runtime.tasks import Pacer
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


class OomResponder:
    def __init__(
        self,
        advice: Advice,
        schedule: Schedule,
        writer: Writer,
        served: Callable[[Ref], Autoscaler | None],
    ) -> None:
        self._advice, self._fleet = advice, advice.fleet
        self._schedule = schedule
        self._writer = writer
        self._served = served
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
        self._waiting.add(tracked)
        self._wake.set()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            pacer = Pacer()
            while self._waiting:
                # One that is still loading is noticed again when that is done.
                if (tracked := self._waiting.pop()).loaded:
                    self._answer(tracked)
                await pacer.breathe()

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
