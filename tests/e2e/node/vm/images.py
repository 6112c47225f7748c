"""Container images, as archives for containerd to import. No registry is involved."""

import shutil
import tempfile
from pathlib import Path

from tests.e2e.node.vm.cache import cached, run
from tests.e2e.node.vm.disk import SUITE, guest
from tests.support.chart import ROOT

GUEST_FILES = Path(__file__).with_name("guest")
WORKLOAD = "example.invalid/app:latest"
PLUMB = "example.invalid/plumb:latest"
_PYTHON_PACKAGES = "python3,python3-pip,python-is-python3,libstdc++6"  # numpy needs the last
_WORKLOAD_RECIPE = """
FROM scratch
COPY busybox /bin/busybox
COPY workload.sh /workload.sh
RUN ["/bin/busybox", "--install", "-s", "/bin"]
ENV PATH=/bin
CMD ["sleep", "inf"]
"""


def workload_image():
    """Busybox with the script that uses what a test asks for. It is the pause image too."""
    script = GUEST_FILES / "workload.sh"

    def build(folder):
        shutil.copy(script, folder)
        shutil.copy(guest() / "busybox", folder)
        (folder / "Dockerfile").write_text(_WORKLOAD_RECIPE)
        _build(folder, WORKLOAD, folder / "image.tar")

    recipe = _WORKLOAD_RECIPE.encode() + script.read_bytes()
    return cached("workload-image", recipe, build) / "image.tar"


def plumb_image():
    """The project's Dockerfile, on a Debian with Python in place of python:3.11-slim."""

    def build(folder):
        _build(
            ROOT,
            PLUMB,
            folder / "image.tar",
            f"--build-arg=PYTHON_IMAGE=docker-archive:{_python_image()}",
            # pip has to trust what this machine trusts, such as the CA of a mirror.
            "--volume=/etc/ssl/certs:/etc/ssl/certs:ro",
        )

    recipe = _PYTHON_PACKAGES.encode() + b"".join(path.read_bytes() for path in _build_context())
    return cached("plumb-image", recipe, build) / "image.tar"


def _build_context():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    kept = [ROOT / line[1:] for line in lines if line.startswith("!")]
    files = (file for path in (ROOT / "Dockerfile", *kept) for file in (path, *path.rglob("*")))
    return sorted(file for file in files if file.is_file() and "__pycache__" not in file.parts)


def _python_image():
    def build(folder):
        run(
            "mmdebstrap",
            "--variant=essential",
            f"--include={_PYTHON_PACKAGES}",
            *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")),
            SUITE,
            folder / "root.tar",
        )
        (folder / "Dockerfile").write_text("FROM scratch\nADD root.tar /\nENV PATH=/usr/bin\n")
        _build(folder, "example.invalid/python:latest", folder / "image.tar")
        (folder / "root.tar").unlink()

    return cached("python-image", f"{SUITE} {_PYTHON_PACKAGES}".encode(), build) / "image.tar"


def _build(context, name, archive, *options):
    # A chroot and a plain folder, so that buildah needs no runtime and leaves no mount or cgroup.
    with tempfile.TemporaryDirectory(dir=archive.parent) as store:
        buildah = ("buildah", f"--root={store}/root", f"--runroot={store}/run")
        buildah += ("--storage-driver=vfs",)
        run(*buildah, "build", "--isolation=chroot", f"--tag={name}", *options, context)
        run(*buildah, "push", name, f"docker-archive:{archive}:{name}")
