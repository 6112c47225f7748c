"""Finds the sandbox's programs, installing them from conda-forge on first use."""

import asyncio
import fcntl
import os
import subprocess
import sys
from pathlib import Path

from plumb_sandbox.errors import SandboxError

KUBERNETES_VERSION = "1.34"
KUBERNETES_VERSIONS = ("1.33", KUBERNETES_VERSION)

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
# Program -> (folder in the cache, packages). {} stands for the version of Kubernetes.
_SOURCES = {
    **dict.fromkeys(CONTROL_PLANE, ("kubernetes-{}", ("kubernetes-server {}.*", "etcd >=3.4"))),
    "kubelet": ("kubelet-{}", ("kubernetes-node {}.*",)),
    "kubectl": ("kubectl-{}", ("kubernetes-client {}.*",)),
    "helm": ("helm", ("kubernetes-helm",)),
    "helm3": ("helm3", ("kubernetes-helm 3.*",)),
    "prometheus": ("prometheus", ("prometheus >=2.33",)),
    "docker-compose": ("docker-compose", ("docker-compose",)),
}
_EXECUTABLES = {"helm3": "helm"}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plumb"


async def binary(name: str, kubernetes: str = KUBERNETES_VERSION) -> Path:
    """The path of a program: from $KUBEBUILDER_ASSETS if it is there, else from the cache."""
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if assets and kubernetes == KUBERNETES_VERSION and (Path(assets) / name).is_file():
        return Path(assets).absolute() / name
    folder, packages = _SOURCES[name]
    folder, packages = folder.format(kubernetes), tuple(p.format(kubernetes) for p in packages)
    prefix = cache_folder() / folder
    installed = prefix / ".installed"
    if not installed.exists():
        try:
            prefix.mkdir(parents=True, exist_ok=True)
            lock = prefix.with_name(f"{folder}.lock").open("w")
        except OSError as error:
            raise SandboxError(
                f"Cannot write to {prefix}: {error.strerror}. Set XDG_CACHE_HOME to another folder."
            ) from error
        with lock:
            await _acquire(lock.fileno())
            if not installed.exists():
                await _install(name, packages, prefix, lock.fileno())
                installed.touch()
    return prefix / "bin" / _EXECUTABLES.get(name, name)


async def install_all() -> None:
    """Install what the tests on simulated nodes need."""
    for name in ("kubectl", "helm", "prometheus", "docker-compose"):
        await binary(name)
    for kubernetes in KUBERNETES_VERSIONS:
        await binary("kube-apiserver", kubernetes)


async def _acquire(lock: int) -> None:
    # Polled, since a thread blocked in flock would outlast Ctrl-C.
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            await asyncio.sleep(0.2)


async def _install(name: str, packages: tuple[str, ...], prefix: Path, lock: int) -> None:
    command = (sys.executable, "-P", "-m", "plumb_sandbox.download", name, str(prefix), *packages)
    # The child holds the lock too, in case it outlives this process.
    child = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, pass_fds=[lock])
    try:
        problem, _ = await child.communicate()
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode:
        raise SandboxError(problem.decode() or f"Installing {name} ended with {child.returncode}.")
