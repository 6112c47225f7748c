"""The Lease that permits the updater to evict."""

import asyncio
import math
import socket
import time
from collections.abc import Callable

import structlog

from plumb_admission.flags import AdmissionFlags
from plumb_admission.metrics import ERRORS, Cause
from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError
from plumb_common.objects.lease import LEASES
from plumb_common.runtime.common_flags import own_namespace
from plumb_common.times import format_micro_time

log = structlog.get_logger()

_RECHECK = 0.2
_RETRY = 2.0
# Start-up and every rotation pass through moments that are not worth a warning.
_QUIET_SECONDS = 2.0


async def keep_status_lease(
    client: Client, flags: AdmissionFlags, problem: Callable[[], str]
) -> None:
    """Renew the Lease only while `problem` returns "", so that no pod is evicted in vain."""
    interval = flags.status_lease_update_interval
    while True:
        await _until_able(problem)
        spec = {
            "holderIdentity": socket.gethostname(),
            "leaseDurationSeconds": math.ceil(interval),
            "renewTime": format_micro_time(time.time()),
        }
        namespace = flags.status_lease_namespace or own_namespace()
        try:
            await client.apply(LEASES, namespace, flags.status_lease_name, {"spec": spec})
        except ApiError as error:
            ERRORS[Cause.LEASE].inc()
            log.warning("Cannot renew the status Lease", error=str(error))
            await asyncio.sleep(min(interval, _RETRY))
        else:
            await asyncio.sleep(interval)


async def _until_able(problem: Callable[[], str]) -> None:
    began, reported = time.monotonic(), ""
    while why := problem():
        if why != reported and time.monotonic() - began > _QUIET_SECONDS:
            log.warning("Withholding the status Lease", why=why)
            reported = why
        await asyncio.sleep(_RECHECK)
    if reported:
        log.info("Renewing the status Lease again")
