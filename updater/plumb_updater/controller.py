"""Decides when each autoscaler is looked at: events wake it, and the interval sweeps."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import structlog

from plumb_common.kube.errors import ApiError
from plumb_common.kube.informer import Informers
from plumb_common.model import Autoscaler
from plumb_common.objects.meta import Ref
from plumb_common.objects.namespace import Namespace
from plumb_common.objects.pod import Pod
from plumb_common.objects.workload import Workload
from plumb_common.runtime.service import Service
from plumb_common.runtime.tasks import Pacer, background
from plumb_common.store import Named, Store
from plumb_updater import metrics
from plumb_updater.decide import Planner
from plumb_updater.decide.ooms import current_kills
from plumb_updater.flags import UpdaterFlags
from plumb_updater.prerequisites import Prerequisites
from plumb_updater.reconciler import Reconciler
from plumb_updater.work_queue import WorkQueue

log = structlog.get_logger()

_WORKERS = 6
_RESCUE_WORKERS = 2  # kept free for OOM kills
# Merges bursts of events, and lets the webhook's cache see a new recommendation first.
_SETTLE = 0.2
# An autoscaler with thousands of pods gets at most this share of the time.
_LARGEST_SHARE = 0.1
_TICK = 0.2
_RETRY = 5.0
# Even a settled autoscaler is planned afresh after this many sweeps.
_SWEEPS_UNTIL_STALE = 10


class Controller:
    """Lives for one term of leadership."""

    def __init__(
        self,
        service: Service[UpdaterFlags],
        informers: Informers,
        planner: Planner,
        constraints: Iterable[Store[Any]],
    ) -> None:
        self._cluster = service.cluster
        self._probes = service.probes
        self._interval = service.flags.updater_interval
        self._informers = informers
        self._constraints = constraints
        self._prerequisites = Prerequisites(service.client, service.flags)
        self._reconciler = Reconciler(service, planner, self._prerequisites)
        self._queue: WorkQueue[Ref] = WorkQueue()
        # When something that sizing reads last changed, by namespace; "" is the whole cluster.
        self._constrained_since: dict[str, float] = {}
        self._unswept: set[Ref] = set()

    async def run(self) -> None:
        await self._prerequisites.refresh()
        with self._subscribed(), self._probes.expecting_passes(self._interval):
            await self._recall_disruptions()
            async with background(
                self._prerequisites.run(self._wake_unsettled),
                self._reconciler.events.run(),
                self._serve_waiting(),
                *(self._work(rescues_only=False) for _ in range(_WORKERS)),
                *(self._work(rescues_only=True) for _ in range(_RESCUE_WORKERS)),
            ):
                while True:
                    began = time.monotonic()
                    await self._sweep()
                    await asyncio.sleep(self._interval - (time.monotonic() - began))

    @property
    def _may_act(self) -> bool:
        return self._informers.current and self._prerequisites.can_resize is not None

    async def _recall_disruptions(self) -> None:
        pacer = Pacer()
        for autoscaler in list(self._cluster.autoscalers()):
            if autoscaler.mode.evicts or autoscaler.mode.resizes:
                pods = self._cluster.ownership.pods_of(autoscaler)
                self._reconciler.allowances.budget.recall(pods, time.time())
            await pacer.breathe()
        # Under an earlier count, this shard's part of the budget may have been spent elsewhere.
        async for pods in self._pods_of_other_shards():
            self._reconciler.allowances.budget.recall(pods, time.time())

    async def _pods_of_other_shards(self) -> AsyncIterator[list[Pod]]:
        pacer = Pacer()
        for target in self._cluster.targets_of_other_shards():
            yield [pod for pod in self._cluster.ownership.pods_under(target) if not pod.finished]
            await pacer.breathe()

    async def _sweep(self) -> None:
        began, pacer = time.monotonic(), Pacer()
        counts = [len(pods) async for pods in self._pods_of_other_shards()]
        self._reconciler.allowances.budget.pods_of_other_shards = sum(counts)
        changes, self._constrained_since = self._constrained_since, {}
        for autoscaler in list(self._cluster.autoscalers()):
            if self._is_due(autoscaler.key, changes):
                self._unswept.add(autoscaler.key)
                self._queue.add(autoscaler.key)
            await pacer.breathe()
        queued = time.monotonic()
        while self._unswept and self._may_act:
            await asyncio.sleep(0.02)
        metrics.publish(tracked.standing for tracked in self._reconciler.tracked.values())
        ended = time.monotonic()
        metrics.LATENCY.labels("ListVPAs").observe(queued - began)
        metrics.LATENCY.labels("EvictPods").observe(ended - queued)
        metrics.LATENCY.labels("total").observe(ended - began)
        self._probes.pass_finished()

    def _is_due(self, key: Ref, changes: Mapping[str, float]) -> bool:
        tracked = self._reconciler.tracked.get(key)
        if tracked is None or not tracked.settled:
            return True
        # Nodes come and go all the time, which matters little to pods that they do not cap.
        nodes_changed = changes.get("", 0) if tracked.capped else 0
        if tracked.planned_at <= max(nodes_changed, changes.get(key.namespace, 0)):
            return True
        # The key's hash spreads these over the sweeps.
        patience = (_SWEEPS_UNTIL_STALE + hash(key) % _SWEEPS_UNTIL_STALE) * self._interval
        return time.time() >= min(tracked.review_at - self._interval, tracked.planned_at + patience)

    async def _work(self, *, rescues_only: bool) -> None:
        while True:
            async with self._queue.take(urgent_only=rescues_only) as key:
                while not self._may_act:
                    await asyncio.sleep(_TICK)
                delay = await self._reconcile(key) - time.time()
                self._unswept.discard(key)
                self._probes.pass_finished()  # A long sweep is healthy while it makes headway.
                if delay <= self._interval:
                    self._wake(key, delay)
            await asyncio.sleep(0)

    async def _reconcile(self, key: Ref) -> float:
        fields = {"namespace": key.namespace, "autoscaler": key.name}
        try:
            return await self._reconciler.reconcile(key)
        except ApiError as error:
            log.warning("Cannot write conditions", error=str(error), **fields)
            pause = _RETRY if error.passing or error.conflict else math.inf
        except Exception:
            log.exception("Cannot update an autoscaler's pods", **fields)
            pause = math.inf
        metrics.ERRORS.inc()
        tracked = self._reconciler.tracked.get(key)
        if tracked is None:
            return math.inf
        tracked.settled = False
        return min(time.time() + pause, tracked.review_at)

    async def _serve_waiting(self) -> None:
        allowances = self._reconciler.allowances
        while True:
            for key in allowances.next_in_line(time.time()):
                self._queue.add(key)
            metrics.BUDGET_LEFT.set(allowances.budget.left(time.time()))
            await asyncio.sleep(_TICK)

    def _wake(self, key: Ref, delay: float = 0, *, oom: bool = False) -> None:
        tracked = self._reconciler.tracked.get(key)
        urgent = oom or bool(tracked and tracked.recent_oom)
        rest = tracked.planning_took / _LARGEST_SHARE if tracked and not oom else 0
        self._queue.add_after(key, max(delay, rest, _SETTLE), urgent=urgent)

    def _wake_unsettled(self) -> None:
        for key, tracked in self._reconciler.tracked.items():
            if not tracked.settled:
                self._queue.add(key)

    @contextmanager
    def _subscribed(self) -> Iterator[None]:
        cluster = self._cluster
        with ExitStack() as stack:
            stack.callback(cluster.subscribe_autoscalers(self._on_autoscaler))
            stack.callback(cluster.pods.subscribe(self._on_pod))
            for workloads in cluster.workloads.values():
                stack.callback(workloads.subscribe(self._on_workload))
            for store in (cluster.namespaces, *self._constraints):
                stack.callback(store.subscribe(self._on_constraint))
            stack.callback(metrics.publish, ())
            yield

    def _on_autoscaler(self, old: Autoscaler | None, new: Autoscaler | None) -> None:
        for either in filter(None, (old, new)):
            rivals = self._cluster.ownership.autoscalers_on(either.target) if either.target else ()
            for autoscaler in (either, *rivals):
                self._wake(autoscaler.key)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod and (autoscaler := self._cluster.ownership.autoscaler_of(pod)):
            self._wake(autoscaler.key, oom=bool(current_kills(pod, time.time())))

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if workload := new or old:
            ownership = self._cluster.ownership
            above = (owner.ref(workload.namespace) for owner in ownership.owners(workload))
            for ref in (workload.ref, *above):
                # Not the winner alone: a workload's annotation can make or unmake one.
                for autoscaler in ownership.autoscalers_on(ref):
                    if autoscaler.acts:
                        self._wake(autoscaler.key)

    def _on_constraint(self, old: Named | None, new: Named | None) -> None:
        if changed := new or old:
            namespace = changed.name if isinstance(changed, Namespace) else changed.namespace
            self._constrained_since[namespace] = time.time()
