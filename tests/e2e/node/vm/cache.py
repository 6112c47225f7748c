"""Things that take minutes to build, kept until their recipe changes."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
import time

from plumb_sandbox import SandboxError
from plumb_sandbox.binaries import cache_folder


def cached(name, recipe, build):
    """The folder that `build(folder)` fills. `recipe` is the bytes that its result depends on."""
    home = cache_folder() / "node"
    home.mkdir(parents=True, exist_ok=True)
    folder = home / f"{name}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    with (home / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".built").exists():
            for outdated in home.glob(f"{name}-*"):
                shutil.rmtree(outdated)
            folder.mkdir()
            print(f"==> Building the {name} in {folder}", file=sys.stderr)
            began = time.monotonic()
            build(folder)
            (folder / ".built").touch()
            print(f"==> Built the {name} in {time.monotonic() - began:.0f} s", file=sys.stderr)
    return folder


def run(*command):
    """Run one step of a build, with its output shown as progress."""
    if code := subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
        raise SandboxError(f"{command[0]} exited with {code}; its output is above.")
