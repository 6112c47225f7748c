"""A real Prometheus beside the sandbox, which can be given a past."""

import base64
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Self

import aiohttp
import yaml

from plumb_sandbox.api import Object
from plumb_sandbox.binaries import binary
from plumb_sandbox.errors import ApiError
from plumb_sandbox.host import Host, Process
from plumb_sandbox.remote_write import Samples, write_request

# Prometheus takes passwords only as bcrypt hashes, which the standard library cannot make.
USERNAME, PASSWORD = "plumb", "sandbox"
_PASSWORD_HASH = "$2b$04$i0E9WeC//WSD5JO6B7KcuuLJQwJ.anMFDaznVhj8DR399ho1t0Zk."

# A constant, or a function of Unix time.
Curve = float | Callable[[float], float]


class Prometheus:
    """`scrape` maps job names to loopback ports; `jobs` are whole scrape configs."""

    process: Process

    def __init__(
        self,
        host: Host,
        *,
        scrape: Mapping[str, Sequence[int]] | None = None,
        jobs: Sequence[Object] = (),
        rules: Sequence[Object] = (),
        basic_auth: bool = False,
    ) -> None:
        self._host = host
        self._address = f"127.0.0.1:{host.free_port()}"
        self.url = f"http://{self._address}"
        self._folder = host.folder / f"prometheus-{self._address.partition(':')[2]}"
        self._folder.mkdir()
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [
                {
                    "job_name": job,
                    "static_configs": [{"targets": [f"127.0.0.1:{p}" for p in ports]}],
                }
                for job, ports in (scrape or {}).items()
            ]
            + list(jobs),
        }
        users = {USERNAME: _PASSWORD_HASH} if basic_auth else {}
        for name, content in (
            ("config.yaml", config),
            ("rules.yaml", {"groups": list(rules)}),
            ("web.yaml", {"basic_auth_users": users}),
        ):
            (self._folder / name).write_text(yaml.safe_dump(content))

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def start(self) -> None:
        command = [
            str(await binary("prometheus")),
            f"--config.file={self._folder / 'config.yaml'}",
            f"--web.config.file={self._folder / 'web.yaml'}",
            f"--web.listen-address={self._address}",
            "--web.enable-remote-write-receiver",
            f"--storage.tsdb.path={self._folder / 'data'}",
            # Samples are accepted as far back as half a block.
            "--storage.tsdb.min-block-duration=180d",
            "--storage.tsdb.max-block-duration=180d",
            "--storage.tsdb.retention.time=1y",
        ]
        self.process = self._host.spawn(self._folder.name, command)
        await self.process.until_ready(lambda: self.get("status/runtimeinfo"))

    async def stop(self) -> None:
        await self.process.kill()

    async def get(self, endpoint: str, **params: str) -> Any:
        """The `data` of an endpoint under /api/v1/, such as `rules` or `alerts`."""
        async with self._request("GET", endpoint, params=params) as response:
            if not response.ok:
                raise ApiError(response.status, await response.text())
            return (await response.json())["data"]

    async def query(self, promql: str) -> list[Object]:
        return list((await self.get("query", query=promql))["result"])

    async def load(self, name: str, labels: Mapping[str, str], samples: Samples) -> None:
        """Add (Unix seconds, value) samples to a series, oldest first and at most 90 days old."""
        body = write_request({"__name__": name, **labels}, samples)
        async with self._request("POST", "write", data=body) as response:
            if not response.ok:
                raise ApiError(response.status, await response.text())

    async def load_usage(
        self,
        labels: Mapping[str, str],
        *,
        cores: Curve,
        memory: Curve,
        days: float,
        end: float | None = None,
        step: float = 60,
    ) -> None:
        """Give one container cAdvisor's CPU counter and working set for the `days` up to `end`."""
        end = end or time.time()
        times = [end - back * step for back in range(int(days * 86400 / step), -1, -1)]
        spent = itertools.accumulate(_value(cores, at) * step for at in times)
        used = (_value(memory, at) for at in times)
        await self.load("container_cpu_usage_seconds_total", labels, zip(times, spent, strict=True))
        await self.load("container_memory_working_set_bytes", labels, zip(times, used, strict=True))

    def _request(
        self, method: str, endpoint: str, **options: Any
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        secret = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
        headers = {"Authorization": f"Basic {secret}"}
        return aiohttp.request(method, f"{self.url}/api/v1/{endpoint}", headers=headers, **options)


def _value(curve: Curve, at: float) -> float:
    return curve(at) if callable(curve) else curve
