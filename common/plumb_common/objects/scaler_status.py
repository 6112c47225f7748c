"""Cluster Autoscaler's status ConfigMap: YAML from its release 1.30, prose before."""

import re
from datetime import datetime

import msgspec
import yaml

from plumb_common.objects.meta import Kind, ObjectMeta, Record, Resource, Wire, decoder

_PROSE_TITLE = "Cluster-autoscaler status at"
_GO_TIME = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)(?:\.\d+)? ([+-]\d{4})")
_PROSE_GROUP = re.compile(
    r"^ *Name: +(\S+)\s+Health: +(\w+).*cloudProviderTarget=(\d+) \(minSize=(\d+), maxSize=(\d+)\)"
    r"(?:.*\n)*? *ScaleUp: +(\w+)",
    re.MULTILINE,
)


class ScaledGroup(Record):
    name: str  # the cloud provider's id, not a label value
    target: int
    min_size: int
    max_size: int
    failing: bool = False  # unhealthy, or backing off after a failed scale-up


class ScalerStatus(Record):
    namespace: str
    name: str
    written: float | None
    groups: tuple[ScaledGroup, ...] = ()


class _Health(Wire):
    status: str = ""
    cloud_provider_target: int = 0
    min_size: int = 0
    max_size: int = 0


class _ScaleUp(Wire):
    status: str = ""


class _Group(Wire):
    name: str
    health: _Health = _Health()
    scale_up: _ScaleUp = _ScaleUp()


class _Report(Wire):
    time: str = ""
    node_groups: tuple[_Group, ...] = ()


class _Data(Wire):
    status: str = ""


class _ConfigMap(Wire):
    metadata: ObjectMeta
    data: _Data = _Data()


def _read_prose(text: str) -> _Report:
    groups = (
        _Group(name, _Health(health, int(target), int(low), int(high)), _ScaleUp(scale_up))
        for name, health, target, low, high, scale_up in _PROSE_GROUP.findall(text)
    )
    return _Report(text.partition("\n")[0], tuple(groups))


def _read_yaml(text: str) -> _Report:
    try:
        # The base loader keeps every scalar as text, so a group named 2024 or "no" stays a name.
        document = yaml.load(text, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"data.status is not YAML: {error}") from error
    return msgspec.convert(document or {}, _Report, strict=False)


def _instant(text: str) -> float | None:
    found = _GO_TIME.search(text)
    return datetime.fromisoformat("".join(found.groups())).timestamp() if found else None


def _to_status(wire: _ConfigMap) -> ScalerStatus:
    text = wire.data.status
    report = _read_prose(text) if text.startswith(_PROSE_TITLE) else _read_yaml(text)
    groups = tuple(
        ScaledGroup(
            group.name,
            group.health.cloud_provider_target,
            group.health.min_size,
            group.health.max_size,
            failing="Unhealthy" in (group.health.status, group.scale_up.status)
            or group.scale_up.status == "Backoff",
        )
        for group in report.node_groups
    )
    return ScalerStatus(wire.metadata.namespace, wire.metadata.name, _instant(report.time), groups)


SCALER_STATUS = Kind(Resource("v1", "configmaps", "ConfigMap"), decoder(_ConfigMap, _to_status))
