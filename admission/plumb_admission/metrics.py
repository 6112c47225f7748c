"""Upstream's metrics for the admission controller, and Plumb's own."""

from enum import StrEnum

from prometheus_client import Counter, Gauge, Histogram

# Upstream's bounds, after finer ones: most reviews end far below its first.
_BUCKETS = (
    *(0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.02, 0.05),
    *(tenths / 10 for tenths in range(1, 11)),
    *(2, 5, 10, 20, 30, 60, 120, 300),
)


class Cause(StrEnum):
    MALFORMED = "malformed"
    TOO_LARGE = "too_large"
    SLOW_HEADERS = "slow_headers"
    SLOW_BODY = "slow_body"
    UNREADABLE_POD = "unreadable_pod"
    OWNER_LOOKUP = "owner_lookup"
    INTERNAL = "internal"
    CERTIFICATE = "certificate"
    REGISTRATION = "registration"
    LEASE = "lease"


_PODS = Counter("vpa_admission_controller_admission_pods_total", "Pods reviewed", ["applied"])
PODS = {applied: _PODS.labels(str(applied).lower()) for applied in (True, False)}

_LATENCY = Histogram(
    "vpa_admission_controller_admission_latency_seconds",
    "Time to answer a review",
    ["status", "resource"],
    buckets=_BUCKETS,
)
LATENCY = {
    (status, resource): _LATENCY.labels(status, resource)
    for status in ("applied", "skipped", "error")
    for resource in ("Pod", "VPA", "unknown")
}

_STEPS = Histogram(
    "vpa_admission_controller_execution_latency_seconds",
    "Time spent on a request, its body's arrival included",
    ["step"],
    buckets=_BUCKETS,
)
TOTAL_TIME = _STEPS.labels("total")

_ERRORS = Counter("plumb_admission_errors_total", "Failures in the webhook", ["cause"])
ERRORS = {cause: _ERRORS.labels(cause) for cause in Cause}

SHED = Counter("plumb_admission_shed_total", "Requests left unreviewed because of overload")
CERTIFICATE_EXPIRY = Gauge(
    "plumb_admission_certificate_expiry_timestamp_seconds", "When the served certificate expires"
)
