"""What a check is given, and what it answers."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from plumb_cli.installation import Installation
from plumb_common.cluster import Cluster
from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError

UPGRADE = "Run `helm upgrade` with Plumb's chart"


class Status(StrEnum):
    """The worst first."""

    FAILED = "failed"
    NOT_CHECKED = "not checked"
    WARNING = "warning"
    OK = "ok"
    NOT_NEEDED = "not needed"


class Finding(NamedTuple):
    status: Status
    message: str
    fix: str = ""


def failed(message: str, fix: str) -> Finding:
    return Finding(Status.FAILED, message, fix)


def warning(message: str, fix: str) -> Finding:
    return Finding(Status.WARNING, message, fix)


def ok(message: str) -> Finding:
    """Shown only if the check has found nothing else."""
    return Finding(Status.OK, message)


def forbidden(refusal: str) -> Finding:
    return Finding(Status.NOT_CHECKED, refusal, "Run again as a user who may do that")


@dataclass(frozen=True)
class Subject:
    client: Client
    installation: Installation
    namespace: str  # whose autoscalers are checked; "" is all
    snapshot: Cluster | ApiError
    runs_outside: bool  # as under Compose, or in the sandbox

    @property
    def cluster(self) -> Cluster:
        """The autoscalers and their targets. Raises why they could not be read."""
        if isinstance(self.snapshot, ApiError):
            raise self.snapshot
        return self.snapshot

    def without_deployments(self) -> Finding:
        if self.installation.refusal:
            return forbidden(self.installation.refusal)
        if self.runs_outside:
            return Finding(Status.NOT_NEEDED, "The services run outside the cluster")
        return Finding(Status.NOT_CHECKED, "No Deployment runs Plumb", "Install it, then run again")


Check: TypeAlias = Callable[[Subject], AsyncIterator[Finding]]
