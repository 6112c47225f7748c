import pytest

from plumb_common.quantity import GI, MI
from plumb_common.times import DAY, HOUR
from plumb_recommender.model.estimator import finish
from plumb_recommender.model.parameters import Parameters
from plumb_recommender.model.state.expiry import expired_containers
from plumb_recommender.model.state.samples import add_usage
from plumb_recommender.model.table import indices
from tests.support.manifests import container, container_policy
from tests.support.recommending import Shop, usage_item

NO_MINIMUM = Parameters(pod_recommendation_min_cpu_millicores=0, pod_recommendation_min_memory_mb=0)
TWO = [container("app"), container("proxy")]


@pytest.mark.parametrize(
    ("usage", "resource", "target"),
    [
        ("0/0", "cpu", 11),
        ("100m/0", "cpu", 126),
        ("500000000n/0", "cpu", 587),
        ("1/0", "cpu", 1168),
        ("0/262144Ki", "memory", 323522422),
        ("0/1Gi", "memory", 1238659775),
    ],
)
def test_steady_usage_gives_upstreams_target(usage, resource, target):
    assert Shop(NO_MINIMUM).deploy().use(usage, steps=3).recommendation().target[resource] == target


def test_bounds_after_a_day():
    found = Shop().deploy().use("500m/1Gi", steps=1441).recommendation()
    assert (found.lower_bound["cpu"], found.upper_bound["cpu"]) == (585, 2 * 587)


def test_N49_a_new_history_has_a_finite_bound_and_says_so():
    shop = Shop().deploy().use("100m/256Mi")
    assert shop.recommendation().upper_bound == {"cpu": 126 * 1441, "memory": 323522422 * 1441}
    assert shop.conditions()["LowConfidence"].reason == "ShortHistory"
    assert "LowConfidence" not in shop.use(steps=150).conditions()


def test_B2_nothing_is_recommended_before_a_sample():
    shop = Shop().deploy()
    assert shop.recommended() == {}
    assert shop.conditions()["RecommendationProvided"].reason == "NoSamples"


@pytest.mark.parametrize("policy", [{"mode": "Off"}, {"controlledResources": []}])
def test_a_policy_that_controls_nothing_is_not_taken_for_missing_usage(policy):
    shop = Shop(policies=[container_policy(**policy)]).deploy().use()
    assert shop.recommended() == {}
    assert shop.conditions()["RecommendationProvided"].reason == "NothingControlled"


def test_B2_a_recommendation_stays_while_there_is_no_history():
    shop = Shop(recommend="2/4Gi", policies=[container_policy(max_allowed="1")]).deploy()
    assert shop.recommendation().target == {"cpu": 1000, "memory": 4 * GI}
    assert shop.use("100m").recommendation().target == {"cpu": 126, "memory": 4 * GI}


@pytest.mark.parametrize("absent", ["/1Gi", "nonsense/1Gi", "-5m/1Gi"])
def test_B16_an_absent_value_is_not_zero(absent):
    assert Shop().deploy().use(absent).recommendation().target == {"memory": 1238659775}


def test_B16_a_zero_peak_can_rise():
    assert Shop().deploy().use("0/0").use("0/1Gi").recommendation().target["memory"] == 1238659775


def test_repeated_and_older_samples_are_dropped():
    shop = Shop().deploy().use("100m/256Mi")
    for at in (shop.now, shop.now - 1, shop.now - 400 * DAY):
        assert not len(
            add_usage(shop.cluster_state, [usage_item("app-0", at, app="9/9Gi")], shop.now).rows
        )
    assert shop.use().checkpoint()["status"]["totalSamplesCount"] == 2


def test_the_minimum_is_split_among_enabled_containers():
    shop = Shop().deploy(containers=TWO).use("0/0")
    assert shop.recommendation().target == {"cpu": 12, "memory": 125 * MI}
    shop = Shop(policies=[container_policy("proxy", mode="Off")]).deploy(containers=TWO).use("0/0")
    assert shop.recommendation().target == {"cpu": 25, "memory": 250 * MI}


def test_N33_B14_a_renamed_container_leaves_at_once_and_expires_later():
    shop = Shop().deploy().use("0/0").publish()
    shop.deploy(containers=[container("web")]).use("0/0", container="web")
    assert {n: r.target["memory"] for n, r in shop.recommended().items()} == {"web": 262144000}
    assert (
        expired_containers(shop.cluster_state.histories, shop.vpa_state, shop.now + 7 * DAY) == []
    )
    assert expired_containers(shop.cluster_state.histories, shop.vpa_state, shop.now + 9 * DAY) == [
        "app"
    ]


def test_rounding_whole_cores_and_global_maxima():
    parameters = Parameters(
        round_memory_bytes=128 * MI,
        round_cpu_millicores=50,
        container_recommendation_max_allowed_memory=GI,
        container_recommendation_max_allowed_cpu=100,
    )
    policies = [container_policy(max_allowed="8")]
    found = Shop(parameters, policies=policies).deploy().use("500m/1Gi").recommendation()
    assert found.target == {"cpu": 600, "memory": GI}
    assert found.uncapped_target == {"cpu": 600, "memory": 1280 * MI}

    asked = {"vpa-post-processor.kubernetes.io/app_integerCPU": "true"}
    for enabled, target in ((True, 2000), (False, 1168)):
        shop = Shop(Parameters(cpu_integer_post_processor_enabled=enabled), annotations=asked)
        assert shop.deploy().use("1/1Gi").recommendation().uncapped_target["cpu"] == target


def test_N08_humanized_memory_is_whole_mebibytes():
    shop = Shop(Parameters(humanize_memory=True)).deploy()
    bounds = indices([[[100] * 3, [3135326126] * 3]]).astype(float)
    rows = indices([shop.vpa_state.containers["app"].row])
    assert (
        finish(shop.cluster_state.histories, rows, bounds).capped[0, 1].tolist() == [2991 * MI] * 3
    )


def test_only_controlled_resources_are_recommended():
    shop = Shop(policies=[container_policy(controlledResources=["cpu"])], recommend="1/1Gi")
    assert shop.deploy().use().recommendation().target == {"cpu": 126}


def test_percentile_and_margin_per_container():
    settings = {
        "plumb.autoscaling/target-cpu-percentile": "0.1, proxy=1",
        "plumb.autoscaling/recommendation-margin-fraction": "proxy=0",
    }
    shop = Shop(annotations=settings).deploy(containers=TWO)
    for name in ("app", "proxy"):
        shop.use("100m", steps=40, container=name).use("500m", steps=59, container=name)
        shop.use("1", container=name)
    found = shop.recommended()
    assert (found["app"].target["cpu"], found["proxy"].target["cpu"]) == (126, 1016)
    assert found["app"].lower_bound["cpu"] <= 126


def test_N30_N53_a_rare_peak_sets_a_limit_floor_until_it_is_old():
    shop = Shop().deploy([f"app-{n}" for n in range(20)]).use("0/400Mi")
    assert shop.recommendation().memory_limit_floor == 0
    found = shop.use("0/2805Mi", pods=["app-0"]).recommendation()
    assert found.target["memory"] < 516 * MI
    assert 1.15 <= found.memory_limit_floor / (2805 * MI) <= 1.21
    assert shop.use("0/400Mi", steps=7, step=DAY).recommendation().memory_limit_floor > 2805 * MI
    assert shop.use("0/400Mi", steps=3, step=DAY).recommendation().memory_limit_floor == 0


def test_N53_a_start_up_peak_is_covered():
    shop = Shop().deploy().use("0/1100Mi").use("0/400Mi", steps=20, step=HOUR)
    assert shop.recommendation().target["memory"] > 1100 * MI


def follow(shop, usage_of, rounds):
    request, requests = GI, []
    for _ in range(rounds):
        shop.deploy(requests=f"100m/{request}", limits=f"/{request}")
        shop.use(f"0/{int(usage_of(request))}", steps=3, step=DAY)
        shop.restart()
        requests.append(request := shop.recommendation().target["memory"])
    return requests


def test_N54_usage_that_follows_the_limit_converges():
    requests = follow(Shop().deploy(), lambda request: 0.93 * request, 12)
    assert set(requests[1:]) == {requests[-1]}
    assert requests[-1] < 1.3 * GI


def test_N54_usage_beyond_its_usual_share_still_counts():
    shares = iter([0.93] * 4 + [0.995])
    requests = follow(Shop().deploy(), lambda request: next(shares) * request, 5)
    assert requests[4] > requests[3] == requests[2]


def test_N57_rollouts_leave_nothing_behind():
    shop = Shop()
    for release in range(50):
        shop.deploy([f"app-{release}-{n}" for n in range(10)]).use()
    histories = shop.cluster_state.histories
    assert (len(histories.rows), len(histories.slots)) == (1, 10)
    assert len(histories.containers["row"]) < 50
    shop.cluster_state.forget(shop.vpa_state)
    assert (len(histories.rows), len(histories.slots)) == (0, 0)
    assert shop.cluster_state.members_named("shop", "app-49-0") == ()
