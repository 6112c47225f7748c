"""metrics.k8s.io and external.metrics.k8s.io, served through the API server's aggregation."""

import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import msgspec
from aiohttp import web

from plumb_sandbox.api import Api, Object
from plumb_sandbox.kubelet import Kubelet
from plumb_sandbox.pod import Pod
from plumb_sandbox.selectors import parse_selector
from plumb_sandbox.units import timestamp
from plumb_sandbox.waiting import eventually

_RESOURCE_API = "metrics.k8s.io/v1beta1"
_EXTERNAL_API = "external.metrics.k8s.io/v1beta1"
_EXTERNAL_METRICS = {"cpu_usage": "cpu", "memory_usage": "memory"}
_SERVICE = {"namespace": "kube-system", "name": "sandbox-metrics"}


async def register_aggregated(api: Api, port: int, *api_versions: str) -> None:
    """Have the API server pass these APIs on to a port of this machine, and wait until it does."""
    service = {"type": "ExternalName", "externalName": "localhost"}
    await api.create({"apiVersion": "v1", "kind": "Service", "metadata": _SERVICE, "spec": service})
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


class MetricsApi:
    """Set `down` to answer 503, or `clock` to choose the samples' timestamps."""

    def __init__(self, kubelet: Kubelet) -> None:
        self._kubelet = kubelet
        self.down = False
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
        self.down, self.clock = False, time.time

    async def start(self, api: Api, port: int, tls: ssl.SSLContext) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=tls).start()
        await register_aggregated(api, port, _RESOURCE_API, _EXTERNAL_API)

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
        # Fractions of a second make every read a new sample, however short the reader's interval.
        now, stamp = time.time(), timestamp(self.clock(), micro=True)
        for pod in self._kubelet.pods(request.match_info.get("namespace")):
            if containers := list(_usage(pod, now)):
                yield {
                    "metadata": {
                        "name": pod.name,
                        "namespace": pod.namespace,
                        "labels": pod.labels,
                    },
                    "timestamp": stamp,
                    "window": "15s",
                    "containers": containers,
                }


def _usage(pod: Pod, now: float) -> Iterator[Object]:
    for container in pod.containers:
        if container.started_at is not None and container.behaviour.metrics:
            cpu, memory = container.usage(now)
            # In metrics-server's spellings.
            usage = {
                "cpu": f"{cpu * 10**6}n",
                "memory": str(memory) if memory % 1024 else f"{memory // 1024}Ki",
            }
            yield {"name": container.name, "usage": usage}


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
