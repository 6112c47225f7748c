"""Evictions under a quota that other workloads use too."""

import pytest
from msgspec.structs import replace

from plumb_common.sizing.result import Purpose
from plumb_updater.decide import ActionType, HoldReason
from tests.support import capacity, records
from tests.support.planning import World


def set_quota(world, hard, used=None):
    quotas, status = world.sizing.capacity.quotas, {"hard": hard, "used": used}
    manifest = capacity.quota(records.NAMESPACE, hard) | {"status": status}
    quotas.put(records.decoded(quotas.kind, manifest))


def sized(kind, *sizes):
    world = World(kind, replicas=0)
    world.cluster.workloads[kind].put(replace(world.owner, replicas=len(sizes)))
    for size in sizes:
        world.add(containers=records.pod(requests=size).containers, statuses=())
    return world


def neighbour(world, requests, *, replicas=1, running=True):
    other = records.workload("StatefulSet", "other", replicas=replicas, requests=requests)
    world.cluster.workloads["StatefulSet"].put(other)
    if running:
        world.cluster.pods.put(records.pod("other-0", owner=other, requests=requests))


@pytest.mark.parametrize(("it_wants", "shrinks"), [("1", True), ("2", False)])
def test_a_pod_shrinks_for_a_smaller_sibling_only_if_no_neighbour_would_take_the_room(
    it_wants, shrinks
):
    world = sized("StatefulSet", "1900m", "100m").autoscale("2")
    neighbour(world, "1")
    world.cluster.vpas.put(records.autoscaler(it_wants, kind="StatefulSet", name="other"))
    set_quota(world, {"cpu": "3"})
    assert ("app-0" in world.act()) is shrinks


def test_the_last_pod_to_grow_leaves_the_room_for_a_rollout():
    world = sized("ReplicaSet", "1", "100m").autoscale("2")
    set_quota(world, {"cpu": "1500m"})
    predicted = world.act()["app-1"].sizing
    world.remove("app-1")
    arriving = records.pod("", owner=world.owner)
    admitted = world.sizing.size(arriving, world.autoscaler, Purpose.ADMISSION)
    for sizing in (predicted, admitted):
        assert sizing.proposed["app"].requests["cpu"] == 400


@pytest.mark.parametrize(("hard", "at_once"), [("4", 1), ("40", 2)])
def test_capped_pods_are_evicted_one_at_a_time(hard, at_once):
    world = World("StatefulSet").autoscale("2")
    set_quota(world, {"cpu": hard})
    world.trust(1)
    assert len(world.act()) == at_once


@pytest.mark.parametrize(
    ("hard", "used", "step"),
    [
        ({"pods": "4"}, {"pods": "4"}, ActionType.EVICT),
        ({"pods": "3"}, {"pods": "4"}, HoldReason.NO_ROOM),
        ({"count/pods": "3"}, {"count/pods": "4"}, HoldReason.NO_ROOM),
        (
            {"requests.ephemeral-storage": "1Gi"},
            {"requests.ephemeral-storage": "4Gi"},
            HoldReason.NO_ROOM,
        ),
        ({"requests.nvidia.com/gpu": "1"}, {"requests.nvidia.com/gpu": "2"}, ActionType.EVICT),
        ({"secrets": "3"}, {"secrets": "4"}, ActionType.EVICT),
        ({"limits.cpu": "100"}, {}, HoldReason.NO_ROOM),
    ],
)
def test_no_pod_is_evicted_that_a_newer_quota_would_not_admit_again(hard, used, step):
    requests = {"cpu": "100m", "ephemeral-storage": "1Gi"}
    world = World(requests=requests).autoscale("200m")
    set_quota(world, hard, used)
    assert world.steps()["app-0"] is step


@pytest.mark.parametrize(
    ("requests", "step"),
    [("400m", ActionType.EVICT), ("600m", ActionType.RESIZE), ("2", ActionType.EVICT)],
)
def test_pods_that_the_quota_keeps_out_would_take_the_room_that_an_eviction_frees(requests, step):
    world = sized("StatefulSet", "1", "1").autoscale("500m")
    neighbour(world, requests, running=False)
    set_quota(world, {"cpu": "2"})
    assert world.steps()["app-0"] is step
