"""Finds the flags of the recommender that serves an autoscaler."""

import time
from contextlib import suppress

from plumb_cli.installation import RECOMMENDER, Installation, Service, given_arguments
from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError
from plumb_common.model import Autoscaler
from plumb_common.parts import SHARED
from plumb_recommender.flags import RecommenderFlags
from plumb_recommender.model.checkpoint import checkpoint_names, decode_checkpoint, resource_for
from plumb_recommender.model.parameters import shaping_arguments


async def recommender_of(
    client: Client, installation: Installation, autoscaler: Autoscaler
) -> Service[RecommenderFlags]:
    """Prefer its Deployment, which a team that may read only its own namespace cannot see."""
    named = [
        service
        for service in installation.recommenders
        if service.deployed and service.flags.recommender_name in autoscaler.recommenders
    ]
    if named:
        return min(named, key=lambda service: not service.handles(autoscaler.namespace))
    recorded = await _recorded_arguments(client, autoscaler)
    return given_arguments(Service(RECOMMENDER, RecommenderFlags(), recorded=recorded), recorded)


async def _recorded_arguments(client: Client, autoscaler: Autoscaler) -> tuple[str, ...]:
    namespace, kind, owner = autoscaler.key
    for container in autoscaler.recommendation:
        for name in checkpoint_names(owner, container, kind):
            # Loading the history reports a checkpoint that is forbidden or corrupt.
            with suppress(ApiError, ValueError):
                body = await client.get(resource_for(kind, SHARED).path(namespace, name))
                flags = decode_checkpoint(body, time.time()).state.flags
                return shaping_arguments(dict(f.removeprefix("--").split("=", 1) for f in flags))
    return ()
