"""The kinds of autoscaler that the webhook registers for and validates."""

from collections.abc import Callable, Mapping

from plumb_admission.review.protocol import Request, Verdict
from plumb_admission.review.vpa import review_vpa
from plumb_common.gates import FeatureGates

# By API group and resource.
REVIEWERS: Mapping[tuple[str, str], Callable[[Request, FeatureGates], Verdict]] = {
    ("autoscaling.k8s.io", "verticalpodautoscalers"): review_vpa,
}
