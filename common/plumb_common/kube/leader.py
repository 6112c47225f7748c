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
from plumb_common.shard import MAX_SHARDS, Shard
from plumb_common.times import HOUR, format_micro_time

log = structlog.get_logger()

_LEADING = Gauge("plumb_leader", "1 while this replica holds the lease", ["lease"])

_OF = "_of-"
# No clock is this far off, so a Lease this old need not be watched to know that it has expired.
_ABANDONED_AFTER = HOUR


@dataclass(frozen=True)
class Election:
    namespace: str
    name: str
    lease_duration: float
    renew_deadline: float
    retry_period: float
    shard: Shard = Shard()

    @property
    def lease(self) -> str:
        return self.shard.lease_name(self.name)


def _shard_count(holder: str) -> int:
    """Read the count from a holder's identity. Upstream's has none, and covers all namespaces."""
    count = holder.rpartition(_OF)[2]
    return int(count) if _OF in holder and count.isdecimal() else 1


class Candidate:
    """Runs work only while it holds the lease, and campaigns again if it loses it.

    Expiry is judged on this process's monotonic clock, so clock skew does not matter.
    """

    def __init__(self, client: Client, election: Election) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}{_OF}{election.shard.count}"
        self.forbidden = False
        self._client = client
        self._election = election
        self._path = LEASES.path(election.namespace, election.lease)
        self._safe_until = 0.0
        self._seen: dict[str, tuple[str, float]] = {}  # each Lease's version, and since when
        self._leading = _LEADING.labels(election.lease)
        client.before_write = self._fence

    def _fence(self) -> None:
        # A process that was frozen resumes its work before any timer can cancel it.
        if time.monotonic() >= self._safe_until:
            raise NotLeaderError

    async def lead(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        while True:
            while not await self._try_to_hold(self._election.renew_deadline):
                await asyncio.sleep(self._election.retry_period)
            log.info("Became the leader", lease=self._election.lease)
            self._leading.set(1)
            working = asyncio.create_task(self._work_alone(work))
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
            log.warning("Lost the lease; work has stopped", lease=self._election.lease)

    async def _work_alone(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Wait out the shards of another count, whose namespaces overlap with ours.

        Each side takes its own Lease before it looks at the others, so never do both go ahead.
        """
        reported = ""
        while obstacle := await self._other_split():
            if obstacle != reported:
                log.warning("Waiting before work starts", why=(reported := obstacle))
            await asyncio.sleep(self._election.retry_period)
        await work()

    async def _other_split(self) -> str:
        election = self._election
        names = {Shard(index).lease_name(election.name) for index in range(MAX_SHARDS)}
        try:
            leases = [
                msgspec.json.decode(body, type=Lease)
                async for page in self._client.pages(LEASES, election.namespace, urgent=True)
                for body in page.items or ()
            ]
        except ApiError as error:
            if error.forbidden and election.shard.count == 1:
                return (
                    ""  # Upstream's roles lack this right, and then nothing can have been sharded.
                )
            self.forbidden = error.forbidden
            return f"cannot list the Leases: {error}"
        rivals = [
            lease.metadata.name
            for lease in leases
            if lease.metadata.name in names
            and (holder := lease.spec.holder_identity)
            and _shard_count(holder) != election.shard.count
            and not self._has_expired(lease)
        ]
        return f"{', '.join(rivals)} is held with another --shards" if rivals else ""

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
                log.warning("Cannot use the lease", lease=self._election.lease, error=str(error))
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
            body = {"metadata": {"name": self._election.lease}, "spec": spec | {"acquireTime": now}}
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
        name, version, now = lease.metadata.name, lease.metadata.resource_version, time.monotonic()
        if name not in self._seen or self._seen[name][0] != version:
            self._seen[name] = (version, now)
        duration, renewed = lease.spec.lease_duration_seconds, lease.spec.renew_time
        if renewed and time.time() - renewed.timestamp() > duration + _ABANDONED_AFTER:
            return True
        return now - self._seen[name][1] >= duration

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
