"""Resizes, and predictions of a replacement."""

import pytest
from msgspec.structs import replace

from plumb_common.objects.meta import OwnerReference
from plumb_common.quantity import GI
from plumb_common.sizing.result import Purpose
from tests.support import manifests, records
from tests.support.records import amounts, limit_range, resources
from tests.support.sizing import admitted, caps, new_sizes, pod_of, recommending, size

REQUESTS_ONLY = {"controlledValues": "RequestsOnly"}


def resize(*arguments, **constraints):
    return size(*arguments, purpose=Purpose.RESIZE, **constraints)


def template_of(*size):
    return records.workload(containers=[manifests.container("a", *size)])


def test_N27_a_best_effort_pod_needs_recreation():
    sizing = resize(pod_of(None), recommending("25m/250Mi"))
    assert (sizing.changed, "BestEffort" in sizing.needs_recreation) == (False, True)
    assert sizing.containers[0].target == amounts("25m/250Mi")


def test_N27_a_burstable_pod_stays_just_under_its_limit():
    sizing = resize(pod_of(("1/512Mi", "1/1Gi")), recommending("2/2Gi", policy=REQUESTS_ONLY))
    [a] = sizing.containers
    assert a.new.requests == a.target == a.lower_bound == {"cpu": 1000, "memory": GI - 1}
    assert not sizing.needs_recreation


def test_N27_a_guaranteed_pod_is_resized_as_far_as_it_stays_guaranteed():
    autoscaler = recommending("500m/2Gi", settings={"cpu_limit_policy": "keep"})
    sizing = resize(pod_of(("1/1Gi", "1/1Gi")), autoscaler)
    assert new_sizes(sizing) == [resources("1/2Gi", "1/2Gi")]
    assert sizing.needs_recreation == "a resize cannot turn a Guaranteed pod into a Burstable one"


def test_N16_pod_level_resources_need_recreation_only_if_something_would_change():
    pod = pod_of("1", resources={"requests": {"cpu": "4"}})
    assert not resize(pod, recommending("1")).needs_recreation
    sizing = resize(pod, recommending("2"))
    assert (sizing.changed, "pod-level" in sizing.needs_recreation) == (False, True)


def test_a_newer_limit_range_s_defaults_stand_in_the_way_of_a_resize():
    pod = pod_of(("1", "1"), initContainers=[manifests.container("migrate", None)])
    sizing = resize(pod, recommending("2"), limit_range(default="4"))
    assert (sizing.changed, "migrate" in sizing.needs_recreation) == (False, True)


@pytest.mark.parametrize("purpose", [Purpose.RESIZE, Purpose.REPLACEMENT])
def test_N30_a_grown_limit_is_not_lowered_below_the_peak(purpose):
    pod, template = pod_of(("/2Gi", "/4Gi")), template_of("/100Mi", "/200Mi")
    autoscaler = recommending("/256Mi", limit_floors="a=3Gi")
    sizing = size(pod, autoscaler, purpose=purpose, template=template)
    assert new_sizes(sizing) == [resources("/256Mi", "/3Gi")]


def test_N30_a_quota_does_not_resize_a_limit_below_the_peak():
    pod, template = pod_of(("/2Gi", "/4Gi")), template_of("/100Mi", "/200Mi")
    autoscaler = recommending("/2Gi", limit_floors="a=3Gi")
    assert not resize(pod, autoscaler, template=template, caps=caps(limits="/1Gi")).changed


def test_N30_a_quota_that_would_squeeze_a_replacement_below_the_peak_keeps_the_pod():
    pod, template = pod_of(("/2Gi", "/4Gi")), template_of("/100Mi", "/200Mi")
    autoscaler = recommending("/2Gi", limit_floors="a=3Gi")
    quota = caps(limits="/1Gi", cause="ResourceQuota team")
    sizing = size(pod, autoscaler, purpose=Purpose.REPLACEMENT, template=template, caps=quota)
    assert "below the recent peak" in sizing.refusal


@pytest.mark.parametrize("custom_owner", [False, True])
@pytest.mark.parametrize("policy", ["proportional", "never-lower"])
def test_N13_limits_do_not_drift_over_many_resizes(policy, custom_owner):
    pod, template = pod_of(("700m", "1")), template_of("700m", "1")
    if custom_owner:
        owner = OwnerReference("PodSet", "app", "example.com/v1", controller=True)
        pod, template = replace(pod, owner=owner), None
    for target in ("1m", "33m", "2", "5m", "700m"):
        autoscaler = recommending(target, settings={"cpu_limit_policy": policy})
        pod = records.with_sizing(pod, resize(pod, autoscaler, template=template))
    assert pod.containers[0].resources == resources("700m", "1")


def test_a_limit_that_another_webhook_added_keeps_its_ratio():
    sizing = resize(pod_of(("1", "3")), recommending("2"), template=template_of("1"))
    assert new_sizes(sizing) == [resources("2", "6")]


def test_requests_only_keeps_a_limit_that_grew_earlier():
    autoscaler = recommending("3", policy=REQUESTS_ONLY)
    sizing = resize(pod_of(("2", "4")), autoscaler, template=template_of("1", "2"))
    assert new_sizes(sizing) == [resources("3", "4")]


@pytest.mark.parametrize("purpose", [Purpose.ADMISSION, Purpose.REPLACEMENT, Purpose.RESIZE])
@pytest.mark.parametrize(("opt_in", "sized"), [("false", ["a"]), ("true", ["a", "b"])])
def test_N18_a_sidecar_injected_after_the_webhook_is_sized_only_by_opt_in(purpose, opt_in, sized):
    pod = pod_of("100m", "100m", annotations={"vpaObservedContainers": "a"})
    autoscaler = recommending("100m", "20m", settings={"size_injected_sidecars": opt_in})
    sizing = size(pod, autoscaler, purpose=purpose, template=template_of("100m"))
    assert list(sizing.proposed) == sized


def test_N18_a_pod_older_than_its_autoscaler_is_judged_by_its_template():
    sizing = resize(pod_of("1", "1"), recommending("2", "2"), template=template_of("1"))
    assert list(sizing.proposed) == ["a"]


def test_N17_a_native_sidecar_that_upstream_did_not_list_is_sized():
    spec = {"initContainers": [manifests.container("b", "100m", restartPolicy="Always")]}
    template = records.workload(containers=[manifests.container("a", "1")], **spec)
    pod = pod_of("1", annotations={"vpaObservedContainers": "a"}, **spec)
    sizing = resize(pod, recommending("1", "460m"), template=template)
    assert sizing.proposed["b"] == resources("460m")


@pytest.mark.parametrize("target", [None, "100m"])
def test_a_reinvoked_webhook_does_not_boost_twice(target):
    autoscaler = recommending(target, startupBoost={"cpu": {"type": "Factor", "factor": 2}})
    first = size(pod_of("100m"), autoscaler)
    again = size(admitted(pod_of("100m"), first), autoscaler)
    assert (new_sizes(again), again.annotations) == ([resources("200m")], first.annotations)
