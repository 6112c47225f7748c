import pytest

from plumb_common.capacity.pod_totals import held_totals, pod_totals
from tests.support import records
from tests.support.manifests import container, size


def sidecar(name, requests):
    return container(name, requests, restartPolicy="Always")


@pytest.mark.parametrize(
    ("inits", "expected"),
    [
        pytest.param([], "100m/100Mi", id="none"),
        pytest.param([container("a", "1/10Mi")], "1/100Mi", id="the larger of init and apps"),
        pytest.param([sidecar("a", "50m/5Mi")], "150m/105Mi", id="a sidecar adds"),
        pytest.param([sidecar("a", "50m"), container("b", "1")], "1050m/100Mi", id="sidecar first"),
        pytest.param([container("b", "1"), sidecar("a", "50m")], "1/100Mi", id="sidecar last"),
    ],
)
def test_init_containers(inits, expected):
    assert pod_totals(records.pod(initContainers=inits)) == records.resources(expected)


def test_pod_level_values_replace_the_sum_and_overhead_adds_to_what_is_set():
    pod = records.pod(limits="/200Mi", resources={"requests": size("2")}, overhead=size("10m/1Mi"))
    assert pod_totals(pod) == records.resources("2010m/101Mi", "/201Mi")


def test_proposed_resources_replace_only_their_container():
    pod = records.pod(containers=[container("a"), container("b")])
    assert pod_totals(pod, {"a": records.resources("1/1Gi", "2")}) == records.resources(
        "1100m/1124Mi", "2"
    )


@pytest.mark.parametrize(("reason", "held"), [("Deferred", "2/1Gi"), ("Infeasible", "1/1Gi")])
def test_a_resize_under_way_holds_both_sizes_unless_refused(reason, held):
    status = {
        "containerStatuses": [{"name": "app", "resources": {"requests": size("1/1Gi")}}],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
    }
    assert held_totals(records.pod(requests="2/512Mi", status=status)) == records.resources(held)
