"""Runs one of Plumb's three services as a real process and observes it from outside."""

import contextlib
import json
import signal
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from plumb_sandbox.api import Object
from plumb_sandbox.host import Host, Process
from plumb_sandbox.waiting import eventually

RECOMMENDER, UPDATER, ADMISSION = "vpa-recommender", "vpa-updater", "vpa-admission-controller"


class Metrics:
    """One scrape of /metrics."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.samples = [s for f in text_string_to_metric_families(text) for s in f.samples]

    def __contains__(self, name: str) -> bool:
        return any(sample.name == name for sample in self.samples)

    def value(self, name: str, /, **labels: str) -> float:
        """The sum of the series that have this name and these labels; 0 if there are none."""
        return sum(
            sample.value
            for sample in self.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


class Service:
    process: Process

    def __init__(
        self,
        host: Host,
        program: str,
        flags: Sequence[str],
        kubeconfig: Path,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._host = host
        self._env = env
        self.program = program
        self.port = host.free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        # The caller's flags come last, so they win.
        self.flags = [f"--kubeconfig={kubeconfig}", f"--address=127.0.0.1:{self.port}"]
        if program == ADMISSION:
            self.webhook_port = host.free_port()
            self.flags += [
                f"--port={self.webhook_port}",
                "--bind-address=127.0.0.1",
                "--register-by-url",
                "--webhook-address=https://127.0.0.1",
                f"--webhook-port={self.webhook_port}",
            ]
        self.flags += flags

    async def start(self, *, wait: bool = True) -> Self:
        command = [str(Path(sysconfig.get_path("scripts")) / self.program), *self.flags]
        self.process = self._host.spawn(f"{self.program}-{self.port}", command, self._env)
        if wait:
            await self.wait_ready()
        return self

    async def wait_ready(self) -> None:
        async def ready() -> bool:
            return (await self.get("/ready"))[0] == 200

        await self.process.until_ready(ready)

    async def stop(self) -> int:
        """SIGTERM, and the exit code."""
        self.process.signal(signal.SIGTERM)
        self.resume()
        return await self.process.wait()

    async def kill(self) -> None:
        await self.process.kill()

    def pause(self) -> None:
        self.process.signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.process.signal(signal.SIGCONT)

    async def restart(self, *more_flags: str) -> None:
        """Stop, unless already ended, and start again on the same ports and log."""
        await self.stop()
        self.flags += more_flags
        await self.start()

    async def get(self, path: str) -> tuple[int, str]:
        async with aiohttp.request("GET", self.url + path) as response:
            return response.status, await response.text()

    async def metrics(self) -> Metrics:
        return Metrics((await self.get("/metrics"))[1])

    async def metric(self, name: str, /, **labels: str) -> float:
        return (await self.metrics()).value(name, **labels)

    async def passes(self) -> int:
        prefix = self.program.replace("-", "_")
        return int(await self.metric(f"{prefix}_execution_latency_seconds_count", step="total"))

    async def wait_passes(self, count: int = 2, *, timeout: float = 90) -> None:
        """Wait for `count` more passes to finish. The first may have begun before this call."""
        goal = await self.passes() + count
        await eventually(
            self.passes,
            lambda done: done >= goal,
            timeout=timeout,
            what=f"pass {goal} of {self.program}",
        )

    def log_text(self) -> str:
        return self.process.log.read_text(errors="replace")

    def logs(self, **fields: object) -> list[Object]:
        """The JSON log lines that have these fields, such as `level="error"`."""
        records = []
        for line in self.log_text().splitlines():
            if line.startswith("{"):
                # The last line may be half written.
                with contextlib.suppress(json.JSONDecodeError):
                    records.append(json.loads(line))
        return [record for record in records if fields.items() <= record.items()]
