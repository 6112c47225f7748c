"""Bounds on a pod's totals: Pod LimitRanges, pod-level resources, nodes and quotas."""

import pytest

from plumb_common.quantity import GI, MI
from plumb_common.sizing.result import Purpose
from tests.support import manifests, records
from tests.support.records import amounts, limit_range, resources
from tests.support.sizing import caps, causes, new_sizes, pod_of, recommending, size


def even(*sizes):
    return [(each, each) for each in sizes]


def sidecar(name, *size):
    return manifests.container(name, *size, restartPolicy="Always")


def total(sizing, side, resource):
    return sum(getattr(new, side)[resource] for new in new_sizes(sizing))


@pytest.mark.parametrize(
    ("declared", "targets", "bounds", "expected"),
    [
        pytest.param(
            even("100m/100Mi", "400m/600Mi"),
            ["400m/600Mi"],
            {"max": "400m/1Gi"},
            even("200m/512Mi") * 2,
            id="A08",
        ),
        pytest.param(
            [("100m/100Mi", "150m/200Mi")] * 2,
            ["250m/200Mi"] * 2,
            {"max": "600m/1Gi"},
            [("200m/200Mi", "300m/400Mi")] * 2,
            id="A15",
        ),
        pytest.param(
            even("1m") * 3,
            ["4m", "21m", "90m"],
            {"min": "150m"},
            even("6m", "28m", "118m"),
            id="A16",
        ),
        pytest.param(
            even("1m") * 3, ["4m", "21m", "90m"], {"max": "80m"}, even("2m", "14m", "62m"), id="A17"
        ),
        pytest.param(
            [("100m/200Mi", "150m/400Mi")] * 2,
            ["120m/100Mi"] * 2,
            {"min": "100m/500Mi"},
            [("120m/250Mi", "180m/500Mi")] * 2,
            id="A18",
        ),
        pytest.param(
            even("/400Mi", "/100Mi"),
            ["/2Gi"],
            {"max": "/1Gi"},
            even("/924Mi", "/100Mi"),
            id="N05-B7",
        ),
        pytest.param(
            even("/400Mi", "/100Mi"),
            ["/8Gi", "/100Mi"],
            {"max": "/1Gi"},
            even("/924Mi", "/100Mi"),
            id="growth-starves-no-other-container",
        ),
        pytest.param(
            [("100m",), ("100m",)],
            ["10m", "30m"],
            {"min": "200m"},
            [("50m",), ("150m",)],
            id="a-minimum-binds-without-limits",
        ),
    ],
)
def test_pod_limit_range(declared, targets, bounds, expected):
    sizing = size(pod_of(*declared), recommending(*targets), limit_range("Pod", **bounds))
    assert new_sizes(sizing) == [resources(*each) for each in expected]
    assert set(causes(sizing)) == {"LimitRange limits"}


def test_N02_a_pod_on_target_is_within_its_bounds():
    autoscaler = recommending("/100Mi", ("/200Mi", "/100Mi", "/900Mi"))
    pod = pod_of(*even("/100Mi", "/200Mi"))
    sizing = size(pod, autoscaler, limit_range("Pod", max="/500Mi"), purpose=Purpose.REPLACEMENT)
    assert not sizing.changed
    for each in sizing.containers:
        assert (
            each.lower_bound["memory"] <= each.old.requests["memory"] <= each.upper_bound["memory"]
        )


def test_N03_B7_shares_reach_the_pod_minimum():
    autoscaler = recommending("15m/15Mi", "100m/100Mi")
    sizing = size(pod_of(*even("1/1Gi") * 2), autoscaler, limit_range("Pod", min="150m/150Mi"))
    assert total(sizing, "requests", "cpu") == 151
    assert total(sizing, "requests", "memory") == 150 * MI + 1


def test_N04_limits_stay_within_the_pod_maximum_with_a_native_sidecar():
    pod = pod_of(*even("/1Gi"), initContainers=[sidecar("b", "/1Gi", "/1Gi")])
    sizing = size(pod, recommending("/70Gi", "/60Gi"), limit_range("Pod", max="/115Gi"))
    assert 115 * GI - 2 <= total(sizing, "limits", "memory") <= 123480309760


def test_N01_the_ratio_of_a_pod_limit_range():
    autoscaler = recommending("100m", "100m", policy={"controlledValues": "RequestsOnly"})
    ratio = limit_range("Pod", maxLimitRequestRatio="4")
    sizing = size(pod_of(("500m", "1"), ("500m", "1")), autoscaler, ratio)
    assert new_sizes(sizing) == [resources("250m", "1")] * 2


def test_N16_containers_fit_within_pod_level_resources():
    budget = {"requests": {"memory": "100Mi"}, "limits": {"memory": "120Mi"}}
    pod = pod_of(("/20Mi", "/80Mi"), None, resources=budget)
    sizing = size(pod, recommending("/150Mi", "/100Mi"))
    assert total(sizing, "requests", "memory") == 100 * MI
    assert sizing.containers[0].new.limits == amounts("/120Mi")
    assert "the pod-level resources" in causes(sizing)


def test_N16_a_pod_level_request_derived_from_our_own_patch_is_no_bound():
    limits = {"limits": {"cpu": "4"}}
    template = records.workload(containers=[manifests.container("a", None)], resources=limits)
    running = pod_of("1/1Gi", resources=limits | {"requests": {"cpu": "4", "memory": "1Gi"}})
    sizing = size(running, recommending("1/2Gi"), purpose=Purpose.REPLACEMENT, template=template)
    assert new_sizes(sizing) == [resources("1/2Gi")]


def test_N31_a_pod_grows_as_far_as_its_node_allows():
    pod = pod_of(("1/1Gi", "2/2Gi"), "/500M", overhead={"memory": "200M"})
    sizing = size(pod, recommending("2/9Gi"), caps=caps("8/7.7G"))
    assert new_sizes(sizing) == [resources("2/7G", "4/14G"), resources("/500M")]
    assert causes(sizing) == ["node small"]


def test_N31_fit_to_cluster_off_ignores_caps():
    autoscaler = recommending("/9Gi", settings={"fit_to_cluster": "false"})
    assert new_sizes(size(pod_of("/1Gi"), autoscaler, caps=caps("/7Gi"))) == [resources("/9Gi")]


def test_N31_room_is_shared_by_wanted_growth_after_shrinking_has_made_some():
    sizing = size(pod_of("1", "1", "3"), recommending("7", "4", "1"), caps=caps("6"))
    assert new_sizes(sizing) == [resources("3"), resources("2"), resources("1")]


def test_N31_a_large_init_container_takes_no_room_from_the_app():
    pod = pod_of("/1Gi", initContainers=[manifests.container("migrate", "/6Gi")])
    assert new_sizes(size(pod, recommending("/9Gi"), caps=caps("/7Gi"))) == [resources("/7Gi")]


def test_N31_a_sidecar_counts_during_later_init_containers():
    inits = [sidecar("b", "/100Mi"), manifests.container("migrate", "/6Gi")]
    pod = pod_of("/1Gi", initContainers=inits)
    sizing = size(pod, recommending("/2Gi", "/2Gi"), caps=caps("/7Gi"))
    assert new_sizes(sizing) == [resources("/2Gi"), resources("/1Gi")]


def test_N31_a_cap_on_limits_cuts_only_containers_that_have_one():
    sizing = size(pod_of(("1", "2"), "1"), recommending("4", "4"), caps=caps(limits="5"))
    assert new_sizes(sizing) == [resources("4", "5"), resources("4")]


@pytest.mark.parametrize(
    ("declared", "targets", "cap", "expected"),
    [
        ([("100m", "1")], ["1"], "2", [("1", "2")]),
        ([("100m", "1")], ["3"], "2", [("2", "2")]),
        ([("100m", "1"), ("100m", "100m")], ["1", "2"], "4", [("1", "2"), ("2", "2")]),
        ([("1", "8")], ["1"], "2", [("1", "2")]),
    ],
)
def test_under_a_cap_on_limits_the_ratio_gives_way_before_a_request(
    declared, targets, cap, expected
):
    sizing = size(pod_of(*declared), recommending(*targets), caps=caps(limits=cap))
    assert new_sizes(sizing) == [resources(*each) for each in expected]


def test_N31_a_pod_declared_too_large_is_cut_but_keeps_its_limit():
    sizing = size(pod_of(("/9Gi", "/10Gi")), recommending("/9Gi"), caps=caps("/7Gi"))
    assert new_sizes(sizing) == [resources("/7Gi", "/10Gi")]


def test_a_cap_of_zero_leaves_the_request_unset():
    sizing = size(pod_of(None), recommending("1/1Gi"), caps=caps("0/0"))
    assert not sizing.changed


def test_a_cap_that_shifts_a_little_leaves_a_capped_pod_within_bounds():
    [a] = size(pod_of("1"), recommending(("10", "9", "12")), caps=caps("5050m")).containers
    assert a.lower_bound["cpu"] < 5000 < a.target["cpu"] < a.upper_bound["cpu"]


def test_a_replacement_that_a_newer_limit_range_would_refuse_is_foreseen():
    pod, tightened = pod_of("1", ("4", "4")), limit_range(max="2")
    sizing = size(pod, recommending("500m"), tightened, purpose=Purpose.REPLACEMENT)
    assert sizing.refusal == "the pod's cpu would not be within LimitRange limits"
