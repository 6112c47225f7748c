"""Fills histories with the past from Prometheus, and keeps trying until that has worked."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Sequence

import numpy as np
import structlog
from msgspec.structs import replace

from plumb_common.kube.client import backoff
from plumb_common.objects.workload import WORKLOAD_KINDS
from plumb_common.runtime.tasks import Pacer
from plumb_common.times import MINUTE
from plumb_recommender.model.fleet import Fleet
from plumb_recommender.model.history import Histories
from plumb_recommender.model.table import indices
from plumb_recommender.model.tracked import Tracked
from plumb_recommender.prometheus.client import Prometheus, PrometheusError
from plumb_recommender.prometheus.flags import PrometheusFlags
from plumb_recommender.prometheus.past_pods import PodLabels, pod_name_pattern
from plumb_recommender.prometheus.usage import UsageSeries, UsageSlice
from plumb_recommender.telemetry.service import IMPOSSIBLE_HISTORY, observe_prometheus_response

log = structlog.get_logger()

_AUTOSCALERS_PER_QUERY = 20
_HOLDING = "Nothing is lowered until history has been read from Prometheus"


class Backfill:
    def __init__(
        self,
        fleet: Fleet,
        flags: PrometheusFlags,
        review: Callable[[Sequence[Tracked]], Awaitable[None]],
        longest_pause: float,
    ) -> None:
        """`review` is given the autoscalers whose history, or reason for waiting, has changed."""
        self._fleet = fleet
        self._flags = flags
        self._review = review
        self._longest_pause = longest_pause
        self._waiting: set[Tracked] = set()
        self._wake = asyncio.Event()

    def ask_for(self, tracked: Tracked) -> None:
        """Read an autoscaler's past, unless its checkpoints already hold that."""
        if not any(history.state.backfilled for history in tracked.histories.values()):
            tracked.awaits_history = "Pending", _HOLDING
            self._waiting.add(tracked)
            self._wake.set()

    async def run(self) -> None:
        async with Prometheus.connect(self._flags) as prometheus:
            prometheus.on_response = observe_prometheus_response
            failures = 0
            while True:
                await self._wake.wait()
                self._wake.clear()
                self._waiting = {tracked for tracked in self._waiting if tracked.restored}
                batch = [tracked for tracked in self._waiting if tracked.loaded]
                try:
                    await self._read_all(prometheus, batch)
                except PrometheusError as error:
                    await self._report([t for t in batch if t in self._waiting], error)
                failures = failures + 1 if self._waiting else 0
                if failures:
                    await asyncio.sleep(backoff(failures, self._longest_pause))
                    self._wake.set()

    async def _read_all(self, prometheus: Prometheus, batch: list[Tracked]) -> None:
        series = await UsageSeries.discover(prometheus, time.time())
        labels = PodLabels({})
        if any(map(_has_custom_target, batch)):
            try:
                labels = await PodLabels.read(prometheus)
            except PrometheusError as error:
                log.warning("Cannot read the labels of past pods", error=str(error))
        by_namespace: dict[str, list[Tracked]] = {}
        for tracked in batch:
            by_namespace.setdefault(tracked.key.namespace, []).append(tracked)
        for namespace, neighbours in by_namespace.items():
            for start in range(0, len(neighbours), _AUTOSCALERS_PER_QUERY):
                shard = neighbours[start : start + _AUTOSCALERS_PER_QUERY]
                try:
                    await self._read_shard(series, namespace, shard, labels)
                except PrometheusError as error:
                    if error.reason != "QueryFailed":
                        raise
                    await self._report(shard, error)

    async def _read_shard(
        self, series: UsageSeries, namespace: str, shard: list[Tracked], labels: PodLabels
    ) -> None:
        patterns = {tracked: _pattern_of(tracked, labels) for tracked in shard}
        past = _Past(self._fleet, patterns, self._flags.history_resolution)
        if pods := "|".join(filter(None, patterns.values())):
            async for part in series.read(namespace, time.time(), pods):
                IMPOSSIBLE_HISTORY.inc(part.impossible)
                await past.add(part)
        # All or nothing, so that another attempt counts nothing twice.
        past.merge()
        for tracked in shard:
            for history in tracked.histories.values():
                history.state = replace(history.state, backfilled=True)
            tracked.awaits_history, tracked.must_publish = None, True
            self._waiting.discard(tracked)
        await self._review(shard)

    async def _report(self, batch: list[Tracked], error: PrometheusError) -> None:
        log.warning("Cannot read history", autoscalers=len(batch), error=str(error))
        for tracked in batch:
            tracked.awaits_history = error.reason, f"{_HOLDING}: {error}"
        await self._review(batch)


class _Past:
    """Histories of their own for what is being read."""

    def __init__(self, fleet: Fleet, patterns: dict[Tracked, str], step: float) -> None:
        self._fleet = fleet
        self._patterns = {tracked: re.compile(pattern) for tracked, pattern in patterns.items()}
        self._step = step
        self._histories = Histories(fleet.histories.parameters)
        self._rows: dict[tuple[Tracked, str], int] = {}
        self._slots: dict[tuple[Tracked, str, str], int] = {}

    async def add(self, part: UsageSlice) -> None:
        fed = [
            (position, self._slot(tracked, pod, container), *self._known_span(tracked, container))
            for position, (pod, container) in enumerate(part.containers)
            for tracked in self._patterns
            if container in tracked.containers and self._owns(tracked, pod)
        ]
        positions, slots, first, last = np.array(fed, float).reshape(-1, 4).T
        # A point stands for a sample a minute, or a few live hours would outweigh days.
        worth, pacer = max(round(self._step / MINUTE), 1), Pacer()
        for column, end in enumerate(part.times.tolist() if fed else ()):
            unknown = (end - self._step < first) | (end - self._step >= last)
            at = indices(positions[unknown]), column
            times = np.full(len(at[0]), end)
            self._histories.add_samples(
                indices(slots[unknown]), times, part.cpu[at], part.memory[at], worth=worth
            )
            self._histories.adaptive.end_pass()
            await pacer.breathe()

    def merge(self) -> None:
        for (tracked, container), row in self._rows.items():
            if history := tracked.histories.get(container):
                self._fleet.histories.merge(history.row, self._histories.snapshot(row))

    def _owns(self, tracked: Tracked, pod: str) -> bool:
        if self._fleet.cluster.pods.get(tracked.key.namespace, pod):
            return pod in tracked.members
        return self._patterns[tracked].fullmatch(pod) is not None

    def _slot(self, tracked: Tracked, pod: str, container: str) -> int:
        if (tracked, container) not in self._rows:
            tuning = self._fleet.tuning_of(tracked, container)
            self._rows[tracked, container] = self._histories.new_row(tuning)
        if (tracked, pod, container) not in self._slots:
            row = self._rows[tracked, container]
            self._slots[tracked, pod, container] = self._histories.new_slot(row)
        return self._slots[tracked, pod, container]

    def _known_span(self, tracked: Tracked, container: str) -> tuple[float, float]:
        totals, row = self._fleet.histories.totals, tracked.containers[container].row
        return totals["first"][row], totals["last"][row]


def _has_custom_target(tracked: Tracked) -> bool:
    target = tracked.autoscaler.target
    return target is not None and target.kind not in WORKLOAD_KINDS


def _pattern_of(tracked: Tracked, labels: PodLabels) -> str:
    pods = set(tracked.members)
    if _has_custom_target(tracked):
        current = [member.pod.labels for member in tracked.members.values()]
        pods.update(labels.pods_like(tracked.key.namespace, current))
    return pod_name_pattern(tracked.autoscaler.target, pods) if tracked.autoscaler.target else ""
