"""Reads a new pod's unknown owners without letting the API server's pace become the webhook's."""

import asyncio
from contextlib import suppress

from plumb_common.kube.owners import OwnerResolver
from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import Pod

MOST_LOOKUPS = 64
_MOST_WAITING = 1024
# A read outlives the pods that wait for it, so that a slow answer still serves the next ones.
_LONGEST_READ = 10.0


class OverloadedError(Exception):
    """Too much is under way to take this on as well."""


class OwnerLookups:
    """Pods of one owner share one read."""

    def __init__(self, resolver: OwnerResolver, patience: float) -> None:
        self._resolver = resolver
        self._patience = patience
        self._reads: dict[Ref, asyncio.Task[None]] = {}
        self._waiting = 0

    async def resolve(self, pod: Pod) -> None:
        """Raises OverloadedError at once, or TimeoutError when patience runs out."""
        if pod.owner is None or self._resolver.knows_owners_of(pod):
            return
        owner = pod.owner.ref(pod.namespace)
        if owner not in self._reads and len(self._reads) < MOST_LOOKUPS:
            self._reads[owner] = asyncio.create_task(self._read(owner, pod))
        if owner not in self._reads or self._waiting >= _MOST_WAITING:
            raise OverloadedError
        self._waiting += 1
        try:
            await asyncio.wait_for(asyncio.shield(self._reads[owner]), self._patience)
        finally:
            self._waiting -= 1

    async def _read(self, owner: Ref, pod: Pod) -> None:
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._resolver.resolve_owners_of(pod), _LONGEST_READ)
        finally:
            del self._reads[owner]
