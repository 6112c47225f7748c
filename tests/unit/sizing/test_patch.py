"""The JSON patch of a Sizing."""

import jsonpatch

from plumb_common.objects.pod_wire import PODS
from plumb_common.sizing.patch import admission_patch, annotation_patch, resource_patch
from plumb_common.sizing.result import ContainerSizing, Sizing
from tests.support import manifests, records
from tests.support.sizing import pod_of, recommending, size


def patch_of(pod, *arguments):
    patch = admission_patch(pod, size(pod, *arguments), "web")
    assert {operation["op"] for operation in patch} == {"add"}
    return [(operation["path"], operation["value"]) for operation in patch]


def test_operations_come_in_upstream_s_order():
    pod = pod_of(("100m/100Mi", "200m"), None)
    autoscaler = recommending("1/1Gi", "250m", policy={"max_allowed": "500m"})
    updates = (
        "Pod resources updated by web: container 0: cpu capped to maxAllowed, memory: limit NOT "
        "set since originalLimit is nil or 0, cpu request, memory request, cpu limit; "
        "container 1: cpu request"
    )
    assert patch_of(pod, autoscaler) == [
        ("/spec/containers/0/resources/requests/cpu", "500m"),
        ("/spec/containers/0/resources/requests/memory", "1Gi"),
        ("/spec/containers/0/resources/limits/cpu", "1"),
        ("/spec/containers/1/resources", {}),
        ("/spec/containers/1/resources/requests", {}),
        ("/spec/containers/1/resources/requests/cpu", "250m"),
        ("/metadata/annotations", {"vpaUpdates": updates, "vpaObservedContainers": "a, b"}),
    ]


def test_N14_other_annotations_survive():
    pod = pod_of("1", annotations={"a": "b"})
    assert patch_of(pod, recommending()) == [("/metadata/annotations/vpaObservedContainers", "a")]


def test_N15_pointers_are_escaped():
    pod = pod_of("1", annotations={"a": "b"})
    gpu = "nvidia.com/gpu"
    sizing = Sizing((ContainerSizing(pod.containers[0], records.resources({gpu: 1}), (gpu,)),))
    patch = resource_patch(sizing) + annotation_patch(pod, {"vpaCpuStartupBoost/a~": "{}"})
    assert [operation["path"] for operation in patch] == [
        "/spec/containers/0/resources/requests/nvidia.com~1gpu",
        "/metadata/annotations/vpaCpuStartupBoost~1a~0",
    ]


def test_N17_native_sidecars_are_patched_and_init_containers_are_not():
    inits = [manifests.container("a"), manifests.container("b", "100m", restartPolicy="Always")]
    patch = patch_of(records.pod(initContainers=inits), recommending("1", "460m"))
    assert patch[:-1] == [("/spec/initContainers/1/resources/requests/cpu", "460m")]


def test_resource_claims_survive():
    claims = {"claims": [{"name": "gpu"}]}
    manifest = manifests.pod("shop", containers=[manifests.container("a", resources=claims)])
    patch = resource_patch(size(records.decoded(PODS, manifest), recommending("1")))
    [container] = jsonpatch.apply_patch(manifest, patch)["spec"]["containers"]
    assert container["resources"] == claims | {"requests": {"cpu": "1"}}
