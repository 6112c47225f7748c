"""Leases: leader election and the webhook's sign of life."""

from datetime import datetime

from plumb_common.objects.meta import ObjectMeta, Resource, Wire

LEASES = Resource("coordination.k8s.io/v1", "leases", "Lease")


class LeaseSpec(Wire):
    holder_identity: str | None = None
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    renew_time: datetime | None = None


class Lease(Wire):
    metadata: ObjectMeta
    spec: LeaseSpec = LeaseSpec()
