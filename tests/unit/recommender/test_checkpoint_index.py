from msgspec.structs import replace

from plumb_common.objects.kvpa import KVPA
from plumb_recommender.model.checkpoint.format import CHECKPOINT, USAGE_HISTORY, CheckpointEntry
from plumb_recommender.model.checkpoint.index import CheckpointIndex

SHARED = CheckpointEntry("shop", "web-app", "uid", "web", "app", annotated=False)


def test_names_are_kept_apart_by_resource_and_by_the_autoscalers_kind():
    checkpoint_index = CheckpointIndex()
    of_kvpa = replace(SHARED, name="of-kvpa", kind=KVPA.kind)
    checkpoint_index.stores[CHECKPOINT].put(SHARED)
    checkpoint_index.stores[USAGE_HISTORY].put(replace(SHARED, name="of-pod", part="web-0"))
    checkpoint_index.stores[USAGE_HISTORY].put(of_kvpa)
    assert [
        checkpoint_index.names_for(entry.owner, resource)
        for entry in (SHARED, of_kvpa)
        for resource in (CHECKPOINT, USAGE_HISTORY)
    ] == [("web-app",), ("of-pod",), (), ("of-kvpa",)]


def test_names_follow_changes_and_deletions():
    checkpoint_index = CheckpointIndex()
    store = checkpoint_index.stores[CHECKPOINT]
    for name in "abcd":
        store.put(replace(SHARED, name=name))
    store.put(moved := replace(SHARED, name="b", autoscaler="other"))
    store.remove("shop", "d")
    assert checkpoint_index.names_for(SHARED.owner, CHECKPOINT) == ("a", "c")
    assert checkpoint_index.names_for(moved.owner, CHECKPOINT) == ("b",)
