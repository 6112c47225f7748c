"""Loads, saves and deletes checkpoints. None is overwritten before it has been read."""

import time
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from plumb_common.kube.client import JSON_PATCH, Client
from plumb_common.kube.errors import ApiError
from plumb_common.objects.vpa import VPA
from plumb_common.runtime.tasks import Pacer
from plumb_common.store import Store
from plumb_recommender.model.checkpoint import (
    CHECKPOINT,
    CHECKPOINT_ENTRIES,
    STATE_ANNOTATION,
    CheckpointEntry,
    checkpoint_names,
    decode_checkpoint,
    encode_checkpoint,
)
from plumb_recommender.model.fleet import Fleet, History, HistoryKey, Tracked
from plumb_recommender.model.schedule import Schedule

log = structlog.get_logger()

_MOST_SINGLE_READS = 50


class Catalogue:
    """Which checkpoints exist, by autoscaler. A watch keeps it; their contents are not cached."""

    def __init__(self) -> None:
        self.store = Store(CHECKPOINT_ENTRIES)
        self._names: dict[tuple[str, str], tuple[str, ...]] = {}
        self.store.subscribe(self._index)

    def names_for(self, tracked: Tracked) -> tuple[str, ...]:
        return self._names.get((tracked.key.namespace, tracked.key.name), ())

    def _index(self, old: CheckpointEntry | None, new: CheckpointEntry | None) -> None:
        if old:
            owner = old.namespace, old.autoscaler
            if others := tuple(name for name in self._names.pop(owner) if name != old.name):
                self._names[owner] = others
        if new:
            owner = new.namespace, new.autoscaler
            self._names[owner] = (*self._names.get(owner, ()), new.name)


class Checkpoints:
    def __init__(self, client: Client, catalogue: Catalogue, fleet: Fleet, schedule: Schedule):
        self._client = client
        self._catalogue = catalogue
        self._fleet = fleet
        self._schedule = schedule

    async def load(self, batch: Sequence[Tracked]) -> None:
        """Restore histories. After a failure, a second call restores none of them twice."""
        wanted: dict[tuple[str, str], Tracked] = {}
        for tracked in batch:
            names = self._catalogue.names_for(tracked)
            wanted |= {(tracked.key.namespace, name): tracked for name in names}
        pacer = Pacer()
        async for body in self._bodies(list(wanted)):
            entry = CHECKPOINT_ENTRIES.decode(body)
            owner = wanted.get((entry.namespace, entry.name))
            if owner and entry.autoscaler == owner.key.name:
                history = self._fleet.history(owner, HistoryKey(entry.container))
                if not history.checkpoint:
                    self._restore(owner, entry, body)
            await pacer.breathe()
        for tracked in batch:
            tracked.restored = True

    async def _bodies(self, names: list[tuple[str, str]]) -> AsyncIterator[bytes | msgspec.Raw]:
        if len(names) <= _MOST_SINGLE_READS:
            for namespace, name in names:
                path = CHECKPOINT.path(namespace, name)
                if body := await self._client.get_if_exists(path, urgent=True):
                    yield body
            return
        namespaces = {namespace for namespace, _ in names}
        scope = namespaces.pop() if len(namespaces) == 1 else ""
        async for page in self._client.pages(CHECKPOINT, scope, urgent=True):
            for item in page.items or ():
                yield item

    def _restore(self, tracked: Tracked, entry: CheckpointEntry, body: bytes | msgspec.Raw) -> None:
        key = HistoryKey(entry.container)
        history = self._fleet.history(tracked, key)
        history.checkpoint = entry.name
        try:
            checkpoint = decode_checkpoint(body, time.time())
        except ValueError as error:
            history.state = replace(history.state, rebuilding=True)
            fields = {"namespace": entry.namespace, "name": entry.name, "error": str(error)}
            log.warning("Cannot read a checkpoint; its history starts again", **fields)
            return
        first = self._fleet.histories.totals["first"][history.row]
        # Otherwise it is this very history, from a write whose answer was lost.
        if not first or int(first) != checkpoint.history.first_sample:
            self._fleet.restore(tracked, key, checkpoint)
            self._schedule.saved(history, checkpoint.history.sample_count, checkpoint.updated)

    async def save(self, tracked: Tracked, key: HistoryKey, *, urgent: bool) -> bool:
        """Return whether there was still a history to save."""
        history = tracked.histories.get(key)
        if history is None:
            return False
        if history.checkpoint:
            entry = self._catalogue.store.get(tracked.key.namespace, history.checkpoint)
            try:
                return await self._write(tracked, key, history.checkpoint, entry, urgent, new=False)
            except ApiError as error:
                # It is gone, or no longer as we knew it.
                if not (error.not_found or error.status == HTTPStatus.UNPROCESSABLE_ENTITY):
                    raise
        for name in checkpoint_names(tracked.key.name, key.container):
            try:
                return await self._write(tracked, key, name, None, urgent, new=True)
            except ApiError as error:
                if not error.conflict:
                    raise
            body = await self._client.get(
                CHECKPOINT.path(tracked.key.namespace, name), urgent=urgent
            )
            entry = CHECKPOINT_ENTRIES.decode(body)
            if tracked.histories.get(key) is not history:
                return False
            if (entry.autoscaler, entry.container) == (tracked.key.name, key.container):
                self._restore(tracked, entry, body)
                return await self._write(tracked, key, name, entry, urgent, new=False)
        raise ApiError(HTTPStatus.CONFLICT, "other checkpoints have every name this one could take")

    async def _write(
        self,
        tracked: Tracked,
        key: HistoryKey,
        name: str,
        entry: CheckpointEntry | None,
        urgent: bool,
        *,
        new: bool,
    ) -> bool:
        history, now, namespace = tracked.histories.get(key), time.time(), tracked.key.namespace
        if history is None:
            return False
        snapshot, kills = self._fleet.histories.snapshot(history.row), history.kills
        state = self._fleet.state_of(tracked, key)
        body = encode_checkpoint(name, tracked.key.name, key.container, snapshot, state, now)
        if new:
            await self._client.request("POST", CHECKPOINT.path(namespace), body, urgent=urgent)
        else:
            patch = _patch(body, annotated=entry is None or entry.annotated)
            path = CHECKPOINT.path(namespace, name)
            await self._client.request("PATCH", path, patch, content_type=JSON_PATCH, urgent=urgent)
        if tracked.histories.get(key) is history:
            history.checkpoint, history.unsaved_kill = name, history.kills != kills
            self._schedule.saved(history, snapshot.sample_count, now)
        return True

    async def collect_garbage(self) -> None:
        """Delete the checkpoints of autoscalers that are gone, and of containers long gone."""
        cluster, pacer = self._fleet.cluster, Pacer()
        doomed: list[CheckpointEntry] = []
        for tracked in list(self._fleet.tracked.values()):
            for key in self._fleet.expired(tracked, time.time()):
                doomed += self._entries_of(tracked, tracked.histories[key])
                self._fleet.drop_history(tracked, key)
            await pacer.breathe()
        orphans = [
            entry
            for entry in self._catalogue.store
            if cluster.scope.includes(entry.namespace)
            and cluster.vpas.get(entry.namespace, entry.autoscaler) is None
        ]
        for entry in doomed:
            await self._delete(entry, unless_owned=False)
        for entry in orphans:
            await self._delete(entry, unless_owned=True)

    def _entries_of(self, tracked: Tracked, history: History) -> list[CheckpointEntry]:
        entry = self._catalogue.store.get(tracked.key.namespace, history.checkpoint)
        return [entry] if entry and entry.autoscaler == tracked.key.name else []

    async def _delete(self, entry: CheckpointEntry, *, unless_owned: bool) -> None:
        fields = {"namespace": entry.namespace, "name": entry.name}
        try:
            # The cache may lag, and leaves out an autoscaler that it cannot read.
            owner = VPA.path(entry.namespace, entry.autoscaler)
            if unless_owned and entry.autoscaler and await self._client.get_if_exists(owner):
                return
            options = {"preconditions": {"uid": entry.uid}}
            await self._client.request(
                "DELETE", CHECKPOINT.path(entry.namespace, entry.name), options
            )
        except ApiError as error:
            if not error.not_found:
                log.warning("Cannot delete a checkpoint", error=str(error), **fields)
        else:
            log.info("Deleted a checkpoint", **fields)


def _patch(body: dict[str, Any], *, annotated: bool) -> list[dict[str, Any]]:
    annotations = body["metadata"]["annotations"]
    path, value = "/metadata/annotations", annotations
    if annotated:
        path, value = f"{path}/{STATE_ANNOTATION.replace('/', '~1')}", annotations[STATE_ANNOTATION]
    return [
        *({"op": "test", "path": f"/spec/{name}", "value": v} for name, v in body["spec"].items()),
        {"op": "add", "path": "/status", "value": body["status"]},
        {"op": "add", "path": path, "value": value},
    ]
