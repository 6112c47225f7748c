"""Installs conda packages, in a process of its own. The reason for a failure goes to stdout."""

import asyncio
import os
import platform
import signal
import sys
from pathlib import Path


async def _install(name: str, packages: list[str], prefix: Path) -> str:
    """Return what went wrong, or ""."""
    try:
        import rattler
        from rattler.exceptions import GatewayError, InstallerError, SolverError
    except ImportError:
        return f"Installing {name} needs the sandbox extra: pip install 'plumb-vpa[sandbox]'"

    channel = os.environ.get("PLUMB_SANDBOX_CHANNEL") or "conda-forge"
    downloads = prefix.with_name("downloads")
    instead = (
        f"Put {name} in a folder and set KUBEBUILDER_ASSETS to it (the sandbox needs etcd, "
        "kube-apiserver, kube-controller-manager and kube-scheduler), or run Plumb in a "
        "linux/amd64 container or virtual machine."
    )
    try:
        records = await rattler.solve(
            [channel],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads, show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=True)
    except SolverError:
        return f"{channel} has no {name} for {platform.system()} {platform.machine()}. {instead}"
    except (GatewayError, InstallerError) as error:
        return f"Cannot fetch {name} from {channel}: {error}\n{instead}"
    return ""


async def _main(name: str, prefix: str, *packages: str) -> None:
    problem = await _install(name, list(packages), Path(prefix))
    print(problem, end="", flush=True)
    # An orderly exit can crash, since rattler's threads may still call into the interpreter.
    os._exit(bool(problem))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, and ends this.
    asyncio.run(_main(*sys.argv[1:]))
