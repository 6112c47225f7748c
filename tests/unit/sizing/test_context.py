"""Constraints as gathered from the caches."""

import pytest
from msgspec.structs import replace

from plumb_common.sizing.context import SizingContext, SizingFlags
from plumb_common.sizing.result import Purpose
from plumb_sandbox import Node
from tests.support import records
from tests.support.records import resources
from tests.support.sizing import causes, new_sizes, pod_of, recommending

PERCENT = {"type": "Utilization", "averageUtilization": 70}
ON_CPU = {"type": "Resource", "resource": {"name": "cpu", "target": PERCENT}}
ON_B = {"containerResource": {"name": "memory", "container": "b", "target": PERCENT}}
BY_VALUE = {"resource": {"name": "cpu", "target": {"type": "AverageValue", "averageValue": "1"}}}
OWNER = records.workload()


@pytest.fixture
def context():
    return SizingContext(records.cluster(workloads=[OWNER]), SizingFlags())


def admit(context, **options):
    pod, autoscaler = pod_of("1/1Gi", "1/1Gi", owner=OWNER), recommending(*["2/2Gi"] * 2, **options)
    return context.size(pod, autoscaler, Purpose.ADMISSION)


@pytest.mark.parametrize(
    ("hpa", "settings", "expected"),
    [
        pytest.param(records.hpa(ON_CPU), {}, ["1/2Gi", "1/2Gi"], id="pod-metric"),
        pytest.param(records.hpa(ON_B), {}, ["2/2Gi", "2/1Gi"], id="container-metric"),
        pytest.param(records.hpa(BY_VALUE, {"type": "External"}), {}, ["2/2Gi"] * 2, id="absolute"),
        pytest.param(records.hpa(ON_CPU, target="other"), {}, ["2/2Gi"] * 2, id="other-target"),
        pytest.param(records.hpa(ON_CPU), {"override_hpa": "true"}, ["2/2Gi"] * 2, id="override"),
    ],
)
def test_a_resource_that_an_hpa_scales_by_utilisation_is_not_applied(
    context, hpa, settings, expected
):
    context.hpas.put(hpa)
    assert new_sizes(admit(context, settings=settings)) == [resources(each) for each in expected]


def test_an_hpa_is_named_and_gives_no_reason_to_update_until_it_goes(context):
    context.hpas.put(records.hpa(ON_CPU, name="keda-hpa-app"))
    sizing = admit(context)
    assert set(causes(sizing)) == {"HorizontalPodAutoscaler keda-hpa-app"}
    assert list(sizing.containers[0].target) == ["memory"]
    context.hpas.remove(records.NAMESPACE, "keda-hpa-app")
    assert new_sizes(admit(context)) == [resources("2/2Gi")] * 2


def test_limit_ranges_are_followed_as_they_change(context):
    for least in ("3", "4"):
        context.limit_ranges.put(records.limit_range(min=least))
        assert new_sizes(admit(context)) == [resources(f"{least}/2Gi")] * 2
    context.limit_ranges.remove(records.NAMESPACE, "limits")
    assert new_sizes(admit(context)) == [resources("2/2Gi")] * 2


def test_N31_N18_room_on_the_node_is_kept_for_a_sidecar_that_is_injected_later(context):
    nodes = context.capacity.nodes
    nodes.put(records.decoded(nodes.kind, Node("small", "4", "16Gi").manifest()))
    arriving, autoscaler = pod_of("1", owner=OWNER), recommending("9")
    assert new_sizes(context.size(arriving, autoscaler, Purpose.ADMISSION)) == [resources("4")]
    sibling = pod_of("1", "500m", owner=OWNER, annotations={"vpaObservedContainers": "a"})
    context.cluster.pods.put(sibling := replace(sibling, name="sibling", uid="1"))
    for pod, purpose in ((arriving, Purpose.ADMISSION), (sibling, Purpose.REPLACEMENT)):
        assert new_sizes(context.size(pod, autoscaler, purpose)) == [resources("3500m")]
