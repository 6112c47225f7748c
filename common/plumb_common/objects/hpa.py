"""HorizontalPodAutoscalers, KEDA's included, as far as they depend on a pod's requests."""

from collections.abc import Iterator

from plumb_common.model import ANY_CONTAINER
from plumb_common.objects.meta import Kind, ObjectMeta, Record, Ref, Resource, Wire, decoder
from plumb_common.objects.vpa import WireTargetRef


class Hpa(Record):
    namespace: str
    name: str
    target: Ref
    # (container or "*", resource) for each metric that is a percentage of the request.
    by_utilization: tuple[tuple[str, str], ...] = ()


class _MetricTarget(Wire):
    average_utilization: int | None = None
    average_value: str | None = None


class _ResourceMetric(Wire):
    name: str = ""
    container: str = ANY_CONTAINER
    target: _MetricTarget = _MetricTarget()


class _Metric(Wire):
    resource: _ResourceMetric | None = None
    container_resource: _ResourceMetric | None = None


class _Spec(Wire):
    scale_target_ref: WireTargetRef = WireTargetRef()
    metrics: tuple[_Metric, ...] | None = None


class _WireHpa(Wire):
    metadata: ObjectMeta
    spec: _Spec = _Spec()


def _by_utilization(spec: _Spec) -> Iterator[tuple[str, str]]:
    for metric in spec.metrics or ():
        source = metric.resource or metric.container_resource
        # The HPA controller goes by which value is set, not by the target's type.
        if source and source.target.average_utilization and not source.target.average_value:
            yield source.container, source.name


def _to_hpa(wire: _WireHpa) -> Hpa:
    meta, target = wire.metadata, wire.spec.scale_target_ref
    ref = Ref(meta.namespace, target.kind, target.name)
    return Hpa(meta.namespace, meta.name, ref, tuple(_by_utilization(wire.spec)))


HPAS = Kind(
    Resource("autoscaling/v2", "horizontalpodautoscalers", "HorizontalPodAutoscaler"),
    decoder(_WireHpa, _to_hpa),
)
