"""Whatever owns pods, directly or through other owners."""

from collections.abc import Mapping
from functools import partial
from sys import intern

from plumb_common.objects.meta import (
    EMPTY,
    Kind,
    ObjectMeta,
    OwnerReference,
    Record,
    Ref,
    Resource,
    Wire,
    decoder,
    shared_map,
)
from plumb_common.objects.pod import Container, Placement
from plumb_common.objects.pod_wire import WirePodSpec, to_containers, to_placement


class Workload(Record):
    namespace: str
    name: str
    kind: str
    api_version: str
    uid: str = ""
    owner: OwnerReference | None = None
    labels: Mapping[str, str] = EMPTY
    annotations: Mapping[str, str] = EMPTY
    replicas: int | None = None  # how many pods it wants; None for jobs and unscalable kinds
    containers: tuple[Container, ...] = ()  # of the pod template; empty for custom kinds
    placement: Placement = Placement()

    @property
    def ref(self) -> Ref:
        return Ref(self.namespace, self.kind, self.name)


class _PodTemplate(Wire):
    spec: WirePodSpec = WirePodSpec()


class _JobSpec(Wire):
    template: _PodTemplate = _PodTemplate()


class _JobTemplate(Wire):
    spec: _JobSpec = _JobSpec()


class _Spec(Wire):
    replicas: int | None = None
    template: _PodTemplate = _PodTemplate()
    job_template: _JobTemplate | None = None


class _Status(Wire):
    desired_number_scheduled: int | None = None


class WireWorkload(Wire):
    metadata: ObjectMeta
    spec: _Spec = _Spec()
    status: _Status = _Status()


def to_workload(resource: Resource, wire: WireWorkload) -> Workload:
    meta, spec = wire.metadata, wire.spec
    pod_spec = (spec.job_template.spec if spec.job_template else spec).template.spec
    return Workload(
        namespace=intern(meta.namespace),
        name=meta.name,
        kind=resource.kind,
        api_version=resource.api_version,
        uid=meta.uid,
        owner=meta.controller,
        labels=shared_map(meta.labels),
        annotations=meta.kept_annotations,
        replicas=wire.status.desired_number_scheduled if spec.replicas is None else spec.replicas,
        containers=to_containers(pod_spec),
        placement=to_placement(pod_spec),
    )


WORKLOAD_KINDS: Mapping[str, Kind[Workload]] = {
    resource.kind: Kind(resource, decoder(WireWorkload, partial(to_workload, resource)))
    for resource in (
        Resource("apps/v1", "deployments", "Deployment"),
        Resource("apps/v1", "replicasets", "ReplicaSet"),
        Resource("apps/v1", "statefulsets", "StatefulSet"),
        Resource("apps/v1", "daemonsets", "DaemonSet"),
        Resource("batch/v1", "jobs", "Job"),
        Resource("batch/v1", "cronjobs", "CronJob"),
        Resource("v1", "replicationcontrollers", "ReplicationController"),
    )
}


def is_built_in(kind: str, api_version: str) -> bool:
    """Tell a Deployment, however its version is misspelled, from a custom kind of the same name."""
    return kind in WORKLOAD_KINDS and "." not in api_version.rpartition("/")[0]
