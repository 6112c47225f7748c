"""Turns a new pod into its patch. No verdict here ever refuses."""

from msgspec.structs import replace

from plumb_admission.review.protocol import UNCHANGED, Request, Verdict
from plumb_common.objects.pod import Pod
from plumb_common.objects.pod_wire import PODS
from plumb_common.sizing.context import SizingContext
from plumb_common.sizing.patch import admission_patch, resize_policy_patch
from plumb_common.sizing.result import Purpose


def decode_pod(request: Request) -> Pod:
    """Raises ValueError for an object that is no pod."""
    pod = PODS.decode(request.object)
    return pod if pod.namespace else replace(pod, namespace=request.namespace)


def review_pod(pod: Pod, context: SizingContext) -> Verdict:
    ownership = context.cluster.ownership
    autoscaler = ownership.autoscaler_of(pod)
    if autoscaler is None or not ownership.covers(autoscaler, pod):
        return UNCHANGED
    sizing = context.size(pod, autoscaler, Purpose.ADMISSION)
    if sizing.refusal:
        return Verdict(warnings=[f"{autoscaler.key} is not applied, since {sizing.refusal}"])
    patch = admission_patch(pod, sizing, autoscaler.name)
    if patch and autoscaler.katalyst:
        patch += resize_policy_patch(pod, sizing, autoscaler)
    return Verdict(patch=patch)
