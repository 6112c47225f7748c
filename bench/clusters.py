"""The two places where services meet a Population: a real API server, and a replayed one."""

import asyncio
import contextlib
import itertools
import sys
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import msgspec

from bench.population import CHECKPOINTS, VPAS, Population
from bench.replay import METRICS_API, Replay
from plumb_sandbox import Api, Object, eventually, install_crd
from plumb_sandbox.control_plane import ControlPlane
from plumb_sandbox.crds import definitions
from plumb_sandbox.credentials import Credentials
from plumb_sandbox.host import Host
from plumb_sandbox.metrics_api import register_aggregated

# Where kube-apiserver keeps each resource in etcd, below /registry.
_PREFIXES = {
    **{plural: plural for plural in ("namespaces", "deployments", "replicasets", "pods")},
    **{plural: f"autoscaling.k8s.io/{plural}" for plural in (VPAS, CHECKPOINTS)},
    "nodes": "minions",
}
_PUTS_PER_TRANSACTION = 50


@dataclass(frozen=True)
class Site:
    """What a service needs in order to run."""

    host: Host
    credentials: Credentials
    kubeconfig: Path


@contextlib.asynccontextmanager
async def replayed_cluster(replay: Replay) -> AsyncIterator[Site]:
    with contextlib.closing(Host()) as host:
        credentials, port = Credentials(host.folder), host.free_port()
        kubeconfig = credentials.kubeconfig("replay", f"https://127.0.0.1:{port}", "unchecked")
        async with replay.serving(port, credentials.server_context()):
            yield Site(host, credentials, kubeconfig)


@contextlib.asynccontextmanager
async def real_cluster(population: Population) -> AsyncIterator[tuple[Site, Api]]:
    """The sandbox's etcd and API server, new each time. No controller runs, so nothing drifts."""
    with contextlib.closing(Host()) as host:
        credentials, metrics_port = Credentials(host.folder), host.free_port()
        plane = ControlPlane(host, credentials, {}, ["--disable-admission-plugins=ServiceAccount"])
        api = plane.api
        usage = (len(population.workloads), metrics_port, credentials.certificate, credentials.key)
        command = [sys.executable, "-m", "bench.metrics_server", *map(str, usage)]
        host.spawn("metrics-server", command, {"PYTHONPATH": str(Path(__file__).parents[1])})
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(api.close)
            await plane.start_etcd()
            await _seed(plane.etcd_url, population)
            await plane.start_api_server()
            await asyncio.gather(*(install_crd(api, crd) for crd in definitions()))
            await register_aggregated(api, metrics_port, METRICS_API)
            yield Site(host, credentials, plane.kubeconfig), api


async def _seed(etcd: str, population: Population) -> None:
    """Write straight to etcd, which takes seconds where the API server would take minutes."""
    puts = _puts(population)
    async with aiohttp.ClientSession(etcd, raise_for_status=True) as session:

        async def commit(batch: list[Object]) -> bytes:
            async with session.post(
                "/v3/kv/txn", data=msgspec.json.encode({"success": batch})
            ) as r:
                return await r.read()

        await eventually(lambda: commit([]), what="etcd")
        while batch := list(itertools.islice(puts, _PUTS_PER_TRANSACTION)):
            await commit(batch)


def _puts(population: Population) -> Iterator[Object]:
    for plural, prefix in _PREFIXES.items():
        for item in population.objects(plural):
            parts = (
                "/registry",
                prefix,
                item["metadata"].get("namespace"),
                item["metadata"]["name"],
            )
            key = "/".join(filter(None, parts)).encode()
            yield {"requestPut": {"key": key, "value": msgspec.json.encode(item)}}
