"""An eviction must bring back the same revision, and must bring back a pod at all."""

import pytest
from msgspec.structs import replace

from plumb_common.objects.workload import REVISION_LABEL, WORKLOAD_KINDS
from plumb_updater.decide import ActionType, HoldReason
from tests.support import manifests, records
from tests.support.planning import World

HELD = HoldReason.ROLLOUT_UNFINISHED


def rolling(kind, status, strategy="RollingUpdate", mode="Recreate"):
    world = World(kind, labels={REVISION_LABEL: "old"}).autoscale("200m", mode=mode)
    spec = {"updateStrategy": {"type": strategy}}
    manifest = manifests.workload(kind, records.NAMESPACE, replicas=4, spec=spec)
    manifest["metadata"]["annotations"] = {"deprecated.daemonset.template.generation": "2"}
    world.cluster.workloads[kind].put(
        records.decoded(WORKLOAD_KINDS[kind], manifest | {"status": status})
    )
    return world


def daemons(updated):
    counts = {"desired": 4, "current": 4, "updated": updated}
    return {f"{name}NumberScheduled": count for name, count in counts.items()}


@pytest.mark.parametrize(
    ("kind", "status", "step"),
    [
        ("StatefulSet", {"updateRevision": "new"}, HELD),
        ("StatefulSet", {"updateRevision": "old"}, ActionType.EVICT),
        ("DaemonSet", daemons(1), HELD),
        ("DaemonSet", daemons(4), ActionType.EVICT),
    ],
)
def test_a_healthy_pod_is_not_evicted_into_a_newer_revision(kind, status, step):
    assert rolling(kind, status).steps()["app-0"] is step
    assert rolling(kind, status, mode="InPlaceOrRecreate").steps()["app-0"] is ActionType.RESIZE


@pytest.mark.parametrize(
    ("strategy", "step"), [("RollingUpdate", ActionType.EVICT), ("OnDelete", HELD)]
)
def test_nor_an_unready_one_where_its_owner_chooses_when_to_upgrade(strategy, step):
    world = rolling("StatefulSet", {"updateRevision": "new"}, strategy)
    world.change("app-0", ready_since=None)
    assert world.steps()["app-0"] is step


def test_a_controller_that_is_being_deleted_would_replace_no_pod():
    world = World().autoscale("200m")
    world.cluster.workloads["ReplicaSet"].put(replace(world.owner, deleting=True))
    assert set(world.steps().values()) == {HoldReason.NO_CONTROLLER}


@pytest.mark.parametrize(
    ("spec", "current", "evicted"),
    [
        ({}, "old", {"app-0", "app-1"}),
        ({"ordinals": {"start": 1}}, "old", {"app-0", "app-1", "app-2"}),
        ({}, "older", set()),
    ],
)
def test_a_pod_below_the_partition_comes_back_as_it_is(spec, current, evicted):
    world = World("StatefulSet", labels={REVISION_LABEL: "old"}, rules={"eviction_tolerance": 1})
    world.trust(4)
    spec = spec | {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 2}}}
    manifest = manifests.workload("StatefulSet", records.NAMESPACE, replicas=4, spec=spec)
    status = {"currentRevision": current, "updateRevision": "new"}
    world.cluster.workloads["StatefulSet"].put(
        records.decoded(WORKLOAD_KINDS["StatefulSet"], manifest | {"status": status})
    )
    assert {name for name, step in world.autoscale("200m").steps().items() if step is not HELD} == (
        evicted
    )


@pytest.mark.parametrize("strategy", ["RollingUpdate", "OnDelete"])
def test_one_outdated_daemon_holds_none_of_the_others(strategy):
    world = rolling("DaemonSet", daemons(3), strategy)
    for name, generation in (("app-0", "1"), ("app-1", "2")):
        world.change(name, labels={"pod-template-generation": generation})
    steps = world.steps()
    assert (steps["app-0"], steps["app-1"]) == (HELD, ActionType.EVICT)
