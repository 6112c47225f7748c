"""metrics.k8s.io and external.metrics.k8s.io, served through the API server's aggregation."""

import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import msgspec
from aiohttp import web

from plumb_sandbox.api import Api, Object
from plumb_sandbox.selectors import parse_selector
from plumb_sandbox.units import timestamp
from plumb_sandbox.waiting import eventually

_RESOURCE_API = "metrics.k8s.io/v1beta1"
_EXTERNAL_API = "external.metrics.k8s.io/v1beta1"
_EXTERNAL_METRICS = {"cpu_usage": "cpu", "memory_usage": "memory"}
_SERVICE = {"namespace": "kube-system", "name": "sandbox-metrics"}


class PodUsage(NamedTuple):
    namespace: str
    name: str
    labels: Mapping[str, str]
    containers: Mapping[str, tuple[int, int]]  # millicores and bytes
    measured_at: float | None = None  # by default, when it is read


# The pods of one namespace, or of all.
UsageReader = Callable[[str | None], Iterable[PodUsage]]


async def register_aggregated(
    api: Api, port: int, *api_versions: str, address: str = "127.0.0.1"
) -> None:
    """Have the API server pass these APIs on to a port of this machine, and wait until it does."""
    await api.create_all(*_service(address, port))
    for served in api_versions:
        group, version = served.split("/")
        await api.create(
            {
                "apiVersion": "apiregistration.k8s.io/v1",
                "kind": "APIService",
                "metadata": {"name": f"{version}.{group}"},
                "spec": {
                    "group": group,
                    "version": version,
                    "service": {**_SERVICE, "port": port},
                    "insecureSkipTLSVerify": True,
                    "groupPriorityMinimum": 100,
                    "versionPriority": 100,
                },
            }
        )
    for served in api_versions:
        await eventually(partial(api.request, "GET", f"/apis/{served}"), what=served)


def _service(address: str, port: int) -> list[Object]:
    service = {"apiVersion": "v1", "kind": "Service", "metadata": _SERVICE}
    if address == "127.0.0.1":  # No endpoint may be a loopback address.
        return [{**service, "spec": {"type": "ExternalName", "externalName": "localhost"}}]
    ports = [{"name": "https", "port": port}]
    owner = {"kubernetes.io/service-name": _SERVICE["name"]}
    # The API server follows Endpoints up to Kubernetes 1.33, and EndpointSlices from 1.34.
    return [
        {**service, "spec": {"ports": ports}},
        {
            **service,
            "kind": "Endpoints",
            "subsets": [{"addresses": [{"ip": address}], "ports": ports}],
        },
        {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {**_SERVICE, "labels": owner},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [address], "conditions": {"ready": True}}],
            "ports": ports,
        },
    ]


class MetricsApi:
    """Set `down` to answer 503, `clock` for other timestamps, or `misread` for false usage."""

    def __init__(self, usage: UsageReader) -> None:
        self._usage = usage
        self.down = False
        self.misread: tuple[int, int] | None = None  # millicores and bytes, for every container
        self.clock: Callable[[], float] = time.time
        app = web.Application()
        app.add_routes(
            [
                web.get(f"/apis/{_RESOURCE_API}", self._discover_resources),
                web.get(f"/apis/{_RESOURCE_API}/pods", self._list),
                web.get(f"/apis/{_RESOURCE_API}/namespaces/{{namespace}}/pods", self._list),
                web.get(f"/apis/{_RESOURCE_API}/namespaces/{{namespace}}/pods/{{pod}}", self._get),
                web.get(f"/apis/{_EXTERNAL_API}", self._discover_external),
                web.get(f"/apis/{_EXTERNAL_API}/namespaces/{{namespace}}/{{name}}", self._external),
            ]
        )
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)

    def freeze(self, age: float = 0) -> None:
        """Go stale: stamp every sample with one time, `age` seconds before now."""
        frozen = time.time() - age
        self.clock = lambda: frozen

    def restore(self) -> None:
        self.down, self.clock, self.misread = False, time.time, None

    async def start(self, api: Api, address: str, port: int, tls: ssl.SSLContext) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, address, port, ssl_context=tls).start()
        await register_aggregated(api, port, _RESOURCE_API, _EXTERNAL_API, address=address)

    async def close(self) -> None:
        await self._runner.cleanup()

    async def _discover_resources(self, _: web.Request) -> web.Response:
        return _discovery(_RESOURCE_API, {"pods": "PodMetrics"})

    async def _discover_external(self, _: web.Request) -> web.Response:
        kinds = dict.fromkeys(_EXTERNAL_METRICS, "ExternalMetricValueList")
        return _discovery(_EXTERNAL_API, kinds)

    async def _list(self, request: web.Request) -> web.Response:
        selects = _selector(request)
        items = [item for item in self._samples(request) if selects(item["metadata"]["labels"])]
        return _answer(_RESOURCE_API, "PodMetricsList", {"metadata": {}, "items": items})

    async def _get(self, request: web.Request) -> web.Response:
        name = request.match_info["pod"]
        for item in self._samples(request):
            if item["metadata"]["name"] == name:
                return _answer(_RESOURCE_API, "PodMetrics", item)
        raise web.HTTPNotFound(text=f"no metrics for pod {name}")

    async def _external(self, request: web.Request) -> web.Response:
        metric, selects = request.match_info["name"], _selector(request)
        if metric not in _EXTERNAL_METRICS:
            raise web.HTTPNotFound(text=f"the metrics are {', '.join(_EXTERNAL_METRICS)}")
        items = []
        for item in self._samples(request):
            pod = item["metadata"]
            for container in item["containers"]:
                labels = {**pod["labels"], "pod": pod["name"], "name": container["name"]}
                if selects(labels):
                    items.append(
                        {
                            "metricName": metric,
                            "metricLabels": labels,
                            "timestamp": item["timestamp"],
                            "value": container["usage"][_EXTERNAL_METRICS[metric]],
                        }
                    )
        return _answer(_EXTERNAL_API, "ExternalMetricValueList", {"metadata": {}, "items": items})

    def _samples(self, request: web.Request) -> Iterator[Object]:
        if self.down:
            raise web.HTTPServiceUnavailable(text="the metrics API is down")
        now = self.clock()
        for pod in self._usage(request.match_info.get("namespace")):
            yield {
                "metadata": {"name": pod.name, "namespace": pod.namespace, "labels": pod.labels},
                # Fractions of a second make every read of a simulated pod a new sample.
                "timestamp": timestamp(pod.measured_at or now, micro=True),
                "window": "15s",
                "containers": [
                    {"name": name, "usage": _as_metrics_server_spells(*self.misread or used)}
                    for name, used in pod.containers.items()
                ],
            }


def _as_metrics_server_spells(millicores: int, memory: int) -> Object:
    return {
        "cpu": f"{millicores * 10**6}n",
        "memory": str(memory) if memory % 1024 else f"{memory // 1024}Ki",
    }


def _selector(request: web.Request) -> Callable[[Mapping[str, str]], bool]:
    try:
        return parse_selector(request.query.get("labelSelector", ""))
    except ValueError as error:
        raise web.HTTPBadRequest(text=str(error)) from error


def _discovery(group_version: str, kinds: Mapping[str, str]) -> web.Response:
    resources = [
        {"name": name, "kind": kind, "namespaced": True, "verbs": ["get", "list"]}
        for name, kind in kinds.items()
    ]
    return _answer("v1", "APIResourceList", {"groupVersion": group_version, "resources": resources})


def _answer(api_version: str, kind: str, body: Object) -> web.Response:
    encoded = msgspec.json.encode({"apiVersion": api_version, "kind": kind, **body})
    return web.Response(body=encoded, content_type="application/json")
