"""Checks that Plumb's services run and agree, and that upstream's do not."""

import dataclasses
import time
from collections.abc import AsyncIterator, Iterator
from itertools import pairwise
from typing import Any

import msgspec

from plumb_admission.configuration import WEBHOOK_NAME
from plumb_cli.deployments import RECOMMENDER, Deployed
from plumb_cli.doctor.findings import (
    UPGRADE,
    Finding,
    Status,
    Subject,
    failed,
    forbidden,
    ok,
    warning,
)
from plumb_cli.doctor.webhook import CONFIGURATIONS
from plumb_cli.installation import Installation, Service
from plumb_cli.leases import (
    LeaseName,
    election_lease,
    last_renewal,
    sees_webhook,
    status_lease,
    watched_lease,
)
from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError
from plumb_common.model import DEFAULT_RECOMMENDER
from plumb_common.runtime.common_flags import ElectedServiceFlags
from plumb_common.sizing.context import SizingFlags
from plumb_common.times import format_duration
from plumb_updater.flags import UpdaterFlags

# Between this machine and the node that renews a Lease.
_CLOCK_SKEW = 15.0


def _logs_of(service: Service[Any]) -> str:
    if service.deployed is None:
        return f"Check that {service.program} runs, and read its logs"
    return f"See `kubectl -n {service.home} logs deployment/{service.deployed.name}`"


async def services(subject: Subject) -> AsyncIterator[Finding]:
    installation = subject.installation
    if not installation.deployed:
        if installation.refusal or subject.runs_outside:
            yield subject.without_deployments()
        else:
            fix = "Install the Helm chart: see docs/install.md, or docs/migration.md after upstream"
            yield failed("No Deployment runs Plumb", fix)
        return
    for service in installation.deployed:
        for finding in _health(service):
            yield finding
    for updater in installation.updaters:
        for finding in _disagreements(installation, updater):
            yield finding
    yield ok(f"Ready: {', '.join(str(service.deployed) for service in installation.deployed)}")


async def runs_outside(client: Client, installation: Installation) -> bool:
    """Whether something that has no Deployment keeps the webhook's Lease fresh."""
    if installation.deployments or installation.refusal:
        return False
    try:
        return await sees_webhook(client, installation.updaters[0])
    except ApiError:  # The check of Leases reports it.
        return False


def _health(service: Service[Any]) -> Iterator[Finding]:
    if (found := service.deployed) is None:
        return
    kubectl = f"kubectl -n {found.namespace}"
    if not found.replicas:
        fix = f"{kubectl} scale deployment {found.name} --replicas=1"
        yield failed(f"{found} is scaled to 0", fix)
    elif found.ready < found.replicas:
        message = f"{found} has {found.ready} of {found.replicas} replicas ready"
        fix = f"{_logs_of(service)} and `{kubectl} get events`"
        yield warning(message, fix) if found.ready else failed(message, fix)
    if service.flag_problem:
        yield warning(
            f"The flags of {found} cannot be read, so defaults are assumed: {service.flag_problem}",
            "Correct the flag, or use the version of `plumb` that the cluster runs",
        )


def _disagreements(installation: Installation, updater: Service[UpdaterFlags]) -> Iterator[Finding]:
    webhook = installation.webhook
    if installation.lacks(installation.recommenders[0]):
        yield warning("No recommender is installed", f"{UPGRADE} and recommender.enabled=true")
    if updater.deployed and not webhook.deployed:
        message = "The updater is installed without the webhook, so new pods are not sized"
        yield failed(message, f"{UPGRADE} and admissionController.enabled=true")
    elif updater.deployed and not (updater.flag_problem or webhook.flag_problem):
        names = (*(field.name for field in dataclasses.fields(SizingFlags)), "feature_gates")
        for name in names:
            if getattr(updater.flags, name) != getattr(webhook.flags, name):
                yield failed(
                    f"The updater and the webhook differ in --{name.replace('_', '-')}, so they "
                    "size pods differently",
                    "Give it once, under `flags` in the chart's values",
                )


async def leases(subject: Subject) -> AsyncIterator[Finding]:
    installation = subject.installation
    if not installation.deployed and installation.refusal:
        yield subject.without_deployments()
        return
    updater, webhook = installation.updaters[0], installation.webhook
    elected: list[Service[ElectedServiceFlags]] = [
        *installation.recommenders,
        *installation.updaters,
    ]
    wanted: list[tuple[Service[Any], LeaseName, float]] = [
        (service, election_lease(service), service.flags.leader_elect_lease_duration + _CLOCK_SKEW)
        for service in elected
        if service.flags.leader_elect
    ]
    if not installation.lacks(webhook):
        lease = status_lease(webhook)
        wanted.append((webhook, lease, updater.flags.admission_controller_status_lease_timeout))
        watches = updater.deployed and updater.flags.use_admission_controller_status
        if watches and watched_lease(updater) != lease:
            yield failed(
                f"The webhook renews the Lease {lease}, but the updater waits for "
                f"{watched_lease(updater)}",
                "Make the updater's --admission-controller-status-lease-* flags name that Lease",
            )
    for holder, lease, patience in wanted:
        renewed = await last_renewal(subject.client, lease)
        age = int(time.time() - (renewed or 0))
        if age > patience:
            state = f"was last renewed {format_duration(age)} ago" if renewed else "has no holder"
            effect = "no pod is updated" if holder is webhook else f"no {holder.program} is at work"
            yield failed(f"The Lease {lease} {state}, so {effect}", _logs_of(holder))
    if wanted:
        yield ok(f"Fresh: {', '.join(lease.name for _, lease, _ in wanted)}")
    else:
        yield Finding(Status.NOT_NEEDED, "No installed service holds a Lease")


async def upstream(subject: Subject) -> AsyncIterator[Finding]:
    installation = subject.installation
    names = {service.flags.recommender_name for service in installation.recommenders}
    for found in installation.deployments:
        beside = found.program == RECOMMENDER and _recommender_name(found) not in names
        if found.replicas and not (found.ours or beside):
            yield failed(
                f"{found} runs upstream's {found.program} ({found.image})",
                f"kubectl -n {found.namespace} delete deployment {found.name}; keep the CRDs. See "
                "docs/migration.md",
            )
    if installation.refusal:
        yield forbidden(installation.refusal)
    async for page in subject.client.pages(CONFIGURATIONS):
        for configuration in map(msgspec.json.decode, page.items or ()):
            name = configuration["metadata"]["name"]
            hooks = {hook["name"] for hook in configuration.get("webhooks", ())}
            if WEBHOOK_NAME in hooks and name != installation.webhook.flags.webhook_config_name:
                yield failed(
                    f"The MutatingWebhookConfiguration {name} registers another VPA webhook",
                    f"kubectl delete mutatingwebhookconfiguration {name}",
                )
    yield ok("Upstream VPA does not run beside Plumb")


def _recommender_name(found: Deployed) -> str:
    words = " ".join(found.arguments).replace("=", " ").split()
    return dict(pairwise(words)).get("--recommender-name", DEFAULT_RECOMMENDER)
