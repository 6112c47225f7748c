"""One term of leadership: the loops that keep histories, statuses and checkpoints current.

Row and slot numbers are never held across an await, so the loops need no locks.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, zip_longest

import numpy as np
import structlog

from plumb_common.gates import Gate
from plumb_common.kube.errors import ApiError
from plumb_common.model import Autoscaler
from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import Pod
from plumb_common.runtime.service import Service
from plumb_common.runtime.tasks import Pacer, background, wait_for_event
from plumb_common.store import Store
from plumb_recommender.checkpoints import Catalogue, Checkpoints
from plumb_recommender.flags import RecommenderFlags
from plumb_recommender.model import schedule
from plumb_recommender.model.advice import Advice
from plumb_recommender.model.fleet import Fleet, Tracked
from plumb_recommender.model.kills import Eviction, Kill, kills_in
from plumb_recommender.model.samples import Samples, add_usage
from plumb_recommender.model.table import indices
from plumb_recommender.statuses import Statuses
from plumb_recommender.telemetry import service as telemetry
from plumb_recommender.telemetry.autoscalers import exposition
from plumb_recommender.telemetry.quality import observe_samples
from plumb_recommender.usage import ExternalMetrics, ResourceMetrics
from plumb_recommender.writer import Write, Writer

log = structlog.get_logger()

_BATCH = 250
_GATHER_CHANGES = 0.2
_RETRY_LOAD = 2.0
# Kubernetes sends SIGKILL 30 s after SIGTERM, and the lease must be released before that.
_LONGEST_FINAL_FLUSH = 25.0


class Term:
    def __init__(
        self, service: Service[RecommenderFlags], catalogue: Catalogue, evictions: Store[Eviction]
    ) -> None:
        self._flags = flags = service.flags
        self._cluster, self._probes, self._evictions = service.cluster, service.probes, evictions
        client, problem_with = service.client, service.owners.problem_with
        per_vpa_config = flags.feature_gates.enabled(Gate.PER_VPA_CONFIG)
        self._fleet = Fleet(service.cluster, flags, per_vpa_config=per_vpa_config)
        self._advice = Advice(self._fleet, fresh_for=max(3 * flags.recommender_interval, 120))
        self._schedule = schedule.Schedule(self._advice, flags.recommender_interval, problem_with)
        self._checkpoints = Checkpoints(client, catalogue, self._fleet, self._schedule)
        self._statuses = Statuses(client, self._advice, self._schedule, problem_with)
        self._writer = Writer(self._perform, flags.update_worker_count)
        self._usage = (
            ExternalMetrics(client, flags)
            if flags.use_external_metrics
            else ResourceMetrics(client)
        )
        self._changed: set[Ref] = set()
        self._killed: set[Tracked] = set()
        self._on_change, self._on_kill = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        with ExitStack() as undo:
            undo.callback(self._cluster.subscribe_autoscalers(self._autoscaler_changed))
            undo.callback(self._cluster.pods.subscribe(self._pod_changed))
            undo.callback(self._evictions.subscribe(self._eviction_changed))
            self._probes.expositions.append(series := partial(exposition, self._advice))
            undo.callback(self._probes.expositions.remove, series)
            undo.callback(telemetry.count_objects, ())
            self._changed.update(autoscaler.key for autoscaler in self._cluster.autoscalers())
            try:
                async with background(*self._writer.loops(), self._answer_kills()):
                    await self._adopt()
                    for eviction in self._evictions:
                        self._eviction_changed(None, eviction)
                    async with background(self._answer_changes(), self._collect_garbage()):
                        await self._make_passes()
            finally:
                timeout = min(self._flags.checkpoints_timeout, _LONGEST_FINAL_FLUSH)
                await self._save(list(self._fleet.tracked.values()), timeout)

    def _serves(self, key: Ref) -> Autoscaler | None:
        found = self._cluster.autoscaler(key)
        return found if found and self._flags.recommender_name in found.recommenders else None

    async def _perform(self, write: Write, urgent: bool) -> bool:
        if write.history:
            return await self._checkpoints.save(write.tracked, write.history, urgent=urgent)
        if write.tracked.loaded and self._serves(write.tracked.key):
            return await self._statuses.publish(write.tracked, urgent=urgent)
        return False

    async def _make_passes(self) -> None:
        interval = self._flags.recommender_interval
        with self._probes.expecting_passes(interval):
            while True:
                began = time.monotonic()
                with telemetry.STEP_LATENCY.labels("total").time():
                    await self.make_pass()
                self._probes.pass_finished()
                await asyncio.sleep(max(began + interval - time.monotonic(), 0))

    async def make_pass(self) -> None:
        everyone, step = list(self._fleet.tracked.values()), telemetry.STEP_LATENCY.labels
        with step("LoadPods").time():
            await self._sync(everyone)
        with step("LoadMetrics").time():
            await self._sample(everyone, only=None)
        with step("UpdateVPAs").time():
            statuses = await self._review_statuses(everyone)
        with step("MaintainCheckpoints").time():
            checkpoints = await self._review_checkpoints(everyone)
        self._writer.promptly(w for score, w in checkpoints if score == schedule.AT_ONCE)

        histories = len(self._fleet.histories.rows)
        status_budget = max(len(everyone) * schedule.STATUS_SHARE, schedule.LEAST_BUDGET)
        checkpoint_budget = max(
            histories * schedule.CHECKPOINT_SHARE,
            schedule.LEAST_BUDGET,
            self._flags.min_checkpoints,
        )
        turns = zip_longest(
            schedule.choose(statuses, status_budget),
            schedule.choose(checkpoints, checkpoint_budget),
        )
        self._writer.routinely(filter(None, chain.from_iterable(turns)))
        telemetry.HISTORIES.set(histories)
        telemetry.count_objects(everyone)
        telemetry.count_resource_reads(self._fleet.resource_reads)

    async def _sync(self, autoscalers: Sequence[Tracked]) -> None:
        pacer = Pacer()
        for tracked in autoscalers:
            if tracked.restored:
                self._fleet.sync(tracked)
                if tracked.unlearnt:
                    self._note_kills(tracked, ())
                await pacer.breathe()

    async def _sample(self, autoscalers: Sequence[Tracked], only: set[Ref] | None) -> None:
        pacer = Pacer()
        async for items in self._usage.read(autoscalers):
            observe_samples(self._advice, add_usage(self._fleet, items, time.time(), only))
            await pacer.breathe()

    async def _review_statuses(self, autoscalers: Sequence[Tracked]) -> list[tuple[float, Write]]:
        """Queue the statuses that cannot wait, and return the others that are due."""
        due = []
        async for batch in _batches(autoscalers):
            scores = self._schedule.status_scores(batch, time.time())
            for score, tracked in zip(scores, batch, strict=True):
                if score == schedule.AT_ONCE:
                    self._writer.promptly([Write(tracked)])
                elif score >= 1:
                    due.append((score, Write(tracked)))
        return due

    async def _review_checkpoints(
        self, autoscalers: Sequence[Tracked]
    ) -> list[tuple[float, Write]]:
        return [
            (score, Write(tracked, key))
            async for batch in _batches(autoscalers)
            for score, tracked, key in self._schedule.checkpoint_scores(batch, time.time())
        ]

    async def _save(self, autoscalers: Sequence[Tracked], timeout: float) -> None:
        for tracked in autoscalers:
            if tracked.loaded and tracked.unlearnt:
                self._learn_kills(tracked)
        unsaved = sorted(await self._review_checkpoints(autoscalers), key=lambda pair: -pair[0])
        await self._writer.flush([write for _, write in unsaved], timeout)

    async def _collect_garbage(self) -> None:
        while True:
            await asyncio.sleep(self._flags.checkpoints_gc_interval)
            with telemetry.STEP_LATENCY.labels("GarbageCollect").time():
                await self._checkpoints.collect_garbage()

    def _autoscaler_changed(self, old: Autoscaler | None, new: Autoscaler | None) -> None:
        either = new or old
        if either and (not (old and new) or _configuration(old) != _configuration(new)):
            self._changed.add(either.key)
            self._on_change.set()

    async def _answer_changes(self) -> None:
        while True:
            await wait_for_event(self._on_change, _RETRY_LOAD)
            if self._changed:
                await asyncio.sleep(_GATHER_CHANGES)
                with telemetry.STEP_LATENCY.labels("LoadVPAs").time():
                    changed = await self._adopt()
                new = [tracked for tracked in changed if not tracked.written_over]
                await self._sample(new, only={tracked.key for tracked in new})
                due = await self._review_statuses(changed)
                self._writer.promptly(write for _, write in due)

    async def _adopt(self) -> list[Tracked]:
        """Take on new autoscalers and let go of others. Return the changed ones that remain."""
        keys, self._changed = self._changed, set()
        kept, leaving = [], []
        for key in keys:
            tracked = self._fleet.tracked.get(key)
            if autoscaler := self._serves(key):
                kept.append(tracked or self._fleet.track(autoscaler))
            elif tracked:
                leaving.append(tracked)
        handed_over = [tracked for tracked in leaving if self._cluster.autoscaler(tracked.key)]
        await self._save(handed_over, self._flags.checkpoints_timeout)
        for tracked in leaving:
            self._fleet.forget(tracked)
        try:
            await self._checkpoints.load([tracked for tracked in kept if not tracked.restored])
        except ApiError as error:
            log.warning("Cannot load checkpoints; their autoscalers wait", error=str(error))
            self._changed.update(tracked.key for tracked in kept if not tracked.restored)
        await self._sync(kept)
        return kept

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and (kills := tuple(kills_in(new, old))):
            self._report(new, kills)

    def _eviction_changed(self, old: Eviction | None, new: Eviction | None) -> None:
        if new is None or not new.memory_usage:
            return
        if pod := self._cluster.pods.get(new.namespace, new.pod_name):
            self._report(pod, new.kills(pod))
        else:  # Until the next pass, a deleted pod is still a member.
            for member in self._fleet.members_named(new.namespace, new.pod_name):
                self._note_kills(self._fleet.tracked[member.autoscaler], new.kills(member.pod))

    def _report(self, pod: Pod, kills: Sequence[Kill]) -> None:
        for autoscaler in self._cluster.ownership.autoscalers_above(pod):
            if self._serves(autoscaler.key):
                tracked = self._fleet.tracked.get(autoscaler.key) or self._fleet.track(autoscaler)
                self._note_kills(tracked, kills)

    def _note_kills(self, tracked: Tracked, kills: Sequence[Kill]) -> None:
        tracked.unlearnt += tuple(kills)
        self._killed.add(tracked)
        self._on_kill.set()

    async def _answer_kills(self) -> None:
        while True:
            await self._on_kill.wait()
            self._on_kill.clear()
            killed, self._killed = self._killed, set()
            async for batch in _batches(list(killed)):
                for tracked in batch:
                    self._fleet.sync(tracked)
                    self._learn_kills(tracked)
                scores = self._schedule.status_scores(batch, time.time())
                for score, tracked in zip(scores, batch, strict=True):
                    unsaved = [key for key, h in tracked.histories.items() if h.unsaved_kill]
                    self._writer.urgently(Write(tracked, key) for key in unsaved)
                    if unsaved and score:
                        self._writer.urgently([Write(tracked)])

    def _learn_kills(self, tracked: Tracked) -> None:
        for kill, history in self._fleet.learn_kills(tracked, time.time()):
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


async def _batches(autoscalers: Sequence[Tracked]) -> AsyncIterator[list[Tracked]]:
    """Yield the loaded ones, a few milliseconds' work at a time."""
    pacer = Pacer()
    for start in range(0, len(autoscalers), _BATCH):
        await pacer.breathe()
        yield [tracked for tracked in autoscalers[start : start + _BATCH] if tracked.loaded]


def _configuration(autoscaler: Autoscaler) -> tuple[object, ...]:
    """Return what users change, as opposed to what the services write."""
    settings = {k: v for k, v in autoscaler.annotations.items() if not k.startswith("status.")}
    return autoscaler.uid, autoscaler.generation, settings
