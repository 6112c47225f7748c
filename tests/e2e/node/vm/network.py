"""The link between the tests and the guest, inside a network namespace that has nothing else."""

import subprocess

from plumb_sandbox import SandboxError

HOST, GUEST, PODS = "10.77.0.1", "10.77.0.2", "10.78.0.0/24"
API_SERVICE = "10.96.0.1"
KUBELET = f"{GUEST}:10255"
TAP = "guest"

_SET_UP = f"""
link set lo up
tuntap add {TAP} mode tap
address add {HOST}/24 dev {TAP}
link set {TAP} up
route add {PODS} via {GUEST}
"""


def set_up():
    # Only in a new namespace is every link down, loopback included.
    if subprocess.check_output(["ip", "link", "show", "up"]):
        raise SandboxError("The real node needs a network namespace of its own: make test-node")
    subprocess.run(["ip", "-batch", "-"], input=_SET_UP, text=True, check=True)
