"""Writes an autoscaler's status without undoing what another service wrote."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from plumb_common.conditions import Condition, merge_conditions
from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError
from plumb_common.model import Autoscaler
from plumb_common.objects.meta import EMPTY, Kind

_ATTEMPTS = 4


async def write_status(
    client: Client,
    kind: Kind[Autoscaler],
    autoscaler: Autoscaler,
    owned: Collection[str],
    conditions: Sequence[Condition],
    fields: Mapping[str, Any] = EMPTY,
    *,
    urgent: bool = False,
) -> None:
    """Set `fields` and the `owned` condition types; write nothing if that changes nothing."""
    path = kind.resource.path(autoscaler.namespace, autoscaler.name)
    latest = autoscaler
    for attempt in range(1, _ATTEMPTS + 1):
        merged = merge_conditions(
            latest.conditions, owned, conditions, time.time(), date_rewording=bool(latest.katalyst)
        )
        if not fields and set(merged) == set(latest.conditions):
            return
        # The list of conditions is replaced whole, so the version guards the other writer's.
        patch = {
            "metadata": {"resourceVersion": latest.resource_version},
            "status": {**fields, "conditions": merged},
        }
        try:
            await client.merge_patch(f"{path}/status", patch, urgent=urgent)
        except ApiError as error:
            if error.not_found:
                return
            if not error.conflict or attempt == _ATTEMPTS:
                raise
        else:
            return
        body = await client.get_if_exists(path, urgent=urgent)
        if body is None or (latest := kind.decode(body)).uid != autoscaler.uid:
            return
