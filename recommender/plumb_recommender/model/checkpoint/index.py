"""Which checkpoints exist, by autoscaler. A watch keeps it; their contents are not cached."""

from functools import partial
from typing import TypeAlias

from plumb_common.objects.meta import Ref, Resource
from plumb_common.store import Store
from plumb_recommender.model.checkpoint.format import (
    CHECKPOINT_ENTRIES,
    USAGE_HISTORY_ENTRIES,
    CheckpointEntry,
)

# Checkpoint names by autoscaler. They are tuples because a small set takes four times the memory.
_Names: TypeAlias = dict[tuple[str, ...], tuple[str, ...]]


class CheckpointIndex:
    def __init__(self) -> None:
        stores = Store(CHECKPOINT_ENTRIES), Store(USAGE_HISTORY_ENTRIES, optional=True)
        self.stores = {store.kind.resource: store for store in stores}
        self._names: dict[Resource, _Names] = {resource: {} for resource in self.stores}
        for resource, store in self.stores.items():
            store.subscribe(partial(_index, self._names[resource]))

    def names_for(self, autoscaler: Ref, resource: Resource) -> tuple[str, ...]:
        return self._names[resource].get(autoscaler, ())


def _index(index: _Names, old: CheckpointEntry | None, new: CheckpointEntry | None) -> None:
    if old:
        names = index.pop(owner := tuple(old.owner))
        at = names.index(old.name)
        if others := names[:at] + names[at + 1 :]:
            index[owner] = others
    if new:
        owner = tuple(new.owner)
        index[owner] = (*index.get(owner, ()), new.name)
