"""The guest's kernel and root disk: Debian with containerd, and no systemd."""

import shutil

from tests.e2e.node.vm.cache import cached, run

SUITE = "bookworm"
_PACKAGES = (
    "linux-image-cloud-amd64,containerd,runc,containernetworking-plugins,"
    "iproute2,iptables,kmod,busybox-static"
)
# Whatever differs between runs is on a second disk, so that this one is built only once.
_INIT = "#!/bin/sh\nmount -o ro /dev/vdb /mnt && exec /bin/sh /mnt/init.sh\n"


def guest():
    """A folder with `kernel`, `initrd`, `root.ext4` and a static `busybox`."""
    return cached("guest", repr((SUITE, _PACKAGES, _INIT)).encode(), _build)


def _build(folder):
    root = folder / "root"
    run("mmdebstrap", "--variant=minbase", f"--include={_PACKAGES}", SUITE, root)
    (root / "init").write_text(_INIT)
    (root / "init").chmod(0o755)
    shutil.copy(next(root.glob("boot/vmlinuz-*")), folder / "kernel")
    shutil.copy(next(root.glob("boot/initrd.img-*")), folder / "initrd")
    shutil.copy(root / "bin/busybox", folder / "busybox")
    make_disk(root, folder / "root.ext4", "16G")
    shutil.rmtree(root)


def make_disk(content, disk, size):
    run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", content, disk, size)
