"""Finds Plumb's Deployments, and upstream's of the same names, and reads their flags."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import msgspec

from plumb_admission.flags import AdmissionFlags
from plumb_common.flags import parse_flags
from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError
from plumb_common.objects.lease import LEASES, Lease
from plumb_common.objects.meta import ObjectMeta, Wire, group_path
from plumb_common.objects.workload import WORKLOAD_KINDS
from plumb_common.runtime.common_flags import ServiceFlags
from plumb_common.times import epoch
from plumb_recommender.flags import RecommenderFlags
from plumb_updater.flags import UpdaterFlags

F = TypeVar("F", bound=ServiceFlags, covariant=True)
Flags = TypeVar("Flags", bound=ServiceFlags)

RECOMMENDER, UPDATER, WEBHOOK = "vpa-recommender", "vpa-updater", "vpa-admission-controller"
PROGRAMS = (RECOMMENDER, UPDATER, WEBHOOK)
DEFAULT_HOME = "kube-system"
_NAME_LABEL = "app.kubernetes.io/name"


class _Variable(Wire):
    name: str
    value: str | None = None


class _Container(Wire):
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()


class SecretKey(Wire):
    key: str
    path: str


class MountedSecret(Wire):
    secret_name: str = ""
    items: tuple[SecretKey, ...] = ()


class _Volume(Wire):
    name: str
    secret: MountedSecret | None = None


class _PodSpec(Wire):
    containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    service_account_name: str = "default"


class _Template(Wire):
    spec: _PodSpec = _PodSpec()


class _Spec(Wire):
    replicas: int = 1
    template: _Template = _Template()


class _Status(Wire):
    ready_replicas: int = 0


class _WireDeployment(Wire):
    metadata: ObjectMeta
    spec: _Spec = _Spec()
    status: _Status = _Status()


@dataclass(frozen=True)
class Deployed:
    """A Deployment that runs one of the three programs, Plumb's or upstream's."""

    namespace: str
    name: str
    program: str
    ours: bool
    image: str
    arguments: tuple[str, ...]
    replicas: int
    ready: int
    service_account: str
    certificate: MountedSecret | None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Service(Generic[F]):
    """One of Plumb's services. With no Deployment, or a `flag_problem`, it has default flags."""

    program: str
    flags: F
    deployed: Deployed | None = None
    flag_problem: str = ""
    recorded: tuple[str, ...] = ()  # arguments known from a checkpoint, for want of a Deployment

    @property
    def home(self) -> str:
        return self.deployed.namespace if self.deployed else DEFAULT_HOME

    def handles(self, namespace: str) -> bool:
        return self.flags.scope.includes(namespace)


class Installation:
    def __init__(self, deployments: Iterable[Deployed], refusal: str = "") -> None:
        self.deployments = list(deployments)
        self.refusal = refusal  # why some Deployments may have been missed
        self.recommenders = self._services(RECOMMENDER, RecommenderFlags)
        self.updaters = self._services(UPDATER, UpdaterFlags)
        self.webhook = self._services(WEBHOOK, AdmissionFlags)[0]

    @property
    def deployed(self) -> list[Service[ServiceFlags]]:
        services: list[Service[ServiceFlags]] = [*self.recommenders, *self.updaters, self.webhook]
        return [service for service in services if service.deployed]

    def lacks(self, service: Service[Any]) -> bool:
        """Whether Plumb runs in the cluster, but without this service."""
        return bool(self.deployed) and service.deployed is None

    def _services(self, program: str, flags_type: type[Flags]) -> list[Service[Flags]]:
        own = [found for found in self.deployments if found.ours and found.program == program]
        own.sort(key=lambda found: not found.replicas)
        return [_with_flags(found, flags_type) for found in own] or [Service(program, flags_type())]


def _with_flags(deployed: Deployed, flags_type: type[Flags]) -> Service[Flags]:
    return given_arguments(Service(deployed.program, flags_type(), deployed), deployed.arguments)


def given_arguments(service: Service[Flags], arguments: Sequence[str]) -> Service[Flags]:
    with redirect_stderr(io.StringIO()) as complaint:
        try:
            flags, _ = parse_flags(type(service.flags), service.program, arguments)
        except SystemExit:
            problem = complaint.getvalue().rpartition("error: ")[2].strip()
            return replace(service, flag_problem=problem)
    return replace(service, flags=flags)


async def find_installation(client: Client, *, upstream_too: bool = False) -> Installation:
    """Look in every namespace or, if that is forbidden, in the default home."""
    params = {} if upstream_too else {"labelSelector": f"{_NAME_LABEL}=plumb"}
    resource, refusal = WORKLOAD_KINDS["Deployment"].resource, ""
    for namespace in ("", DEFAULT_HOME):
        try:
            found = [
                deployed
                async for page in client.pages(resource, namespace, params)
                for item in page.items or ()
                for deployed in _programs_in(msgspec.json.decode(item, type=_WireDeployment))
            ]
        except ApiError as error:
            if not error.forbidden:
                raise
            refusal = refusal or error.message
        else:
            return Installation(found, refusal)
    return Installation((), refusal)


def _programs_in(wire: _WireDeployment) -> Iterator[Deployed]:
    """Upstream has an image for each program. Plumb has one, and names the program to run."""
    meta, pod = wire.metadata, wire.spec.template.spec
    labelled = (meta.labels or {}).get(_NAME_LABEL) == "plumb"
    for container in pod.containers:
        command = (*container.command, *container.args)
        named = command[0].rpartition("/")[2] if command else ""
        image = container.image.rpartition("/")[2]
        by_image = next((program for program in PROGRAMS if image.startswith(program)), "")
        ours = named in PROGRAMS and (labelled or not by_image)
        if ours or by_image:
            yield Deployed(
                meta.namespace,
                meta.name,
                named if ours else by_image,
                ours,
                container.image,
                tuple(_expanded(text, container) for text in command[ours:]),
                wire.spec.replicas,
                wire.status.ready_replicas,
                pod.service_account_name,
                next((volume.secret for volume in pod.volumes if volume.name == "tls-certs"), None),
            )


def _expanded(argument: str, container: _Container) -> str:
    values = {variable.name: variable.value for variable in container.env}
    return re.sub(r"\$\((\w+)\)", lambda found: values.get(found[1]) or found[0], argument)


def watched_lease(updater: Service[UpdaterFlags]) -> tuple[str, str]:
    """Return the Lease that the updater takes for the webhook's sign of life."""
    flags = updater.flags
    namespace = flags.admission_controller_status_lease_namespace or updater.home
    return namespace, flags.admission_controller_status_lease_name


async def last_renewal(client: Client, namespace: str, name: str) -> float | None:
    """Return None for a Lease that is missing or that nobody holds."""
    body = await client.get_if_exists(LEASES.path(namespace, name))
    spec = msgspec.json.decode(body, type=Lease).spec if body else None
    return epoch(spec.renew_time) if spec and spec.holder_identity else None


async def served_resources(client: Client, api_version: str) -> set[str]:
    body = await client.get_if_exists(group_path(api_version))
    return {found["name"] for found in msgspec.json.decode(body or b"{}").get("resources", ())}
