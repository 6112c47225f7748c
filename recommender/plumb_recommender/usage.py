"""Reads current usage from the resource or the external metrics API."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import TypeVar
from urllib.parse import quote

import msgspec
import structlog

from plumb_common.kube.client import Client, Page
from plumb_common.kube.errors import ApiError
from plumb_common.objects.meta import Resource, Wire
from plumb_common.quantity import CPU, MEMORY, WireQuantity
from plumb_recommender.flags import RecommenderFlags
from plumb_recommender.model.state.samples import (
    ContainerUsage,
    PodName,
    PodUsage,
    Timestamp,
    Usage,
)
from plumb_recommender.model.state.vpa_state import VpaState
from plumb_recommender.telemetry.service import METRICS_RESPONSES, UNREADABLE_READINGS, label

T = TypeVar("T")

log = structlog.get_logger()

_POD_METRICS = Resource("metrics.k8s.io/v1beta1", "pods", "PodMetrics")
_EXTERNAL_API = "/apis/external.metrics.k8s.io/v1beta1"
_BATCH = 2000
_FEW_NAMESPACES = 5
_PODS_PER_QUERY = 50
_LONGEST_LABEL_VALUE = 63

_decode_pod_usage = msgspec.json.Decoder(PodUsage).decode


def _timeout(flags: RecommenderFlags) -> float:
    """Short enough that a metrics API that hangs does not fail our own health check."""
    return min(max(flags.recommender_interval, 15), 60)


class ResourceMetrics:
    def __init__(self, client: Client, flags: RecommenderFlags) -> None:
        self._client = client
        self._timeout = _timeout(flags)

    async def read(self, autoscalers: Sequence[VpaState]) -> AsyncIterator[list[PodUsage]]:
        """Yield, in batches, the usage of at least these autoscalers' pods. Never raise."""
        namespaces = {vpa.key.namespace for vpa in autoscalers if vpa.members}
        for namespace in namespaces if len(namespaces) <= _FEW_NAMESPACES else ("",):
            try:
                path = _POD_METRICS.path(namespace)
                body = await self._client.get(path, timeout=self._timeout, retries=0, urgent=True)
                items = msgspec.json.decode(body, type=Page).items or []
            except (ApiError, ValueError) as error:
                _note_response(error)
                return
            _note_response(None)
            for start in range(0, len(items), _BATCH):
                yield _readable(items[start : start + _BATCH], _decode_pod_usage)


def _readable(items: Iterable[msgspec.Raw], decode: Callable[[msgspec.Raw], T]) -> list[T]:
    decoded = []
    for item in items:
        try:
            decoded.append(decode(item))
        except ValueError as error:
            UNREADABLE_READINGS.inc()
            log.debug("Skipping unreadable usage", error=str(error))
    return decoded


class _ExternalValue(Wire):
    timestamp: Timestamp
    value: WireQuantity
    metric_labels: dict[str, str] | None = None


_decode_external_value = msgspec.json.Decoder(_ExternalValue).decode


class ExternalMetrics:
    def __init__(self, client: Client, flags: RecommenderFlags) -> None:
        self._client = client
        self._flags = flags
        self._timeout = _timeout(flags)
        self._pods_per_query = _PODS_PER_QUERY

    async def read(self, autoscalers: Sequence[VpaState]) -> AsyncIterator[list[PodUsage]]:
        """Yield, in batches, the usage of these autoscalers' pods. Never raise."""
        running: dict[str, set[str]] = {}
        for vpa in autoscalers:
            running.setdefault(vpa.key.namespace, set()).update(
                name
                for name, member in vpa.members.items()
                if member.pod.active and len(name) <= _LONGEST_LABEL_VALUE
            )
        for namespace, names in running.items():
            pods = sorted(names)
            while asked := pods[: self._pods_per_query]:
                began = time.monotonic()
                try:
                    usage = await self._usage_of(namespace, asked)
                except (ApiError, ValueError) as error:
                    _note_response(error)
                    if time.monotonic() - began >= self._timeout:
                        return  # Waiting as long for every namespace would stall the pass.
                    break
                if usage is None:
                    self._pods_per_query = 1
                else:
                    del pods[: len(asked)]
                    yield usage

    async def _usage_of(self, namespace: str, pods: list[str]) -> list[PodUsage] | None:
        """Return None if the adapter does not say which of several pods a value is for."""
        flags = self._flags
        metrics = {
            CPU: flags.external_metrics_cpu_metric,
            MEMORY: flags.external_metrics_memory_metric,
        }
        found: dict[tuple[str, str], dict[str, _ExternalValue]] = {}
        for resource, metric in metrics.items():
            for item in await self._list(namespace, metric, pods) if metric else ():
                labels = item.metric_labels or {}
                if len(pods) > 1 and "pod" not in labels:
                    return None
                container = labels.get(flags.container_name_label) or labels.get("container", "")
                found.setdefault((labels.get("pod", pods[0]), container), {})[resource] = item
        return [
            PodUsage(
                PodName(namespace, pod),
                max(item.timestamp for item in items.values()),
                [ContainerUsage(container, Usage(**{r: item.value for r, item in items.items()}))],
            )
            for (pod, container), items in found.items()
        ]

    async def _list(self, namespace: str, metric: str, pods: list[str]) -> list[_ExternalValue]:
        selector = f"pod={pods[0]}" if len(pods) == 1 else f"pod in ({','.join(pods)})"
        body = await self._client.get(
            f"{_EXTERNAL_API}/namespaces/{namespace}/{quote(metric, safe='')}",
            params={"labelSelector": selector},
            timeout=self._timeout,
            retries=0,
        )
        items = msgspec.json.decode(body, type=Page).items or []
        _note_response(None)
        return _readable(items, _decode_external_value)


def _note_response(error: Exception | None) -> None:
    METRICS_RESPONSES.add((label(error is not None), "default-metrics-client"))
    if error:
        log.warning("Cannot read usage; recommendations stay as they are", error=str(error))
