"""Writes recommendations and conditions into autoscalers."""

import time
from collections.abc import Callable

import structlog

from plumb_common.kube.client import Client
from plumb_common.kube.status import write_status
from plumb_common.objects.meta import Ref
from plumb_common.objects.vpa import (
    LIMIT_FLOORS_ANNOTATION,
    format_limit_floors,
    recommendation_json,
)
from plumb_recommender.model.advice import Advice
from plumb_recommender.model.conditions import OWNED, conditions_of
from plumb_recommender.model.fleet import StatusWrite, Tracked
from plumb_recommender.model.schedule import Schedule
from plumb_recommender.telemetry.quality import observe_change
from plumb_recommender.telemetry.service import RECOMMENDATION_LATENCY

log = structlog.get_logger()

_LONGEST_CACHE_LAG = 2.0


class Statuses:
    def __init__(
        self, client: Client, advice: Advice, schedule: Schedule, problem_with: Callable[[Ref], str]
    ) -> None:
        self._client = client
        self._advice = advice
        self._schedule = schedule
        self._problem_with = problem_with

    async def publish(self, tracked: Tracked, *, urgent: bool) -> bool:
        """Write the current advice. Return whether there was anything to write."""
        autoscaler, last, now = tracked.autoscaler, tracked.last_write, time.time()
        unseen = last and last.replaced_version == autoscaler.resource_version
        if last and unseen and now - last.time < _LONGEST_CACHE_LAG and not tracked.must_publish:
            return False  # The cache has yet to show the last write.
        if not self._schedule.is_status_due(tracked, now):
            return False
        kills = _kills(tracked)
        kind = self._advice.fleet.cluster.autoscaler_stores[tracked.key.kind].kind
        recommendation = self._advice.recommendation(tracked)
        conditions = conditions_of(self._advice, tracked, self._problem_with)
        fields = {
            "observedGeneration": autoscaler.generation,
            "recommendation": recommendation_json(recommendation) if recommendation else None,
        }

        # First, so that no reader sees a lower target without the floor that goes with it.
        latest, floors = autoscaler, format_limit_floors(recommendation)
        if floors != autoscaler.annotations.get(LIMIT_FLOORS_ANNOTATION, ""):
            path = kind.resource.path(autoscaler.namespace, autoscaler.name)
            patch = {"metadata": {"annotations": {LIMIT_FLOORS_ANNOTATION: floors or None}}}
            latest = kind.decode(await self._client.merge_patch(path, patch, urgent=urgent))
        await write_status(self._client, kind, latest, OWNED, conditions, fields, urgent=urgent)

        now = time.time()
        tracked.last_write = StatusWrite(now, autoscaler.generation, autoscaler.resource_version)
        # A kill or a setting that came during the write is still to be published.
        tracked.must_publish &= (tracked.autoscaler, _kills(tracked)) != (autoscaler, kills)
        self._schedule.published(tracked, now)
        observe_change(autoscaler, recommendation, tracked.pods)
        if recommendation and not autoscaler.recommendation:
            RECOMMENDATION_LATENCY.observe(max(now - autoscaler.created, 0))
            log.info("Made a first recommendation", autoscaler=str(tracked.key))
        return True


def _kills(tracked: Tracked) -> int:
    return sum(history.kills for history in tracked.histories.values())
