"""One container: policy bounds, container LimitRanges and limits."""

import pytest

from plumb_common.quantity import GI, MAX_INT64, MI
from tests.support.records import amounts, limit_range, resources
from tests.support.sizing import causes, new_sizes, pod_of, recommending, size

REQUESTS_ONLY = {"controlledValues": "RequestsOnly"}


def case(id, declared, target, expected, *ranges, **options):
    return pytest.param(declared, target, expected, ranges, options, id=id)


@pytest.mark.parametrize(
    ("declared", "target", "expected", "ranges", "options"),
    [
        case("A01", "100m/100Mi", "250m/200Mi", ["250m/200Mi"]),
        case(
            "A06",
            ("100m/100Mi", "300m/1Gi"),
            "500m/500Mi",
            ["100m/100Mi", "300m/1Gi"],
            limit_range(max="300m/1Gi"),
        ),
        case("A10", (None, "100m/100Mi"), "250m/200Mi", ["250m/200Mi", "250m/200Mi"]),
        case("A11", ("100m/100Mi", "150m/200Mi"), "250m/200Mi", ["250m/200Mi", "375m/400Mi"]),
        case(
            "A12",
            ("100m/100Mi", "500m/500Mi"),
            "250m/200Mi",
            ["250m/200Mi", "500m/500Mi"],
            policy=REQUESTS_ONLY,
        ),
        case(
            "A13",
            ("100m/100Mi", "150m/200Mi"),
            "250m/200Mi",
            ["200m/200Mi", "300m/400Mi"],
            limit_range(max="300m/1Gi"),
        ),
        case(
            "A14",
            ("100m/200Mi", "150m/400Mi"),
            "250m/100Mi",
            ["250m/250Mi", "375m/500Mi"],
            limit_range(min="50m/250Mi"),
        ),
        case("A19", "1/1Gi", "250m/200Mi", ["233m/150Mi"], policy={"max_allowed": "233m/150Mi"}),
        case("A20", "1/1Gi", "50m/60Mi", ["90m/80Mi"], policy={"min_allowed": "90m/80Mi"}),
        case("A21", "100m/100Mi", None, ["100m/100Mi"]),
        case(
            "N01",
            ("500m", "1"),
            "100m",
            ["250m", "1"],
            limit_range(maxLimitRequestRatio="4"),
            policy=REQUESTS_ONLY,
        ),
        case(
            "N01-a-ratio-that-floats-miss",
            ("2", "2007m"),
            "100m",
            ["1001m", "2007m"],
            limit_range(maxLimitRequestRatio="2.007"),
            policy=REQUESTS_ONLY,
        ),
        case("N06", "/100Mi", "/200Mi", ["/200Mi"], limit_range(min="/10Mi")),
        case("N07", ("/768Mi", "/1Gi"), "/548861636", ["/548861636", "/731815514"]),
        case("N09", "/100Mi", "/200Mi", ["/1288490189"], policy={"min_allowed": "/1.2Gi"}),
        case("N10", ("/1Gi", "/1.2Gi"), "/2Gi", ["/1288490188", "/1.2Gi"], policy=REQUESTS_ONLY),
        case(
            "N11",
            ("100m/100Mi", "200m/200Mi"),
            "300m/1Gi",
            ["300m/100Mi", "600m/200Mi"],
            policy={"controlledResources": ["cpu"]},
        ),
        case("N12", ("/3Gi", "/8Gi"), "/9Gi", ["/6Gi", "/16Gi"], policy={"max_allowed": "/6Gi"}),
        case(
            "N12-ceiling",
            ("/3Gi", "/8Gi"),
            "/9Gi",
            ["/6Gi", "/10Gi"],
            policy={"max_allowed": "/6Gi"},
            settings={"memory_limit_ceiling": "10Gi"},
        ),
        case("N12-overflow", ("/1", "/1Ti"), "/1Gi", ["/1Gi", f"/{MAX_INT64}"]),
        case("N13", ("1", "2"), "25m", ["25m", "2"], settings={"cpu_limit_policy": "never-lower"}),
        case("N13-up", ("1", "2"), "3", ["3", "6"], settings={"cpu_limit_policy": "never-lower"}),
        case("keep", ("1", "2"), "3", ["2", "2"], settings={"cpu_limit_policy": "keep"}),
        case("ratio", ("1", "2"), "3", ["3", "4500m"], settings={"cpu_limit_policy": "ratio:1.5"}),
        case("ratio-adds-no-limit", "1", "3", ["3"], settings={"cpu_limit_policy": "ratio:2"}),
        case(
            "ceiling-stops-request",
            ("1", "2"),
            "5",
            ["4", "4"],
            settings={"cpu_limit_ceiling": "4"},
        ),
        case("N19-off", "/100Mi", None, ["/100Mi"], policy={"min_allowed": "/200Mi"}),
        case(
            "N19",
            ("/100Mi", "/150Mi"),
            None,
            ["/200Mi", "/300Mi"],
            policy={"min_allowed": "/200Mi"},
            settings={"clamp_unrecommended": "true"},
        ),
        case("N30", ("/2Gi", "/3200Mi"), "/256Mi", ["/256Mi", "/3Gi"], limit_floors="a=3Gi"),
        case("N30-guaranteed", ("/4Gi", "/4Gi"), "/1Gi", ["/3Gi", "/3Gi"], limit_floors="a=3Gi"),
        case(
            "N30-under-a-ratio",
            ("/2Gi", "/4Gi"),
            "/256Mi",
            ["/1Gi", "/3Gi"],
            limit_range(maxLimitRequestRatio="/3"),
            limit_floors="a=3Gi",
        ),
        case(
            "N56-the-floor-does-not-pass-maxAllowed",
            ("/1Gi", "/1Gi"),
            "/2Gi",
            ["/2Gi", "/2Gi"],
            policy={"max_allowed": "/2Gi"},
            limit_floors="a=4Gi",
        ),
        case("zero-limit", ("0", "0"), "1", ["0", "0"]),
        case("zero-request", ("0", "1"), "250m", ["250m", "250m"]),
        case("zero-target", ("1", "2"), "0", ["1", "2"]),
        case("container-off", "1", "2", ["1"], policy={"mode": "Off"}),
        case("update-mode-off", "1", "2", ["1"], mode="Off"),
    ],
)
def test_size_of_one_container(declared, target, expected, ranges, options):
    sizing = size(pod_of(declared), recommending(target, **options), *ranges)
    assert new_sizes(sizing) == [resources(*expected)]


def test_min_allowed_costs_the_ratio_before_it_is_given_up():
    autoscaler = recommending("150m", policy={"min_allowed": "250m"})
    sizing = size(pod_of(("100m", "200m")), autoscaler, limit_range(max="300m"))
    assert new_sizes(sizing) == [resources("250m", "300m")]


@pytest.mark.parametrize(
    ("policy", "expected", "told"),
    [
        ({"min_allowed": "2"}, "1", "capped from 2 to 1 by LimitRange limits, despite minAllowed"),
        (
            {"max_allowed": "10m"},
            "50m",
            "raised from 10m to 50m by LimitRange limits, despite maxAllowed",
        ),
    ],
)
def test_validity_wins_over_the_policy_and_says_so(policy, expected, told):
    autoscaler = recommending("200m", policy=policy)
    sizing = size(pod_of(("100m", "100m")), autoscaler, limit_range(min="50m", max="1"))
    assert new_sizes(sizing) == [resources(expected, expected)]
    assert [str(step) for step in sizing.adjustments if step.overrides] == [
        f"a: cpu request {told}"
    ]


def test_the_tightest_of_several_limit_ranges_binds_and_is_named():
    ranges = [limit_range(name="loose", max="8"), limit_range(name="tight", max="2")]
    sizing = size(pod_of(("1", "1")), recommending("9"), *ranges)
    assert (new_sizes(sizing), causes(sizing)) == ([resources("2", "2")], ["LimitRange tight"])


def test_bounds_are_capped_with_the_target():
    autoscaler = recommending(("1/1Gi", "10m/900Mi", "9/9Gi"), policy={"min_allowed": "50m"})
    [a] = size(pod_of(("1/100Mi", "1/200Mi")), autoscaler, limit_range(max="2/1Gi")).containers
    assert a.target == amounts("1/512Mi")
    assert (a.lower_bound, a.upper_bound) == (amounts("50m/512Mi"), amounts("2/512Mi"))


def test_N30_a_new_peak_does_not_put_running_pods_out_of_bounds():
    autoscaler = recommending(("/1Gi", "/900Mi", "/2Gi"), limit_floors="a=3Gi")
    [a] = size(pod_of(("/1Gi", "/1Gi")), autoscaler).containers
    assert (a.lower_bound, a.target) == ({"memory": 900 * MI}, {"memory": 3 * GI})


def test_only_cpu_and_memory_are_sized():
    declared = {"cpu": "1", "example.com/gpu": "1"}
    target = {"cpu": "2", "example.com/gpu": "2", "unobtanium": "2"}
    sizing = size(pod_of((declared, declared)), recommending(target))
    assert new_sizes(sizing) == [resources(declared | {"cpu": "2"}, declared | {"cpu": "2"})]
