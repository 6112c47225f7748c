import asyncio
import contextlib

from hypothesis import HealthCheck, settings

from plumb_sandbox import SandboxError
from plumb_sandbox.binaries import install_all

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "plumb",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("plumb")


def pytest_xdist_setupnodes():
    """Download before the workers start, and not on the time of whichever test comes first."""
    with contextlib.suppress(SandboxError):  # The tests that need the program try again, and tell.
        asyncio.run(install_all())
