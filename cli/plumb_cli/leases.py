"""The Leases of an installation."""

import time
from typing import NamedTuple

import msgspec

from plumb_admission.flags import AdmissionFlags
from plumb_cli.installation import Service
from plumb_common.kube.client import Client
from plumb_common.objects.lease import LEASES, Lease
from plumb_common.runtime.common_flags import ElectedServiceFlags
from plumb_common.times import epoch
from plumb_updater.flags import UpdaterFlags


class LeaseName(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def election_lease(service: Service[ElectedServiceFlags]) -> LeaseName:
    flags = service.flags
    name = flags.scope.shard.lease_name(flags.leader_elect_resource_name)
    return LeaseName(flags.leader_elect_resource_namespace or service.home, name)


def status_lease(webhook: Service[AdmissionFlags]) -> LeaseName:
    """Return the Lease that the webhook renews as its sign of life."""
    flags = webhook.flags
    return LeaseName(flags.status_lease_namespace or webhook.home, flags.status_lease_name)


def watched_lease(updater: Service[UpdaterFlags]) -> LeaseName:
    """Return the Lease that the updater takes for the webhook's."""
    flags = updater.flags
    namespace = flags.admission_controller_status_lease_namespace or updater.home
    return LeaseName(namespace, flags.admission_controller_status_lease_name)


async def last_renewal(client: Client, lease: LeaseName) -> float | None:
    """Return None for a Lease that is missing or that nobody holds."""
    body = await client.get_if_exists(LEASES.path(*lease))
    spec = msgspec.json.decode(body, type=Lease).spec if body else None
    return epoch(spec.renew_time) if spec and spec.holder_identity else None


async def sees_webhook(client: Client, updater: Service[UpdaterFlags]) -> bool:
    renewed = await last_renewal(client, watched_lease(updater)) or 0
    return time.time() - renewed <= updater.flags.admission_controller_status_lease_timeout
