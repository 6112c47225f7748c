"""The processes, ports and scratch folder that a sandbox holds on this machine."""

import asyncio
import os
import random
import signal
import socket
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from plumb_sandbox.errors import SandboxError
from plumb_sandbox.waiting import eventually

# Its input closes however the parent ends, kill -9 included. It stands outside the group that it
# kills, so that the folder goes only once nothing can write to it.
_REAPER = 'read _; kill -s KILL -- "-$2" 2>/dev/null; rm -rf "$1"'
# Below the ephemeral range, so that no outgoing connection takes a port before its server does.
_PORTS = range(20000, 30000)


class Process:
    """A child whose output goes to a log file."""

    def __init__(self, child: subprocess.Popen[bytes], log: Path) -> None:
        self._child = child
        self.log = log
        self.pid = child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def signal(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    async def wait(self, timeout: float = 60) -> int:
        await eventually(
            lambda: self.exit_code is not None, timeout=timeout, what=f"{self.log.stem} to exit"
        )
        return self._child.returncode

    async def kill(self) -> None:
        self._child.kill()
        await self.wait()

    def tail(self, lines: int = 40) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:])

    def check_running(self) -> None:
        if self.exit_code is not None:
            raise SandboxError(f"{self.log.stem} exited with {self.exit_code}:\n{self.tail()}")

    async def until_ready(self, probe: Callable[[], Awaitable[object]]) -> None:
        """Wait for `probe` to hold; fail at once, with the log, if the process ends first."""

        async def ready() -> object:
            self.check_running()
            return await probe()

        try:
            await eventually(ready, timeout=120, what=f"{self.log.stem} to be ready")
        except TimeoutError as error:
            raise SandboxError(f"{error}\n{self.tail()}") from error


class Host:
    """Hands out processes and ports, and takes them all back on `close` or the parent's death."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="plumb-sandbox-"))
        # Only keeps the process group of all children in existence.
        leader = subprocess.Popen(
            ["/bin/sh", "-c", "read _"], stdin=subprocess.PIPE, process_group=0
        )
        self._group = leader.pid
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER, "plumb-sandbox-reaper", self.folder, str(self._group)],
            stdin=subprocess.PIPE,
            process_group=0,
        )
        self._children: list[subprocess.Popen[bytes]] = [leader]
        self._claims: list[socket.socket] = []

    def free_port(self) -> int:
        """A loopback TCP port that no other sandbox will pick while this one lives."""
        for port in random.SystemRandom().sample(_PORTS, 200):
            # Holding the UDP port of the same number is the lock between sandboxes.
            claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                claim.bind(("127.0.0.1", port))
                with socket.socket() as trial:
                    trial.bind(("127.0.0.1", port))
            except OSError:
                claim.close()
                continue
            self._claims.append(claim)
            return port
        raise SandboxError(f"No free port between {_PORTS.start} and {_PORTS.stop}.")

    def spawn(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Process:
        log = self.folder / f"{name}.log"
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self._environment(env or {}),
                process_group=self._group,
            )
        self._children.append(child)
        return Process(child, log)

    async def run(
        self, command: Sequence[str | Path], env: Mapping[str, str], stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """Run a command to its end without stalling the simulated nodes."""
        return await asyncio.to_thread(
            subprocess.run,
            command,
            input=stdin,
            capture_output=True,
            text=True,
            env=self._environment(env),
            process_group=self._group,
        )

    def _environment(self, own: Mapping[str, str]) -> dict[str, str]:
        # A killed child leaves its temporary files, such as its client's copy of the CA.
        return {**os.environ, "TMPDIR": str(self.folder), **own}

    def close(self) -> None:
        for child in self._children:
            child.kill()
        # The leader is collected last, so that the group's number cannot have been given out again.
        for child in self._children[1:]:
            child.wait()
        self._reaper.communicate()
        self._children[0].communicate()
        for claim in self._claims:
            claim.close()
