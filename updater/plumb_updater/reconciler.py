"""Takes an autoscaler's key, plans from the current state, and acts."""

import asyncio
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from plumb_common.capacity.room import Room
from plumb_common.kube.status import write_status
from plumb_common.model import Autoscaler
from plumb_common.objects.meta import Ref
from plumb_common.runtime.service import Service
from plumb_updater import metrics
from plumb_updater.actions import Actor
from plumb_updater.allowances import Allowances
from plumb_updater.decide import Ledger, Outlook, Plan, Planner, Reason, Verb
from plumb_updater.decide.backoff import UPDATE_BACKOFF, stored_backoff
from plumb_updater.decide.conditions import CAPPED_TO_FIT, OWNED_CONDITIONS
from plumb_updater.events import EventRecorder
from plumb_updater.flags import UpdaterFlags
from plumb_updater.metrics import Standing
from plumb_updater.prerequisites import Prerequisites

# More would queue behind the client's rate limit while their reasons grow old.
_ACTIONS_PER_PASS = 8


@dataclass(slots=True)
class Tracked:
    """What is kept of an autoscaler between passes."""

    uid: str
    ledger: Ledger | None = None  # only while it has something to remember
    standing: Standing = field(default_factory=Standing)
    planned_at: float = 0.0
    planning_took: float = 0.0
    review_at: float = math.inf
    settled: bool = False  # only an event or `review_at` can bring it work
    capped: bool = False
    recent_oom: bool = False


class Reconciler:
    def __init__(
        self, service: Service[UpdaterFlags], planner: Planner, prerequisites: Prerequisites
    ) -> None:
        self.tracked: dict[Ref, Tracked] = {}
        self.allowances = Allowances(service.flags)
        self.events = EventRecorder(service.client)
        self._cluster = service.cluster
        self._client = service.client
        self._planner = planner
        self._prerequisites = prerequisites
        self._evicting: dict[Ref, Ledger] = {}

    async def reconcile(self, key: Ref) -> float:
        """Return when to look at the autoscaler again."""
        autoscaler = self._cluster.autoscaler(key)
        if autoscaler is None:
            self._forget(key)
            return math.inf
        tracked = self.tracked.get(key)
        if tracked is None or tracked.uid != autoscaler.uid:
            tracked = self.tracked[key] = Tracked(autoscaler.uid)
        ledger = tracked.ledger or Ledger(stored_backoff(autoscaler))
        now = time.time()
        plan = self._planner.plan(autoscaler, now, ledger, self._outlook(now))
        self._track(autoscaler, tracked, plan, now)
        try:
            await self._act(autoscaler, tracked, ledger, plan, now)
        finally:
            # A stale copy of the condition must not bring back a backoff that has ended.
            keep = ledger != Ledger() or autoscaler.condition(UPDATE_BACKOFF)
            tracked.ledger = ledger if keep else None
            if not ledger.evictions:
                self._evicting.pop(key, None)
        kind = self._cluster.autoscaler_stores[key.kind].kind
        await write_status(
            self._client,
            kind,
            autoscaler,
            OWNED_CONDITIONS,
            plan.conditions,
            urgent=plan.recent_oom,
        )
        return now if plan.actions else tracked.review_at

    async def _act(
        self, autoscaler: Autoscaler, tracked: Tracked, ledger: Ledger, plan: Plan, now: float
    ) -> None:
        batch = plan.actions[:_ACTIONS_PER_PASS]
        # All is booked before the first await, so that no other worker can spend it as well.
        ledger.book(plan, batch, now)
        for _, action in batch:
            self.allowances.spend(action, now)
        if ledger.evictions:
            self._evicting[autoscaler.key] = ledger
        if not batch:
            return
        actor = Actor(self._client, self.events, autoscaler, ledger, tracked.standing)
        outcomes = await asyncio.gather(
            *(actor.perform(v.pod, v.need, action) for v, action in batch if v.need)
        )
        for (_, action), happened in zip(batch, outcomes, strict=True):
            if action.disruptive and not happened:
                self.allowances.budget.refund(now)

    def _outlook(self, now: float) -> Outlook:
        return Outlook(
            webhook_alive=self._prerequisites.webhook_alive(now),
            can_resize=bool(self._prerequisites.can_resize),
            disruptions_left=self.allowances.left(Reason.CLUSTER_BUDGET, now),
            evictions_left=self.allowances.left(Reason.EVICTION_RATE, now),
            resizes_left=self.allowances.left(Reason.RESIZE_RATE, now),
            promised_room=self._promised_room,
        )

    def _promised_room(self) -> Iterator[Room]:
        for ledger in self._evicting.values():
            yield from (eviction.action.room for eviction in ledger.evictions.values())

    def _track(self, autoscaler: Autoscaler, tracked: Tracked, plan: Plan, now: float) -> None:
        standing = tracked.standing
        due = [verdict for verdict in plan.verdicts if verdict.need]
        held = [(verdict.pod, hold) for verdict in due if (hold := verdict.hold)]
        evictions = sum(action.verb is Verb.EVICT for _, action in plan.actions)
        waiting = sum(hold.reason is not Reason.UPDATE_MODE for _, hold in held)
        self.allowances.budget.managed_pods += len(plan.verdicts) - standing.pods
        standing.mode = autoscaler.mode
        standing.pods = len(plan.verdicts)
        standing.evictable = evictions + (0 if autoscaler.mode.resizes else waiting)
        standing.resizable = len(plan.actions) + waiting - standing.evictable
        standing.held = tuple(hold.reason for _, hold in held)
        self.allowances.note_holds(autoscaler.key, standing.held)
        for pod, hold in held:
            infeasible = hold.reason is Reason.RESIZE_INFEASIBLE
            if infeasible and self.events.record(pod, "InPlaceResizeSkipped", str(hold)):
                metrics.count(metrics.SKIPPED_RESIZES, autoscaler, standing.size)
        tracked.planned_at = now
        tracked.planning_took = time.time() - now
        tracked.review_at = plan.review_at or math.inf
        tracked.capped = any(each.type == CAPPED_TO_FIT for each in plan.conditions)
        tracked.recent_oom = plan.recent_oom
        # With no pods it may be waiting for a custom owner to be read, which sends no event.
        has_pods = bool(plan.verdicts) or not autoscaler.acts
        tracked.settled = has_pods and not (waiting or plan.actions)

    def _forget(self, key: Ref) -> None:
        if tracked := self.tracked.pop(key, None):
            self.allowances.budget.managed_pods -= tracked.standing.pods
        self._evicting.pop(key, None)
        self.allowances.note_holds(key, ())
        metrics.forget(key)
