"""Kubernetes Events, written in the background and without repeats."""

import asyncio
import time
from typing import Any

import structlog

from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError
from plumb_common.model import Autoscaler
from plumb_common.objects.meta import Resource
from plumb_common.objects.pod import Pod
from plumb_common.objects.pod_wire import PODS
from plumb_common.times import HOUR, format_time

log = structlog.get_logger()

_EVENTS = Resource("v1", "events", "Event")
_SOURCE = "vpa-updater"
_BACKLOG = 1000
_REMEMBERED = 10_000
_REPEAT_AFTER = HOUR  # when the API server has dropped the earlier one
_LONGEST_MESSAGE = 1024


class EventRecorder:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._backlog: asyncio.Queue[dict[str, Any]] = asyncio.Queue(_BACKLOG)
        self._recorded_at: dict[tuple[str, str, str], float] = {}

    def record(
        self, about: Pod | Autoscaler, reason: str, message: str, *, warning: bool = False
    ) -> bool:
        """Return whether the event is new."""
        now = time.time()
        key = (about.uid, reason, message)
        if now - self._recorded_at.get(key, 0) < _REPEAT_AFTER or self._backlog.full():
            return False
        self._recorded_at[key] = now
        if len(self._recorded_at) > _REMEMBERED:
            del self._recorded_at[next(iter(self._recorded_at))]
        resource = PODS.resource if isinstance(about, Pod) else about.resource
        self._backlog.put_nowait(
            {
                "metadata": {"generateName": f"{about.name}-", "namespace": about.namespace},
                "involvedObject": {
                    "apiVersion": resource.api_version,
                    "kind": resource.kind,
                    "namespace": about.namespace,
                    "name": about.name,
                    "uid": about.uid,
                },
                "type": "Warning" if warning else "Normal",
                "reason": reason,
                "message": message[:_LONGEST_MESSAGE],
                "source": {"component": _SOURCE},
                "reportingComponent": _SOURCE,
                "firstTimestamp": format_time(now),
                "lastTimestamp": format_time(now),
                "count": 1,
            }
        )
        return True

    async def run(self) -> None:
        while True:
            event = await self._backlog.get()
            try:
                path = _EVENTS.path(event["metadata"]["namespace"])
                await self._client.request("POST", path, event)
            except ApiError as error:
                log.warning("Cannot record an event", reason=event["reason"], error=str(error))
