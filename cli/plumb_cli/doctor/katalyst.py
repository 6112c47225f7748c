"""Checks what Katalyst VPAs and per-pod sizes need, where a cluster has any."""

from collections.abc import AsyncIterator, Iterator

from plumb_cli.doctor.findings import Finding, Subject, failed, ok, warning
from plumb_cli.doctor.platform import APPLY_CRDS, crd_versions
from plumb_cli.reading import is_served, load, load_if_allowed
from plumb_common.cluster import Cluster
from plumb_common.kube.informer import Informer
from plumb_common.model import Autoscaler
from plumb_common.objects.kvpa import KVPA
from plumb_common.objects.vparec import VPAREC, VPARECS
from plumb_common.ownership import ENABLE_ANNOTATION
from plumb_common.settings import Granularity
from plumb_common.store import Store
from plumb_recommender.model.checkpoint.format import USAGE_HISTORY
from plumb_recommender.model.katalyst.status import ownership_problem


async def katalyst(subject: Subject) -> AsyncIterator[Finding]:
    client, cluster = subject.client, subject.cluster
    autoscalers = list(cluster.autoscalers())
    kvpas = [each for each in autoscalers if each.katalyst]
    per_pod = [
        each
        for each in autoscalers
        if cluster.settings_of(each).general.granularity is Granularity.POD
    ]
    for resource, users in ((VPAREC, kvpas), (USAGE_HISTORY, kvpas or per_pod)):
        if users and not await is_served(client, resource):
            yield failed(f"{resource.kind} is not served, and {users[0].key} needs it", APPLY_CRDS)
    vparecs = Store(VPARECS, optional=True)
    await (load if kvpas else load_if_allowed)(Informer(client, vparecs, subject.namespace))
    answered = set()
    for vparec in filter(lambda each: cluster.scope.includes(each.namespace), vparecs):
        kvpa = cluster.kvpas.get(vparec.namespace, vparec.owners[0].name) if vparec.owners else None
        if problem := ownership_problem(vparec, kvpa):
            name = f"{VPAREC.kind} {vparec.namespace}/{vparec.name}"
            yield warning(f"{name} is ignored. {problem}", "Mend its ownerReferences, or delete it")
        elif kvpa:
            answered.add(kvpa.key)
    for kvpa in kvpas:
        for finding in _of_kvpa(cluster, kvpa, answered=kvpa.key in answered):
            yield finding
    if kvpas and (stored := await _stored_version(subject)) != KVPA.api_version:
        yield failed(f"The CRD of {KVPA.kind} stores {stored}, which drops fields", APPLY_CRDS)
    yield ok(
        f"{len(kvpas)} Katalyst VPAs and {len(per_pod)} per-pod autoscalers have all they need"
    )


def _of_kvpa(cluster: Cluster, kvpa: Autoscaler, *, answered: bool) -> Iterator[Finding]:
    outside = kvpa.katalyst.outside_recommender if kvpa.katalyst else ""
    if outside and not answered:
        yield warning(
            f"{kvpa.key} has no recommendation from the outside recommender {outside}",
            "Start that recommender, or leave algorithmPolicy.recommender empty",
        )
    target, ownership = kvpa.target, cluster.ownership
    if target and ownership.workload(target) and kvpa.acts and not ownership.may_act(kvpa):
        yield warning(
            f"{kvpa.key} changes no pod, since {target.kind} {target.name} is not enabled",
            f"kubectl annotate -n {kvpa.namespace} {target.kind.lower()} {target.name} "
            f"{ENABLE_ANNOTATION}=true",
        )


async def _stored_version(subject: Subject) -> str:
    versions = await crd_versions(subject.client, KVPA)
    return next(name for name, version in versions.items() if version["storage"])
