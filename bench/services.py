"""Starts Plumb's or the peer's services, and reads what they cost from the kernel."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from bench.clusters import Site
from plumb_sandbox import ADMISSION, RECOMMENDER, UPDATER, Service
from plumb_sandbox.host import Process

PROGRAMS = {"recommender": RECOMMENDER, "updater": UPDATER, "webhook": ADMISSION}
_LIFTED = ("--kube-api-qps=10000", "--kube-api-burst=10000")
# The replayed server keeps no Leases or webhook configurations.
REPLAY_FLAGS = {
    "recommender": (),
    "updater": ("--use-admission-controller-status=false",),
    "webhook": ("--register-webhook=false",),
}
_UNREGISTERED = "Withholding the status Lease"


@dataclass(frozen=True)
class Trio:
    processes: dict[str, Process]
    metrics_ports: list[int]
    webhook_port: int

    async def scrape(self) -> None:
        for port in self.metrics_ports:
            url = f"http://127.0.0.1:{port}/metrics"
            async with aiohttp.request("GET", url, raise_for_status=True) as response:
                await response.read()

    def cpu_seconds(self) -> dict[str, float]:
        return {role: cpu_seconds(process) for role, process in self.processes.items()}

    def resident_mi(self) -> dict[str, float]:
        return {role: resident_mi(process) for role, process in self.processes.items()}


def cpu_seconds(process: Process) -> float:
    process.check_running()
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mi(process: Process, *, peak: bool = False) -> float:
    process.check_running()
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) / 1024


def check_log(service: Service) -> None:
    records = service.logs(level="error") + service.logs(level="warning")
    if complaints := [each for each in records if each["msg"] != _UNREGISTERED]:
        raise RuntimeError(f"{service.program} did not run cleanly: {complaints[:3]}")


def _tls_flags(site: Site) -> list[str]:
    return [
        f"--tls-cert-file={site.credentials.certificate}",
        f"--client-ca-file={site.credentials.certificate}",
        f"--tls-private-key={site.credentials.key}",
    ]


async def start_service(site: Site, role: str, *flags: str) -> Service:
    """Start one of Plumb's services without waiting for it."""
    own = _tls_flags(site) if role == "webhook" else []
    service = Service(site.host, PROGRAMS[role], [*own, *flags], site.kubeconfig)
    return await service.start(wait=False)


async def start_plumb(site: Site) -> Trio:
    services = {role: await start_service(site, role) for role in PROGRAMS}
    processes = {role: service.process for role, service in services.items()}
    ports = [service.port for service in services.values()]
    return Trio(processes, ports, services["webhook"].webhook_port)


def only_loopback() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


async def start_peer(folder: Path, site: Site) -> Trio:
    if not only_loopback():
        raise RuntimeError("the peer listens on every interface, so it needs a network of its own")
    port, processes = site.host.free_port(), {}
    metrics_ports = {role: site.host.free_port() for role in PROGRAMS}
    webhook = [
        *_tls_flags(site),
        f"--port={port}",
        "--register-by-url",
        "--webhook-address=https://127.0.0.1",
        f"--webhook-port={port}",
    ]
    for role, program in PROGRAMS.items():
        command = [
            str(folder / program.removeprefix("vpa-")),
            f"--kubeconfig={site.kubeconfig}",
            f"--address=127.0.0.1:{metrics_ports[role]}",
            *_LIFTED,
            *(webhook if role == "webhook" else ()),
        ]
        processes[role] = site.host.spawn(f"peer-{role}", command)
    return Trio(processes, list(metrics_ports.values()), port)
