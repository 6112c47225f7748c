"""Owners of custom kinds, read through discovery, /scale and their metadata."""

import pytest

from plumb_common.cluster import Cluster
from plumb_common.kube import owners as owners_module
from plumb_common.kube.client import Client
from plumb_common.kube.informer import Informers
from plumb_common.kube.owners import OwnerResolver
from plumb_common.objects.meta import Ref
from plumb_common.runtime.tasks import background
from plumb_sandbox import eventually
from plumb_sandbox.crds import install_crd
from tests.support.manifests import manifest, owner_reference, pod, vpa

GROUP = "owners.plumb.example"


def crd(kind, subresources):
    plural = f"{kind.lower()}s"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "subresources": subresources}
    spec = {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
    }
    name = f"{plural}.{GROUP}"
    return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", None, name, spec=spec)


@pytest.fixture(scope="module", autouse=True)
async def custom_kinds(api):
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    definitions = [crd("Broker", {}), crd("PodSet", {"scale": scale})]
    for definition in definitions:
        await install_crd(api, definition)
    yield
    for definition in definitions:
        await api.delete("CustomResourceDefinition", definition["metadata"]["name"])
    for definition in definitions:
        name = definition["metadata"]["name"]
        await eventually(lambda n=name: api.find("CustomResourceDefinition", n), lambda d: not d)


@pytest.fixture
async def resolving(proxy, namespace, monkeypatch):
    monkeypatch.setattr(owners_module, "_FOUND_TTL", 0.2)
    monkeypatch.setattr(owners_module, "_FAILED_TTL", 0.2)
    cluster = Cluster()
    async with (
        Client.connect(str(proxy.kubeconfig)) as client,
        Informers.of(client, cluster.stores, namespace).running(),
    ):
        resolver = OwnerResolver(client, cluster)
        async with background(resolver.run()):
            yield cluster, resolver


def owned_by(owner, child):
    child["metadata"]["ownerReferences"] = [owner_reference(owner)]
    return child


def custom_vpa(namespace, kind, target):
    built = vpa(namespace, kind=kind, target=target)
    built["spec"]["targetRef"]["apiVersion"] = f"{GROUP}/v1"
    return built


async def test_N40_pods_match_through_custom_owners_and_outages(api, namespace, proxy, resolving):
    cluster, resolver = resolving
    broker = await api.create(manifest(f"{GROUP}/v1", "Broker", namespace, "kafka"))
    pod_set = manifest(f"{GROUP}/v1", "PodSet", namespace, "kafka", spec={"replicas": 3})
    pod_set = await api.create(owned_by(broker, pod_set))
    await api.create(owned_by(pod_set, pod(namespace)))
    await api.create(custom_vpa(namespace, "Broker", "kafka"))

    def matched():
        return [p.name for a in cluster.autoscalers() for p in cluster.ownership.pods_of(a)]

    await eventually(matched)
    ref = Ref(namespace, "PodSet", "kafka")
    assert cluster.ownership.workload(ref).replicas == 3
    proxy.fail(500, path=GROUP)
    await eventually(lambda: resolver.problem_with(ref))
    assert matched() == ["app"]


async def test_B4_failed_lookups_expire_and_scale_alone_suffices(api, namespace, proxy, resolving):
    cluster, resolver = resolving
    ref = Ref(namespace, "PodSet", "late")
    proxy.fail(403, path="/podsets/late$")
    await api.create(custom_vpa(namespace, "PodSet", "late"))
    await eventually(lambda: "does not exist" in resolver.problem_with(ref))
    await api.create(manifest(f"{GROUP}/v1", "PodSet", namespace, "late", spec={"replicas": 2}))
    workload = await eventually(lambda: cluster.ownership.workload(ref))
    assert (workload.replicas, resolver.problem_with(ref)) == (2, "")
