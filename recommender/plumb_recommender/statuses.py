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
from plumb_recommender.model.fleet import Tracked
from plumb_recommender.model.schedule import Schedule
from plumb_recommender.telemetry.quality import observe_change
from plumb_recommender.telemetry.service import RECOMMENDATION_LATENCY

log = structlog.get_logger()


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
        autoscaler = tracked.autoscaler
        if autoscaler.resource_version == tracked.written_over and not urgent:
            return False  # The cache has yet to show our last write.
        kind = self._advice.fleet.cluster.autoscaler_stores[tracked.key.kind].kind
        self._advice.update([tracked], time.time())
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
        tracked.written_over = autoscaler.resource_version
        tracked.must_publish &= tracked.autoscaler is not autoscaler
        self._schedule.published(tracked, now)
        observe_change(autoscaler, recommendation, tracked.pods)
        if recommendation and not autoscaler.recommendation:
            RECOMMENDATION_LATENCY.observe(max(now - autoscaler.created, 0))
            log.info("Made a first recommendation", autoscaler=str(tracked.key))
        return True
