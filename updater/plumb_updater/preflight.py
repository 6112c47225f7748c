"""What the cluster must offer before a pod is changed: a live webhook, and pods/resize."""

import asyncio
import time
from collections.abc import Callable

import msgspec
import structlog

from plumb_common.kube.client import Client
from plumb_common.kube.discovery import DISCOVERY_INTERVAL, serves_resize
from plumb_common.kube.errors import ApiError
from plumb_common.objects.lease import LEASES, Lease
from plumb_common.runtime.common_flags import own_namespace
from plumb_common.times import epoch
from plumb_updater.flags import UpdaterFlags

log = structlog.get_logger()

_LONGEST_POLL = 10.0
_POLL_WHILE_MISSING = 1.0


class Preflight:
    def __init__(self, client: Client, flags: UpdaterFlags) -> None:
        self.can_resize: bool | None = None  # None until the API server has said
        self._client = client
        self._flags = flags
        self._lease = (
            flags.admission_controller_status_lease_namespace or own_namespace(),
            flags.admission_controller_status_lease_name,
        )
        self._renewed = 0.0
        self._next_discovery = 0.0

    def webhook_alive(self, now: float) -> bool:
        fresh = now - self._renewed <= self._flags.admission_controller_status_lease_timeout
        return fresh or not self._flags.use_admission_controller_status

    async def refresh(self) -> None:
        try:
            if time.monotonic() >= self._next_discovery:
                self.can_resize = await serves_resize(self._client)
                self._next_discovery = time.monotonic() + DISCOVERY_INTERVAL
            if self._flags.use_admission_controller_status:
                self._renewed = await self._read_lease()
        except (ApiError, ValueError) as error:
            log.warning("Cannot check the webhook's Lease and pods/resize", error=str(error))

    async def _read_lease(self) -> float:
        body = await self._client.get_if_exists(LEASES.path(*self._lease), urgent=True)
        if body is None:
            return 0.0
        lease = msgspec.json.decode(body, type=Lease)
        return epoch(lease.spec.renew_time) or lease.metadata.created

    async def run(self, on_change: Callable[[], None]) -> None:
        timeout = self._flags.admission_controller_status_lease_timeout
        poll = min(self._flags.updater_interval, timeout / 4, _LONGEST_POLL)
        state = (True, self.can_resize)
        while True:
            alive = self.webhook_alive(time.time())
            if state != (alive, self.can_resize):
                if state[0] and not alive:
                    lease = "/".join(self._lease)
                    log.warning("Changing no pod until the webhook renews its Lease", lease=lease)
                state = (alive, self.can_resize)
                on_change()
            complete = alive and self.can_resize is not None
            await asyncio.sleep(poll if complete else min(poll, _POLL_WHILE_MISSING))
            await self.refresh()
