import asyncio
import contextlib
from unittest import mock

from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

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
# Hypothesis also draws on the constants of whichever of our modules a worker has imported so far.
mock.patch.object(providers, "is_local_module_file", lambda _: False).start()


def pytest_xdist_setupnodes():
    """Download before the workers start, and not on the time of whichever test comes first."""
    with contextlib.suppress(SandboxError):  # The tests that need the program try again, and tell.
        asyncio.run(install_all())
