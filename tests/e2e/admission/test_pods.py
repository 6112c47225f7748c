"""Pods that are harder than the conformance rows: odd owners, rivals and injected containers."""

import json

import pytest

from plumb_sandbox import ADMISSION, eventually
from plumb_sandbox.crds import install_crd
from tests.support import cluster, webhook
from tests.support.cluster import resources_of
from tests.support.injector import INJECT
from tests.support.manifests import (
    deployment,
    manifest,
    owner_reference,
    recommendation,
    size,
    vpa,
    workload,
)

ROLLOUT = {"apiVersion": "admission.example.org/v1", "kind": "PreviewRollout"}


@pytest.fixture(scope="module", autouse=True)
async def service(launch_for_module):
    return await launch_for_module(ADMISSION)


async def patched(api, probe, until=lambda pod: True):
    """Memory shows that the webhook has the recommendation; a boost alone changes only CPU."""
    return await eventually(
        lambda: api.create(probe, dry_run=True),
        lambda pod: resources_of(pod)["requests"]["memory"] != "100Mi" and until(pod),
    )


async def test_N14_N15_annotations_survive_and_slashes_are_escaped(api, new_namespace):
    boost = {"cpu": {"type": "Factor", "factor": 2}}
    probe = await webhook.sizable_pod(api, await new_namespace("n14"), startupBoost=boost)
    gpu = {"nvidia.com/gpu": "1"}
    probe["spec"]["containers"][0]["resources"]["limits"] = gpu
    bare = (await patched(api, probe))["metadata"]["annotations"]
    assert set(bare) == {"vpaUpdates", "vpaObservedContainers", "vpaCpuStartupBoost/app"}

    probe["metadata"]["annotations"] = {"a": "b"}
    pod = await patched(api, probe)
    assert pod["metadata"]["annotations"] == bare | {"a": "b"}
    assert resources_of(pod) == {"requests": size("500m/200Mi") | gpu, "limits": gpu}


@pytest.mark.parametrize(("opt_in", "proxy"), [("false", "100m/100Mi"), ("true", "40m/50Mi")])
async def test_N18_reinvocation_boosts_once_and_sizes_a_sidecar_only_by_opt_in(
    api, new_namespace, injector, opt_in, proxy
):
    namespace = await new_namespace("n18")
    owner = await api.create(deployment(namespace, replicas=0, limits="150m/150Mi"))
    await api.create(
        vpa(
            namespace,
            recommend=[recommendation("250m/200Mi"), recommendation("20m/50Mi", container="proxy")],
            startupBoost={"cpu": {"type": "Factor", "factor": 2}},
            annotations={"plumb.autoscaling/size-injected-sidecars": opt_in},
        )
    )
    probe = webhook.pod_of(owner, labels=INJECT, limits="150m/150Mi")
    pod = await patched(api, probe, lambda pod: len(pod["spec"]["containers"]) == 2)

    assert resources_of(pod) == {"requests": size("500m/200Mi"), "limits": size("750m/300Mi")}
    assert resources_of(pod, "proxy") == {"requests": size(proxy)}
    annotations = pod["metadata"]["annotations"]
    assert annotations["vpaObservedContainers"] == ("app, proxy" if opt_in == "true" else "app")
    assert json.loads(annotations["vpaCpuStartupBoost/app"])["requests"] == size("100m/100Mi")


async def test_B5_the_older_of_two_autoscalers_sizes_the_pod(api, new_namespace):
    namespace = await new_namespace("b5")
    owner = await api.create(deployment(namespace, replicas=0))
    await api.create(vpa(namespace, "a-off", target="app", mode="Off", recommend="1/1Gi"))
    await api.create(vpa(namespace, "b-initial", target="app", mode="Initial"))
    await api.create(vpa(namespace, "c-recreate", target="app", recommend="900m/900Mi"))
    await cluster.recommend(api, namespace, "250m/200Mi", "b-initial")
    pod = await patched(api, webhook.pod_of(owner))
    assert resources_of(pod)["requests"] == size("250m/200Mi")
    assert "updated by b-initial:" in pod["metadata"]["annotations"]["vpaUpdates"]


async def test_N39_the_first_pod_of_a_preview_is_sized(api, new_namespace):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "admission.example.org",
        "scope": "Namespaced",
        "names": {"kind": ROLLOUT["kind"], "plural": "previewrollouts"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = ("CustomResourceDefinition", "previewrollouts.admission.example.org")
    await install_crd(api, manifest("apiextensions.k8s.io/v1", crd[0], None, crd[1], spec=spec))
    namespace = await new_namespace("n39")
    rollout = await api.create(manifest(*ROLLOUT.values(), namespace, "app"))
    await api.create(vpa(namespace, recommend="250m/200Mi", targetRef=ROLLOUT | {"name": "app"}))

    async def pod_of_version(version):
        replica_set = workload("ReplicaSet", namespace, version, replicas=0)
        replica_set["metadata"]["ownerReferences"] = [owner_reference(rollout)]
        return webhook.pod_of(await api.create(replica_set), labels={"hash": version})

    await webhook.until_sized(api, await pod_of_version("active"))
    assert await webhook.is_sized(api, await pod_of_version("preview"))
    await api.delete(*crd)
    await eventually(lambda: api.find(*crd), lambda found: not found)
