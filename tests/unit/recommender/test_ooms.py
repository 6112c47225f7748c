from itertools import pairwise

import pytest
from msgspec.structs import replace

from plumb_common.objects.pod import (
    Container,
    ContainerStatus,
    Phase,
    Pod,
    Resources,
    Role,
    Termination,
)
from plumb_common.quantity import GI, MI
from plumb_common.times import DAY, HOUR
from plumb_recommender.model.oom.kills import (
    EVICTIONS,
    ContainerKill,
    CountedKills,
    Evidence,
    kills_in,
)
from tests.support.manifests import container, container_policy
from tests.support.recommending import Shop, decoded

AFTER_OOM_AT_1GI = 1555165137


def test_N45_a_limit_kill_starts_from_the_limit():
    shop = Shop().deploy(requests="100m/200Mi", limits="/1Gi").use("0/150Mi")
    assert shop.oom() == 1
    assert shop.recommendation().target["memory"] == AFTER_OOM_AT_1GI
    assert shop.recommendation().lower_bound["memory"] > GI


def test_N45_a_kill_without_a_limit_starts_from_request_or_peak():
    shop = Shop().deploy(requests="100m/200Mi").use("0/1Gi")
    shop.oom()
    assert shop.recommendation().target["memory"] == AFTER_OOM_AT_1GI


def test_node_pressure_does_not_compound_on_the_raised_request():
    shop = Shop().deploy(requests="100m/1Gi")
    for _ in range(5):
        shop.use("0/900Mi").oom()
        assert shop.recommendation().target["memory"] == AFTER_OOM_AT_1GI
        shop.deploy(requests=f"100m/{AFTER_OOM_AT_1GI}")


@pytest.mark.parametrize("killed", [["app-0"], ["app-0", "app-0"], ["app-0", "app-1", "app-2"]])
@pytest.mark.parametrize("declared", ["/1Gi", None])
def test_N56_kills_do_not_compound_through_the_ratio_of_limit_to_request(killed, declared):
    shop = Shop().deploy(dict.fromkeys(killed), requests="100m/128Mi", limits=declared)
    sizes = [128 * MI]
    for _ in range(4):
        shop.resize(requests=f"100m/{sizes[-1]}", limits=f"/{8 * sizes[-1]}").use("0/100Mi")
        assert sum(map(shop.oom, killed)) == len(killed)
        sizes.append(shop.recommendation().target["memory"])
    assert sizes[1] == AFTER_OOM_AT_1GI
    assert all(1.3 < after / before < 1.5 for before, after in pairwise(sizes[1:]))


@pytest.mark.parametrize(
    ("declared_limit", "options"),
    [
        pytest.param("/100Mi", {}, id="held-up-by-a-peak"),
        pytest.param("/4Gi", {}, id="as-declared"),
        pytest.param("/800Mi", {"mode": "Off"}, id="off"),
        pytest.param(
            "/800Mi", {"policies": [container_policy(controlledValues="RequestsOnly")]}, id="fixed"
        ),
    ],
)
def test_N45_a_repeated_kill_starts_from_a_limit_that_no_bump_gave(declared_limit, options):
    shop = Shop(**options).deploy(limits=declared_limit)
    shop.resize(limits="/100Mi").oom()
    shop.resize(requests="100m/300Mi", limits="/1Gi").oom()
    assert shop.recommendation().target["memory"] == AFTER_OOM_AT_1GI


@pytest.mark.parametrize("limited", [True, False])
def test_N43_every_kill_of_an_unmeasured_run_raises_the_next(limited):
    shop, size = Shop(), 100 * MI
    for _ in range(5):
        shop.deploy(requests=f"100m/{size}", limits=f"/{size}" if limited else None).oom()
        before, size = size, shop.recommendation().target["memory"]
        assert size > 1.3 * before


def test_N44_the_floor_is_not_outvoted_and_decays():
    shop = Shop().deploy([f"app-{n}" for n in range(20)], limits="/1Gi").use("0/100Mi")
    shop.oom()
    targets = [
        shop.use("0/100Mi", step=DAY - HOUR).recommendation().target["memory"] for _ in range(9)
    ]
    assert targets[:3] == [AFTER_OOM_AT_1GI] * 3
    assert targets == sorted(targets, reverse=True)
    assert 250 * MI < targets[4] < targets[3] < AFTER_OOM_AT_1GI
    assert targets[-1] == 250 * MI


def test_N46_a_kill_from_just_before_the_interval_rolled_over_counts():
    shop = Shop().deploy(limits="/1Gi").use("0/600Mi").use("0/600Mi", step=DAY + 10)
    assert shop.oom(ago=36) == 1
    assert shop.recommendation().target["memory"] == AFTER_OOM_AT_1GI


def test_a_kill_from_before_the_window_is_ignored():
    assert Shop().deploy(limits="/1Gi").oom(ago=9 * DAY) == 0


def test_N56_kills_under_a_cap_do_not_feed_on_themselves():
    policy = container_policy(max_allowed="/2Gi", oomBumpUpRatio="2")
    shop = Shop(policies=[policy]).deploy(requests="100m/2Gi", limits="/2Gi")
    assert sum(shop.use("0/1900Mi").oom() for _ in range(50)) == 50
    assert shop.recommendation().target["memory"] == 2 * GI
    assert 4 * GI < shop.recommendation().uncapped_target["memory"] < 5 * GI
    assert "maxAllowed (2Gi)" in shop.conditions()["NeedExceedsMaxAllowed"].message


@pytest.mark.parametrize(("gate", "lower"), [(True, 3 * GI), (False, int(1.2 * GI))])
def test_per_vpa_bump_needs_its_gate(gate, lower):
    shop = Shop(policies=[container_policy(oomMinBumpUp="2Gi")], per_vpa_config=gate)
    shop.deploy(limits="/1Gi").oom()
    assert shop.recommendation().lower_bound["memory"] == lower


def test_per_vpa_interval_sets_how_often_a_peak_is_added():
    shop = Shop(policies=[container_policy(memoryAggregationIntervalSeconds=60)]).deploy()
    assert shop.use("0/2Gi").use("0/256Mi", steps=20).recommendation().target["memory"] == 323522422


def test_a_kill_is_not_counted_again_after_a_restart():
    shop = Shop().deploy(limits="/1Gi")
    saved_before = shop.use().checkpoint()
    shop.oom()
    assert shop.restart() == 0
    assert shop.recommendation().lower_bound["memory"] > GI
    assert shop.restart(saved_before) == 1


def killed_pod(limit, **status):
    containers = (Container("app", Resources(limits={"memory": limit})),)
    return Pod("shop", "app-0", containers, "uid", statuses=(ContainerStatus("app", **status),))


def test_a_kill_is_read_once_and_at_the_size_that_died():
    run = Termination("OOMKilled", 10, 20)
    resized_and_dead = killed_pod(2 * GI, terminated=run)
    assert [kill.memory for kill in kills_in(resized_and_dead, killed_pod(GI))] == [GI]
    assert not list(kills_in(killed_pod(2 * GI, last_terminated=run), resized_and_dead))
    assert not list(kills_in(killed_pod(GI, terminated=replace(run, reason="Error"))))


def test_the_ledger_is_bounded_and_forgets_nothing():
    pod, ledger = killed_pod(GI), CountedKills()
    kills = [
        ContainerKill(replace(pod, uid=str(n)), "app", n, GI, Evidence.LIMIT) for n in range(1, 400)
    ]
    for kill in kills:
        assert not ledger.has(kill)
        ledger = ledger.including(kill)
    assert all(map(ledger.has, kills))
    assert len(ledger.pods) == 256


@pytest.mark.parametrize(
    ("starved", "expected"),
    [("memory,ephemeral-storage", {"a": GI}), ("memory", {"a": GI, "b": 5}), ("pids", {})],
)
def test_eviction_events_give_memory_by_container(starved, expected):
    annotations = {
        "offending_containers": "a,b",
        "offending_containers_usage": "1Gi,5",
        "starved_resource": starved,
    }
    event = decoded(EVICTIONS, {"metadata": {"annotations": annotations}})
    assert dict(event.memory_usage) == expected


def resized_while_down():
    """The note is a stored format, so it is spelled out."""
    shop = Shop().deploy(requests="100m/300Mi", limits="/300Mi")
    shop.oom()
    note = f'{{"podMemoryLimit":{300 * MI},"lastStart":{shop.now}}}'
    annotations = {"status.plumb.autoscaling/resized-while-down": note}
    return shop.resize(requests="100m/470Mi", limits="/470Mi", annotations=annotations)


def test_kills_after_a_resize_of_a_dead_container_are_no_evidence_even_after_a_restart():
    shop = resized_while_down()
    target = shop.recommendation().target["memory"]
    assert sum(shop.use("0/290Mi").oom() for _ in range(9)) + shop.restart() == 0
    assert shop.recommendation().target["memory"] == target


def test_usage_above_the_pods_old_limit_shows_that_the_resize_took_effect():
    shop = resized_while_down().use("0/400Mi")
    assert shop.oom() == 1
    assert shop.recommendation().target["memory"] > 600 * MI


def killed_by_the_node(pods=("app-0",), **vpa):
    shop = Shop(**vpa).deploy(pods, requests="100m/256Mi", limits="/8Gi").use("0/300Mi", steps=5)
    assert all(shop.oom(pod, ran_for=HOUR) for pod in pods)
    return shop


@pytest.mark.parametrize("pods", [["app-0"], ["app-0", "app-1", "app-2"]])
def test_a_first_kill_far_under_the_limit_starts_from_usage(pods):
    recommended = killed_by_the_node(pods).recommendation()
    assert recommended.lower_bound["memory"] == 400 * MI
    assert recommended.target["memory"] < 500 * MI


def test_a_first_kill_far_under_the_limit_is_told_from_a_checkpoint_too():
    shop = Shop().deploy(requests="100m/256Mi", limits="/8Gi").use("0/300Mi", steps=5)
    saved_before = shop.checkpoint()
    shop.oom(ran_for=HOUR)
    assert shop.restart(saved_before) == 1
    assert shop.recommendation().lower_bound["memory"] == 400 * MI


@pytest.mark.parametrize("recreated", [False, True])
def test_repeats_far_under_a_limit_that_follows_the_request_raise_both_by_steps(recreated):
    shop = killed_by_the_node()
    sizes = [shop.recommendation().target["memory"]]
    for _ in range(3):
        if recreated:
            shop.deploy(requests="100m/256Mi", limits="/8Gi")
        shop.resize(requests=f"100m/{sizes[-1]}", limits=f"/{32 * sizes[-1]}")
        shop.use("0/300Mi").oom(ran_for=HOUR)
        sizes.append(shop.recommendation().target["memory"])
    assert all(1.3 < after / before < 1.5 for before, after in pairwise(sizes))


@pytest.mark.parametrize("ran_for", [HOUR, 0.5])
def test_a_repeat_before_the_answer_was_applied_adds_nothing(ran_for):
    shop = killed_by_the_node()
    assert shop.oom(ran_for=ran_for) == 1
    assert shop.recommendation().lower_bound["memory"] == 400 * MI


def test_a_repeat_points_at_a_limit_that_does_not_follow_the_request():
    shop = killed_by_the_node(mode="Off")
    shop.use("0/300Mi").oom(ran_for=HOUR)
    assert shop.recommendation().lower_bound["memory"] > 8 * GI


def test_a_repeat_lifts_a_limit_that_a_past_peak_holds_above_its_ratio():
    shop = Shop().deploy(requests="100m/256Mi", limits="/512Mi").resize(limits="/4Gi")
    for _ in range(2):
        shop.use("0/200Mi").oom(ran_for=HOUR)
    assert 4 * GI < 2 * shop.recommendation().target["memory"] < 6 * GI


def test_a_run_that_died_before_it_was_measured_died_of_its_limit():
    shop = Shop().deploy(requests="100m/100Mi", limits="/1Gi").use("0/100Mi")
    shop.now += 30
    shop.oom(ran_for=2)
    assert shop.recommendation().target["memory"] == AFTER_OOM_AT_1GI


SIGKILL = {"reason": "Error", "exitCode": 137}
PROBED = {"livenessProbe": {"exec": {"command": ["false"]}}}


@pytest.mark.parametrize(
    ("fields", "usage", "ran_for", "counted"),
    [
        ({}, "0/1000Mi", HOUR, 1),
        ({}, "0/500Mi", HOUR, 0),
        ({}, "0/500Mi", 2, 0),
        (PROBED, "0/1000Mi", HOUR, 0),
        pytest.param(PROBED, "0/1000Mi", 2, 1, id="before-the-probe-could-fail"),
    ],
)
def test_a_bare_sigkill_counts_close_to_the_limit(fields, usage, ran_for, counted):
    shop = Shop().deploy(containers=[container("app", "/1Gi", "/1Gi", **fields)]).use(usage)
    assert shop.oom(ran_for=ran_for, **SIGKILL) == counted


@pytest.mark.parametrize(("ran_for", "counted"), [(2, 1), (HOUR, 0)])
def test_a_quick_sigkill_counts_after_an_oom_kill_or_under_a_cut_limit(ran_for, counted):
    killed = Shop().deploy(limits="/1Gi")
    killed.oom()
    cut = Shop().deploy(limits="/1Gi").resize(limits="/300Mi")
    assert [shop.oom(ran_for=ran_for, **SIGKILL) for shop in (killed, cut)] == [counted] * 2


def test_a_sigkill_that_did_not_count_does_not_after_a_cut_and_a_restart():
    shop = Shop().deploy(limits="/1Gi")
    assert shop.oom(ran_for=2, **SIGKILL) == 0
    [killed] = shop.cluster.pods
    [cut] = shop.resize(limits="/300Mi").cluster.pods
    shop.cluster.pods.put(replace(cut, statuses=killed.statuses))
    assert shop.restart() == 0


@pytest.mark.parametrize(
    ("restart_policy", "phase", "app_ended", "killed", "kills"),
    [
        pytest.param("Never", Phase.SUCCEEDED, True, "proxy", 0, id="sidecar-of-a-finished-job"),
        pytest.param("Never", Phase.RUNNING, True, "proxy", 0, id="before-the-phase-follows"),
        pytest.param("Never", Phase.RUNNING, False, "proxy", 1, id="sidecar-of-a-running-job"),
        pytest.param("Always", Phase.RUNNING, True, "proxy", 1, id="beside-a-crashed-app"),
        pytest.param("Always", Phase.FAILED, False, "app", 0, id="evicted-or-node-shut-down"),
        pytest.param("Never", Phase.FAILED, False, "app", 1, id="ends-its-job"),
    ],
)
def test_a_sigkill_is_the_kubelets_once_the_pod_is_over(
    restart_policy, phase, app_ended, killed, kills
):
    limited = Resources(limits={"memory": GI})
    containers = Container("app", limited), Container("proxy", limited, Role.SIDECAR)
    before = Pod("shop", "app-0", containers, restart_policy=restart_policy, phase=Phase.RUNNING)
    ends = {"app": Termination("Completed", 10, 20)} if app_ended else {}
    ends[killed] = Termination("Error", 10, 21, exit_code=137)
    statuses = tuple(ContainerStatus(name, terminated=run) for name, run in ends.items())
    after = replace(before, phase=phase, statuses=statuses)
    assert len(list(kills_in(after, before, possible_too=True))) == kills


@pytest.mark.parametrize(
    ("message", "limit", "counted"),
    [
        ("container init was OOM-killed (memory limit too low?)", "/2Mi", 1),
        ("no such file", "/2Mi", 0),
        ("fork/exec /proc/self/exe: cannot allocate memory", "/2Mi", 1),
        ("mkdir /sys/fs/cgroup/memory/kubepods/pod1/a: cannot allocate memory", "/1Gi", 0),
        ("fork/exec /usr/bin/containerd-shim-runc-v2: cannot allocate memory", None, 0),
    ],
)
def test_a_start_error_counts_if_it_blames_the_limit(message, limit, counted):
    shop = Shop().deploy(requests="/2Mi", limits=limit)
    never = "1970-01-01T00:00:00Z"
    assert shop.oom(reason="StartError", exitCode=128, message=message, startedAt=never) == counted


@pytest.mark.parametrize(("role", "kills"), [(Role.SIDECAR, 1), (Role.INIT, 0)])
def test_a_native_sidecars_kill_counts_and_an_init_containers_does_not(role, kills):
    pod = killed_pod(GI, terminated=Termination("OOMKilled", 10, 20))
    pod = replace(pod, containers=(replace(pod.containers[0], role=role),))
    assert len(list(kills_in(pod))) == kills
