"""Who owns a kvpa, after the patch that its retention policy calls for."""

import json

import jsonpatch
import msgspec
import pytest
from msgspec.structs import replace

from plumb_common.objects.kvpa import KVPAS
from plumb_recommender.model.katalyst.retention import RETENTION_ANNOTATION, retention_patch
from tests.support import katalyst, records

OPERATOR = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "operator", "uid": "operator"}


def kvpa(*owners):
    built = katalyst.kvpa("shop", target="old", annotations={RETENTION_ANNOTATION: "retain"})
    built["metadata"] |= {"generation": 1} | ({"ownerReferences": [*owners]} if owners else {})
    return built


def patch_for(manifest, *, target_exists=True):
    decoded = records.decoded(KVPAS, manifest)
    name = decoded.target.name
    workload = replace(records.workload("Deployment", name), uid=name) if target_exists else None
    return json.loads(msgspec.json.encode(retention_patch(decoded, workload)))


def settle(manifest, **options):
    jsonpatch.apply_patch(manifest, patch_for(manifest, **options), in_place=True)
    assert patch_for(manifest, **options) == []
    return [owner["name"] for owner in manifest["metadata"].get("ownerReferences", ())]


def retarget(manifest):
    manifest["spec"]["targetRef"]["name"] = "new"
    manifest["metadata"]["generation"] += 1


@pytest.mark.parametrize(("exists", "owners"), [(True, ["new"]), (False, [])])
@pytest.mark.parametrize("others", [[], [OPERATOR]])
def test_a_former_target_stops_being_an_owner_and_other_owners_stay(others, exists, owners):
    manifest, kept = kvpa(*others), [owner["name"] for owner in others]
    assert settle(manifest) == [*kept, "old"]
    retarget(manifest)
    assert settle(manifest, target_exists=exists) == [*kept, *owners]


def test_a_new_target_and_the_end_of_retention_may_come_together():
    settle(manifest := kvpa(OPERATOR))
    retarget(manifest)
    del manifest["metadata"]["annotations"][RETENTION_ANNOTATION]
    assert settle(manifest) == ["operator"]
    assert manifest["metadata"]["annotations"] == {}


def test_an_owner_that_katalyst_added_is_taken_over():
    manifest = kvpa(OPERATOR | {"name": "old", "uid": "old"})
    assert settle(manifest) == ["old"]
    retarget(manifest)
    assert settle(manifest) == ["new"]


def test_a_deleted_target_is_left_for_the_garbage_collector_to_find():
    settle(manifest := kvpa())
    assert settle(manifest, target_exists=False) == ["old"]


def test_a_patch_from_a_stale_cache_is_refused():
    stale = patch_for(manifest := kvpa())
    retarget(manifest)
    with pytest.raises(jsonpatch.JsonPatchTestFailed):
        jsonpatch.apply_patch(manifest, stale)
