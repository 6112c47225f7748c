"""Finds Plumb's Deployments, and upstream's of the same names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError
from plumb_common.objects.meta import ObjectMeta, Wire
from plumb_common.objects.workload import WORKLOAD_KINDS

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


async def find_deployments(client: Client, *, upstream_too: bool) -> tuple[list[Deployed], str]:
    """Look in every namespace or, failing that, in the default home. Return any refusal too."""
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
            return found, refusal
    return [], refusal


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
