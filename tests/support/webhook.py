"""Calling the webhook, and finding out what it does to a pod."""

import ssl
from base64 import b64decode, b64encode

from plumb_sandbox import eventually
from tests.support.cluster import resources_of
from tests.support.manifests import (
    container_policy,
    deployment,
    manifest,
    owner_reference,
    pod,
    vpa,
)

CONFIGURATION = ("MutatingWebhookConfiguration", "vpa-webhook-config")
LEASE = ("Lease", "vpa-admission-controller", "kube-system")
SECRET = ("Secret", "plumb-webhook-tls", "kube-system")


def pod_of(owner, name="probe", **template):
    owned = pod(owner["metadata"]["namespace"], name, **template)
    owned["metadata"]["ownerReferences"] = [owner_reference(owner)]
    return owned


async def sizable_pod(api, namespace, **vpa_options):
    """A pod manifest that a working webhook raises from 100m to 250m."""
    owner = await api.create(deployment(namespace, replicas=0))
    await api.create(vpa(namespace, recommend="250m/200Mi", **vpa_options))
    return pod_of(owner)


async def is_sized(api, probe):
    created = await api.create(probe, dry_run=True)
    return resources_of(created)["requests"]["cpu"] == "250m"


async def until_sized(api, probe):
    await eventually(lambda: is_sized(api, probe), what="the webhook to size a pod")


async def create_vpa_with_nested_bound(api, namespace):
    """Without strict field validation, which would refuse it before any webhook."""
    nested = container_policy(min_allowed={"requests": {"cpu": "50m"}})
    path = await api.path("VerticalPodAutoscaler", namespace=namespace)
    await api.request("POST", path, vpa(namespace, "nested", policies=[nested]))


async def ca_bundle(api):
    configuration = await api.get(*CONFIGURATION)
    return b64decode(configuration["webhooks"][0]["clientConfig"]["caBundle"])


async def trusting_context(api):
    return ssl.create_default_context(cadata=(await ca_bundle(api)).decode())


async def renewals(api, count=2):
    """Wait until the status Lease has been renewed so many times."""
    seen = set()

    async def look():
        if lease := await api.find(*LEASE):
            seen.add(lease["spec"]["renewTime"])
        return len(seen) > count

    await eventually(look, what="the status Lease to be renewed")


def configuration(port, ca, name=CONFIGURATION[1]):
    """A registration for pods such as another tool would write."""
    client = {"url": f"https://127.0.0.1:{port}", "caBundle": b64encode(ca).decode()}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    hook = {
        "name": f"{name}.example.org",
        "clientConfig": client,
        "rules": [rule | {"operations": ["CREATE"]}],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "admissionReviewVersions": ["v1"],
    }
    return manifest(
        "admissionregistration.k8s.io/v1", CONFIGURATION[0], None, name, webhooks=[hook]
    )
