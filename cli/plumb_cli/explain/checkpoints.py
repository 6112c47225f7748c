"""Reads an autoscaler's checkpoints once, for the recommender's flags and for the histories."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from plumb_cli.output import warn
from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError
from plumb_common.model import Autoscaler
from plumb_recommender.model.checkpoint.format import (
    CHECKPOINT,
    CHECKPOINT_ENTRIES,
    USAGE_HISTORY,
    CheckpointEntry,
    decode_checkpoint,
)
from plumb_recommender.model.parameters import shaping_arguments
from plumb_recommender.model.state.cluster_state import ClusterState
from plumb_recommender.model.state.restore import load_checkpoint
from plumb_recommender.model.state.vpa_state import VpaState


class Stored(NamedTuple):
    entry: CheckpointEntry
    body: bytes


async def read_checkpoints(client: Client, autoscaler: Autoscaler) -> list[Stored]:
    resources = [] if autoscaler.katalyst else [CHECKPOINT]
    resources += [USAGE_HISTORY] if autoscaler.katalyst or autoscaler.parts else []
    found: list[Stored] = []
    for resource in resources:
        try:
            async for page in client.pages(resource, autoscaler.namespace):
                for body in page.items or ():
                    if (entry := CHECKPOINT_ENTRIES.decode(body)).owner == autoscaler.key:
                        found.append(Stored(entry, bytes(body)))
        except ApiError as error:
            if not error.not_found:  # Without the CRD there are none.
                raise
    return found


def recorded_arguments(checkpoints: Iterable[Stored], now: float) -> tuple[str, ...]:
    """Return the flags of the recommender that wrote last."""
    readable = []
    for stored in checkpoints:
        with suppress(ValueError):  # Restoring it reports that.
            readable.append(decode_checkpoint(stored.body, now))
    flags = max(readable, key=lambda each: each.updated).state.flags if readable else ()
    pairs = (flag.removeprefix("--").partition("=") for flag in flags)
    return shaping_arguments({name: value for name, _, value in pairs})


def restore_all(
    cluster_state: ClusterState, vpa: VpaState, checkpoints: Iterable[Stored], now: float
) -> None:
    for entry, body in checkpoints:
        history = cluster_state.history(cluster_state.part(vpa, entry.part), entry.container)
        if not history.checkpoint:
            try:
                load_checkpoint(cluster_state.histories, history, entry, body, now)
            except ValueError as error:
                warn(f"warning: cannot read the checkpoint {entry.name}: {error}")
