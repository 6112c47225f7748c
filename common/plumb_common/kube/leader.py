"""Leader election on a Lease, compatible with client-go's so that upstream can be a rival."""

import asyncio
import math
import socket
import time
import uuid
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import structlog
from prometheus_client import Gauge

from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError, NotLeaderError
from plumb_common.objects.lease import LEASES, Lease
from plumb_common.times import format_micro_time

log = structlog.get_logger()

_LEADING = Gauge("plumb_leader", "1 while this replica holds the lease", ["lease"])


@dataclass(frozen=True)
class Election:
    namespace: str
    name: str
    lease_duration: float
    renew_deadline: float
    retry_period: float


class Candidate:
    """Runs work only while it holds the lease, and campaigns again if it loses it.

    Expiry is judged on this process's monotonic clock, so clock skew does not matter.
    """

    def __init__(self, client: Client, election: Election) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.forbidden = False
        self._client = client
        self._election = election
        self._path = LEASES.path(election.namespace, election.name)
        self._safe_until = 0.0
        self._seen_version = ""
        self._seen_at = 0.0
        self._leading = _LEADING.labels(election.name)
        client.before_write = self._fence

    def _fence(self) -> None:
        # A process that was frozen resumes its work before any timer can cancel it.
        if time.monotonic() >= self._safe_until:
            raise NotLeaderError

    async def lead(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        while True:
            while not await self._try_to_hold(self._election.renew_deadline):
                await asyncio.sleep(self._election.retry_period)
            log.info("Became the leader", lease=self._election.name)
            self._leading.set(1)
            working = asyncio.create_task(work())
            renewing = asyncio.create_task(self._renew_until_lost())
            try:
                await asyncio.wait((working, renewing), return_when=asyncio.FIRST_COMPLETED)
            finally:
                # At shutdown the lease is still renewed while the work saves its state.
                working.cancel()
                await asyncio.wait((working,))
                renewing.cancel()
                await self._release()
            if not working.cancelled():
                return working.result()
            log.warning("Lost the lease; work has stopped", lease=self._election.name)

    async def _renew_until_lost(self) -> None:
        while (left := self._safe_until - time.monotonic()) > 0:
            await asyncio.sleep(min(self._election.retry_period, left))
            if (left := self._safe_until - time.monotonic()) > 0:
                await self._try_to_hold(left)

    async def _try_to_hold(self, timeout: float) -> bool:
        began = time.monotonic()
        try:
            async with asyncio.timeout(timeout):
                held = await self._claim()
        except TimeoutError:
            return False
        except ApiError as error:
            self.forbidden = error.forbidden
            if not error.conflict:
                log.warning("Cannot use the lease", lease=self._election.name, error=str(error))
            return False
        self.forbidden = False
        self._safe_until = began + self._election.renew_deadline if held else 0.0
        return held

    async def _claim(self) -> bool:
        now = format_micro_time(time.time())
        spec: dict[str, Any] = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._election.lease_duration),
            "renewTime": now,
        }
        lease = await self._read()
        if lease is None:
            body = {"metadata": {"name": self._election.name}, "spec": spec | {"acquireTime": now}}
            path = LEASES.path(self._election.namespace)
            await self._client.request("POST", path, body, retries=0, urgent=True, fenced=False)
            return True
        if lease.spec.holder_identity != self.identity:
            if lease.spec.holder_identity and not self._has_expired(lease):
                return False
            spec |= {"acquireTime": now, "leaseTransitions": lease.spec.lease_transitions + 1}
        await self._update(lease, spec)
        return True

    def _has_expired(self, lease: Lease) -> bool:
        if lease.metadata.resource_version != self._seen_version:
            self._seen_version, self._seen_at = lease.metadata.resource_version, time.monotonic()
        return time.monotonic() - self._seen_at >= lease.spec.lease_duration_seconds

    async def _release(self) -> None:
        held = time.monotonic() < self._safe_until
        self._safe_until = 0.0
        self._leading.set(0)
        if held:
            with suppress(ApiError, TimeoutError):  # It expires by itself.
                async with asyncio.timeout(self._election.renew_deadline):
                    lease = await self._read()
                    if lease and lease.spec.holder_identity == self.identity:
                        await self._update(lease, {"holderIdentity": "", "leaseDurationSeconds": 1})

    async def _read(self) -> Lease | None:
        body = await self._client.get_if_exists(self._path, retries=0, urgent=True)
        return msgspec.json.decode(body, type=Lease) if body else None

    async def _update(self, lease: Lease, spec: dict[str, Any]) -> None:
        metadata = {"resourceVersion": lease.metadata.resource_version}
        patch = {"metadata": metadata, "spec": spec}
        await self._client.merge_patch(self._path, patch, retries=0, urgent=True, fenced=False)
