"""Whether the cluster serves pods/resize, without which no startup boost could end."""

import asyncio

import structlog

from plumb_common.kube.client import Client
from plumb_common.kube.discovery import DISCOVERY_INTERVAL, serves_resize
from plumb_common.kube.errors import ApiError
from plumb_common.sizing.context import SizingContext

log = structlog.get_logger()


async def follow_resize_support(client: Client, sizing: SizingContext) -> None:
    while True:
        try:
            sizing.can_resize = await serves_resize(client)
        except (ApiError, ValueError) as error:
            log.warning("Cannot check for pods/resize", error=str(error))
        await asyncio.sleep(DISCOVERY_INTERVAL)
