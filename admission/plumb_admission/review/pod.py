"""Turns a new pod into its patch. No verdict here ever refuses."""

from msgspec.structs import replace

from plumb_admission.review.protocol import UNCHANGED, Request, Verdict
from plumb_common.objects.pod import Pod
from plumb_common.objects.pod_wire import PODS
from plumb_common.sizing.context import SizingContext
from plumb_common.sizing.patch import admission_patch
from plumb_common.sizing.result import Purpose


def decode_pod(request: Request) -> Pod:
    """Raises ValueError for an object that is no pod."""
    pod = PODS.decode(request.object)
    return pod if pod.namespace else replace(pod, namespace=request.namespace)


def review_pod(pod: Pod, context: SizingContext) -> Verdict:
    autoscaler = context.cluster.ownership.autoscaler_of(pod)
    if autoscaler is None:
        return UNCHANGED
    sizing = context.size(pod, autoscaler, Purpose.ADMISSION)
    return Verdict(patch=admission_patch(pod, sizing, autoscaler.name))
