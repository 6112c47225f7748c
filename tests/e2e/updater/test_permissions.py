"""Roles that do not grant PersistentVolumes must not stop the services that size pods."""

from plumb_sandbox import UPDATER, eventually
from tests.support import cluster, manifests


async def test_pods_are_updated_though_volumes_may_not_be_listed(
    api, namespace, launch, proxy, webhook_lease
):
    fault = proxy.fail(403, path="/persistentvolumes$")
    before = cluster.uids(await cluster.deploy(api, manifests.deployment(namespace)))
    await api.create(manifests.vpa(namespace, recommend="200m/100Mi"))
    await launch(UPDATER, "--updater-interval=500ms", kubeconfig=proxy.kubeconfig)
    await eventually(lambda: cluster.pods(api, namespace), lambda now: before - cluster.uids(now))
    assert fault.hits
