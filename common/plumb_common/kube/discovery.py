"""What the API server serves."""

import msgspec

from plumb_common.kube.client import Client
from plumb_common.objects.meta import Wire, group_path
from plumb_common.times import MINUTE

DISCOVERY_INTERVAL = 5 * MINUTE


class _ApiResource(Wire):
    name: str


class _Discovery(Wire):
    resources: tuple[_ApiResource, ...]


async def serves_resize(client: Client) -> bool:
    """Raises ApiError, or ValueError for an answer that cannot be read."""
    body = await client.get(group_path("v1"), urgent=True)
    return _ApiResource("pods/resize") in msgspec.json.decode(body, type=_Discovery).resources
