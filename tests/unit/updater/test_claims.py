"""Growth that keeps another pod from starting is given back."""

import pytest
from msgspec.structs import replace

from plumb_common.conditions import condition
from plumb_common.objects.pod import ContainerStatus, Phase, ResizeCondition
from plumb_common.objects.pod_wire import PODS
from plumb_common.quantity import GI, MI
from plumb_common.sizing.result import Purpose
from plumb_common.times import DAY, HOUR, MINUTE
from plumb_sandbox import Node
from plumb_updater.decide import ActionType, HoldReason
from tests.support import capacity, manifests, records
from tests.support.manifests import container, recommendation
from tests.support.planning import NOW, World

MODES = ["Recreate", "InPlaceOrRecreate", "InPlace", "Initial"]
RESTARTS = container(resizePolicy=[{"resourceName": "memory", "restartPolicy": "RestartContainer"}])


class Grown(World):
    """Pods that declare 100m/100Mi and run at `size`, on one node of 4 cores and 4Gi."""

    def __init__(self, size, replicas=2, grown_limits=None, **template):
        super().__init__("StatefulSet", replicas=0, **template)
        self.cluster.workloads["StatefulSet"].put(replace(self.owner, replicas=replicas))
        self.put(self.sizing.capacity.nodes, Node("node", "4", "4Gi").manifest())
        grown = replace(self.owner.containers[0], resources=records.resources(size, grown_limits))
        for _ in range(replicas):
            self.add(containers=(grown,), statuses=(), created=NOW - 3600)

    def put(self, store, manifest):
        store.put(records.decoded(store.kind, manifest))

    def quota(self, **hard):
        self.put(self.sizing.capacity.quotas, capacity.quota(records.NAMESPACE, hard))

    def pending(self, requests, **fields):
        pod = records.pod("other", requests=requests)
        fields = {"uid": "other", "phase": Phase.PENDING, "unschedulable": True} | fields
        self.cluster.pods.put(replace(pod, created=self.now, **fields))

    def missing(self, requests, kind="ReplicaSet", replicas=1, **fields):
        other = records.workload(kind, "other", replicas=replicas, requests=requests, **fields)
        self.cluster.workloads[kind].put(other)
        return other

    def resize(self):
        """Carry out the plan, and return every pod's requests."""
        self.carry_out()
        return sorted(tuple(size.requests.values()) for size in self.sizes())

    def sizes(self):
        pods = self.cluster.ownership.pods_owned_by(self.owner.ref)
        return [pod.containers[0].resources for pod in pods]

    def neighbour(self, requests, name="neighbour", **fields):
        fields = {"uid": name, "node": "node", "phase": Phase.RUNNING} | fields
        self.cluster.pods.put(replace(records.pod(name, requests=requests), **fields))

    def spare_node(self, name="spare"):
        self.put(self.sizing.capacity.nodes, Node(name, "4", "4Gi").manifest())


def sizes(*texts):
    return [tuple(records.amounts(text).values()) for text in texts]


@pytest.mark.parametrize(("setting", "cpu"), [("true", 3000), ("false", 4000)])
def test_a_workload_can_keep_its_growth(setting, cpu):
    annotations = {"plumb.autoscaling/give-room-back": setting}
    world = Grown("2/1Gi").autoscale("2/1Gi", mode="InPlace", annotations=annotations)
    world.pending("1")
    world.now += 30
    assert sum(millicores for millicores, _ in world.resize()) == cpu


@pytest.mark.parametrize("mode", MODES)
def test_a_pending_neighbour_gets_room_back(mode):
    world = Grown("2/1Gi").autoscale("2/1Gi", mode=mode)
    world.pending("1")
    assert world.steps() == {}
    world.now += 30
    assert world.resize() == sizes("1500m/1Gi", "1500m/1Gi")
    assert world.act() == {}


@pytest.mark.parametrize("mode", MODES)
def test_a_neighbour_that_the_quota_keeps_out_gets_room_back(mode):
    world = Grown("1/1Gi").autoscale("1/1Gi", mode=mode)
    world.quota(cpu="2")
    world.missing("500m")
    assert world.resize() == sizes("750m/1Gi", "750m/1Gi")
    assert world.act() == {}


def test_few_pods_give_when_little_is_short():
    world = Grown("400m/100Mi", replicas=10).autoscale("400m/100Mi", mode="InPlace")
    world.quota(cpu="4")
    world.missing("30m")
    assert world.resize()[:3] == sizes("380m/100Mi", "390m/100Mi", "400m/100Mi")


@pytest.mark.parametrize(
    ("options", "arrange"),
    [
        ({"mode": "Off"}, lambda world: world.missing("500m")),
        ({"settings": {"fit_to_cluster": "false"}}, lambda world: world.missing("500m")),
        ({}, lambda world: world.missing("1900m")),
        ({}, lambda world: world.missing("500m", "Job", spec={"suspend": True})),
        ({}, lambda world: world.pending("3900m")),
    ],
    ids=["Off", "unfitted", "too large for the quota", "suspended", "too large for the node"],
)
def test_nothing_is_given_back_against_a_setting_or_in_vain(options, arrange):
    world = Grown("1/1Gi").autoscale("1/1Gi", **options)
    world.quota(cpu="2")
    arrange(world)
    world.now += 20 * MINUTE
    assert world.act() == {}


def test_only_the_resource_that_is_short_changes():
    world = Grown("2/1Gi", containers=[RESTARTS]).autoscale("2/500Mi", mode="Initial")
    world.pending("1")
    world.now += 30
    assert world.resize() == sizes("1500m/1Gi", "1500m/1Gi")


@pytest.mark.parametrize("where", ["off node node", "out of ResourceQuota budget"])
@pytest.mark.parametrize(("target", "kept"), [("1/2Gi", True), ("1/1Gi", False)])
def test_memory_in_use_is_kept_and_the_conflict_named(where, target, kept):
    world = Grown("1/2Gi").autoscale(recommendation(target, "1/1Gi", "1/3Gi"), mode="InPlace")
    if "node" in where:
        world.pending("100m/1Gi")
    else:
        world.quota(memory="4Gi")
        world.missing("100m/1Gi")
    world.now += 30
    named = [each for each in world.plan().conditions if each.type == "BlockingOtherPods"]
    assert [where in each.message for each in named] == [True] * kept
    assert world.resize() == sizes("1/2Gi" if kept else "1/1536Mi") * 2


def test_a_deferred_resize_is_taken_back_for_a_pending_pod():
    world = Grown("1/3500Mi", replicas=1).autoscale("1/3500Mi", mode="InPlace")
    running_at = (ContainerStatus("app", records.resources("1/1Gi")),)
    world.change("app-0", statuses=running_at, resize_pending=ResizeCondition("Deferred", "", NOW))
    world.pending("100m/2Gi")
    world.now += 30
    assert world.resize() == sizes("1/2Gi")


@pytest.mark.parametrize("mode", ["InPlace", "InPlaceOrRecreate"])
def test_a_pod_that_cannot_have_all_its_growth_takes_what_is_free(mode):
    world = Grown("1/1Gi").autoscale("3500m/1Gi", mode=mode)
    assert world.resize() == sizes("1/1Gi", "3/1Gi")
    assert set(world.steps().values()) == {HoldReason.NO_ROOM}


def test_without_resizes_a_smaller_replacement_gives_the_room_back():
    world = Grown("2/1Gi").autoscale("2/1Gi")
    world.pending("1")
    world.now += 30
    world.autoscaler = replace(world.autoscaler, conditions=world.plan(can_resize=False).conditions)
    ((_, action),) = world.plan(can_resize=False).actions
    assert action.type is ActionType.EVICT
    assert action.sizing.proposed["app"].requests["cpu"] == 1000


def test_mode_initial_restarts_no_container():
    world = Grown("1/2Gi", containers=[RESTARTS])
    world.autoscale(recommendation("1/1Gi", "1/1Gi", "1/3Gi"), mode="Initial")
    world.pending("100m/1Gi")
    world.now += 30
    assert world.act() == {}


@pytest.mark.parametrize(("mode", "replicas"), [("Initial", 2), ("Recreate", 1), ("Recreate", 2)])
def test_room_that_was_given_back_is_taken_again_without_an_eviction(mode, replicas):
    cpu = f"{4000 // replicas}m"
    world = Grown(f"{cpu}/1Gi", replicas, cpu, limits="100m").autoscale(f"{cpu}/1Gi", mode=mode)
    before = world.sizes()
    world.pending("3700m")
    world.now += 30
    world.carry_out()
    assert world.sizes() != before
    world.carry_out()
    world.remove("other")
    world.now += DAY
    for _ in range(replicas):
        world.carry_out()
    assert world.sizes() == before
    assert not world.pod("app-0").annotations.keys() & {"status.plumb.autoscaling/gave-back"}


@pytest.mark.parametrize("mode", MODES)
def test_a_claim_on_a_node_lowers_no_limit(mode):
    world = Grown("2/2Gi", 2, "4/4Gi", limits="200m/200Mi")
    world.autoscale(recommendation("2/2Gi", "2/300Mi", "2/3Gi"), mode=mode)
    world.pending("3500m")
    world.now += 30
    assert world.resize() == sizes("250m/2Gi", "250m/2Gi")
    assert [size.limits for size in world.sizes()] == [records.amounts("4/4Gi")] * 2


@pytest.mark.parametrize("history", ["FetchingHistory", "LowConfidence"])
def test_no_memory_is_given_back_on_a_short_history(history):
    world = Grown("1/2Gi", 2, "/2Gi", limits="/100Mi")
    world.autoscale(recommendation("1/300Mi", "1/100Mi", "1/30Gi"), mode="InPlace")
    short = (condition(history, True, "x", "x"),)
    world.autoscaler = replace(world.autoscaler, conditions=short)
    world.cluster.vpas.put(world.autoscaler)
    world.pending("100m/100Mi")
    world.now += 30
    assert world.resize() == sizes("1/2Gi", "1/2Gi")


def test_a_resource_that_an_hpa_scales_on_is_not_given_back():
    world = Grown("2/1Gi").autoscale("2/1Gi", mode="InPlaceOrRecreate")
    target = {"type": "Utilization", "averageUtilization": 70}
    metric = {"type": "Resource", "resource": {"name": "cpu", "target": target}}
    world.sizing.hpas.put(records.hpa(metric, kind="StatefulSet"))
    world.pending("1")
    world.now += 30
    assert world.act() == {}


@pytest.mark.parametrize(
    ("spec", "status", "message", "claims"),
    [
        ({}, {}, "0/1 nodes are available: 1 Insufficient cpu.", True),
        ({}, {}, "pod has unbound immediate PersistentVolumeClaims", False),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]}, {}, "", False),
        ({"priority": -1000}, {}, "1 Insufficient cpu", False),
        ({}, {"nominatedNodeName": "node"}, "1 Insufficient cpu", False),
    ],
    ids=["short of CPU", "other cause", "unknown volume", "placeholder", "preempting"],
)
def test_only_a_pod_that_waits_for_room_claims_it(spec, status, message, claims):
    world = Grown("2/1Gi").autoscale("2/1Gi", mode="InPlace")
    pod = manifests.pod("elsewhere", "other", requests="3")
    unscheduled = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    pod["spec"] |= spec
    pod["status"] = status | {"conditions": [unscheduled | {"message": message}]}
    world.cluster.pods.put(replace(records.decoded(PODS, pod), uid="other", created=NOW - HOUR))
    assert bool(world.act()) is claims


@pytest.mark.parametrize("leaving", [True, False], ids=["terminating", "Pending beside room"])
def test_no_pod_is_evicted_for_room_that_nobody_will_use(leaving):
    world = Grown("500m/1Gi").autoscale("1/1Gi", mode="InPlaceOrRecreate")
    world.spare_node()
    if leaving:
        world.neighbour("3", deleting=True, grace_ends=world.now + 5)
    else:
        world.pending("3")
        world.now += HOUR
    assert ActionType.EVICT not in world.steps().values()


def test_nothing_is_given_where_the_quota_is_out_of_pods():
    world = Grown("1/1Gi").autoscale("1/1Gi", mode="InPlace")
    hard = {"cpu": "2", "pods": "2"}
    quota = capacity.quota(records.NAMESPACE, hard) | {"status": {"hard": hard, "used": hard}}
    world.put(world.sizing.capacity.quotas, quota)
    world.missing("1500m")
    assert world.act() == {}


@pytest.mark.parametrize("cpu", ["2500m", "4"])
def test_nothing_is_given_to_a_stateful_set_that_is_stuck_on_its_first_pod(cpu):
    world = Grown("1/1Gi").autoscale("1/1Gi", mode="InPlace")
    world.quota(cpu=cpu)
    stuck = world.missing("500m", "StatefulSet", 7, spec={"podManagementPolicy": "OrderedReady"})
    world.neighbour("500m", "other-0", owner=records.owned_by(stuck))
    assert world.act() == {}


@pytest.mark.parametrize(
    ("kind", "requests", "fields"),
    [
        ("DaemonSet", "100m/3900Mi", {}),
        ("ReplicaSet", "100m/500Mi", {"replicas": 7}),
        ("Job", "100m/500Mi", {"spec": {"parallelism": 7, "completions": 99}}),
    ],
)
def test_pods_that_may_never_come_take_no_memory_from_a_replacement(kind, requests, fields):
    world = Grown("100m/1Gi", 2, "/1Gi", limits="/100Mi").autoscale("100m/1Gi")
    world.quota(memory="8Gi" if kind == "DaemonSet" else "4Gi")
    world.missing(requests, kind, **fields)
    new = replace(world.pod("app-1"), name="", uid="", node="", containers=world.owner.containers)
    world.remove("app-1")
    admitted = world.sizing.size(new, world.autoscaler, Purpose.ADMISSION)
    assert admitted.proposed["app"].limits["memory"] == GI


def test_a_pod_that_awaits_its_eviction_is_not_restarted_for_part_of_its_growth():
    world = Grown("100m/500Mi", 6, containers=[RESTARTS])
    world.autoscale("100m/3Gi", mode="InPlaceOrRecreate")
    for number in range(6):
        world.spare_node(f"spare-{number}")
    actions = [*world.act().values(), *world.act().values()]
    assert {action.sizing.proposed["app"].requests["memory"] for action in actions} == {3 * GI}


def two_containers(has, targets, mode):
    world = Grown("1/1Gi", replicas=1, containers=[container("app"), container("db")])
    pairs = zip(world.owner.containers, has, strict=True)
    world.change(
        "app-0",
        containers=tuple(replace(c, resources=records.resources(size)) for c, size in pairs),
    )
    pairs = zip(("app", "db"), targets, strict=True)
    return world.autoscale(
        [recommendation(t, t, "4/4Gi", container=n) for n, t in pairs], mode=mode
    )


def test_no_container_pays_for_the_growth_of_another():
    world = two_containers(("200m/200Mi", "1/1Gi"), ("3/3Gi", "1/1Gi"), "InPlace")
    world.neighbour("2500m/2500Mi")
    assert world.act()["app-0"].sizing.proposed["db"] == records.resources("1/1Gi")


def test_each_container_keeps_the_memory_that_it_uses():
    world = two_containers(("100m/200Mi", "100m/2Gi"), ("100m/3Gi", "100m/1Gi"), "Initial")
    world.neighbour("100m/1800Mi")
    world.pending("100m/1Gi")
    world.now += 30
    proposed = world.act()["app-0"].sizing.proposed
    assert proposed["app"].requests["memory"] == 200 * MI
    assert GI <= proposed["db"].requests["memory"] < 2 * GI


def test_a_later_webhook_that_sets_limits_to_requests_causes_no_eviction():
    world = Grown("1/1Gi", 2, "1/1Gi", limits="200m/200Mi").autoscale("1/1Gi")
    world.now += DAY
    assert world.act() == {}


def test_taking_room_again_lowers_no_limit_that_has_risen_since():
    world = Grown("2/1Gi", 1, "/1Gi", limits="/100Mi").autoscale("2/1Gi", mode="Initial")
    world.pending("3")
    world.now += 30
    world.carry_out()
    world.plan()
    app = replace(world.pod("app-0").containers[0], resources=records.resources("1/1Gi", "/2Gi"))
    world.change("app-0", containers=(app,))
    world.remove("other")
    world.carry_out()
    assert world.sizes() == [records.resources("2/1Gi", "/2Gi")]


@pytest.mark.parametrize("mode", ["Initial", "Recreate"])
def test_a_kill_does_not_stop_a_pod_from_taking_its_room_again(mode):
    world = Grown("1/1Gi", 1, "/2Gi", limits="/200Mi").autoscale("1/1Gi", mode=mode)
    world.quota(**{"limits.memory": "2Gi"})
    job = world.missing("100m/100Mi", "Job", limits="/900Mi")
    world.carry_out()  # limit 2Gi -> 1148Mi
    world.change("app-0", statuses=(ContainerStatus("app", world.sizes()[0], 0, NOW - 3600),))
    world.cluster.workloads["Job"].remove(job.namespace, job.name)
    world.change("app-0", ready_since=None)
    world.autoscale("1/1400Mi", mode=mode)
    for _ in range(3):  # It crash-loops, with the whole quota free.
        world.now += 3600
        world.oom("app-0")
        world.carry_out()
    assert world.sizes()[0].limits["memory"] == 2 * GI


def test_a_cron_job_does_not_restart_its_neighbours_at_every_run():
    world = Grown("1/1080Mi", 2, containers=[RESTARTS])
    world.autoscale(recommendation("1/1000Mi", "1/900Mi", "1/3Gi"), mode="InPlaceOrRecreate")
    world.quota(memory="2200Mi")
    restarts = 0

    def settle():
        nonlocal restarts
        for _ in range(3):
            restarts += sum(action.disruptive for _, action in world.plan().actions)
            world.carry_out()
            for name in ("app-0", "app-1"):
                has = world.pod(name).containers[0].resources
                world.change(name, statuses=(ContainerStatus("app", has, 0, NOW - 3600),))
            world.now += 100

    for _ in range(6):
        job = world.missing("10m/100Mi", "Job")
        settle()
        world.cluster.workloads["Job"].remove(job.namespace, job.name)
        settle()
    assert restarts <= 2


def test_limits_come_down_as_far_as_a_limit_range_demands():
    world = Grown("2/1Gi", 2, "4/2Gi", limits="200m/200Mi")
    world.autoscale("2/1Gi", mode="InPlaceOrRecreate")
    spec = {"limits": [{"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}}]}
    meta = {"name": "ratio", "namespace": records.NAMESPACE}
    world.put(world.sizing.limit_ranges, {"metadata": meta, "spec": spec})
    world.quota(cpu="4")
    world.missing("500m", limits="500m")
    assert ActionType.EVICT not in world.steps().values()


def test_a_pod_at_its_target_does_not_take_room_again():
    world = Grown("2/1Gi").autoscale("2/1Gi")
    world.pending("3")
    world.now += 30
    world.carry_out()  # to 500m
    world.remove("other")
    world.now += 7 * DAY
    world.autoscale("500m/1Gi")
    assert world.steps() == {}


@pytest.mark.parametrize("mode", ["InPlaceOrRecreate", "Recreate"])
def test_a_limit_that_was_capped_is_raised_once_the_quota_is_free(mode):
    world = Grown("1/1Gi", 2, "4/4Gi", limits="400m/400Mi").autoscale("1/1Gi", mode=mode)
    world.quota(**{"limits.memory": "20Gi"})
    job = records.pod("job", requests="1/1Gi", limits="/14900Mi")
    world.cluster.pods.put(replace(job, uid="job", node="node", phase=Phase.RUNNING))
    new = replace(world.pod("app-1"), name="", uid="", node="", containers=world.owner.containers)
    world.remove("app-1")
    capped = world.add(world.sizing.size(new, world.autoscaler, Purpose.ADMISSION))
    world.remove("job")
    assert world.act()[capped].sizing.proposed["app"].limits["memory"] == 4 * GI


def test_no_pod_is_evicted_to_grow_soon_after_an_eviction_that_gave_room_back():
    world = Grown("2/1Gi").autoscale("2/1Gi")
    world.pending("1")
    world.now += 30
    world.autoscaler = replace(world.autoscaler, conditions=world.plan(can_resize=False).conditions)
    ((pod, action),) = actions = world.plan(can_resize=False).actions
    world.state = world.state.expecting(actions, world.now).accepted(pod, action)
    world.remove(pod.name)
    small = world.add(action.sizing)
    world.remove("other")
    world.autoscale("2/1Gi").restart()
    world.now += 5 * HOUR
    assert world.steps() == {small: HoldReason.RETRYING}
    world.now += HOUR
    assert world.steps() == {small: ActionType.EVICT}


def test_a_missing_pod_claims_no_more_than_the_webhook_would_give_it():
    world = Grown("1/1Gi").autoscale("1/1Gi", mode="InPlace")
    world.quota(cpu="2", memory="2300Mi")
    world.missing("500m/500Mi")
    world.cluster.vpas.put(records.autoscaler("500m/200Mi", name="other", kind="ReplicaSet"))
    assert world.resize() == sizes("750m/1Gi", "750m/1Gi")
