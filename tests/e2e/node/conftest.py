"""The end-to-end fixtures, on the real node. `make test-node` runs this folder."""

import os

import pytest

from tests.e2e.node.vm.sandbox import NodeSandbox
from tests.e2e.node.vm.stage import RealStage
from tests.support import webhook
from tests.support.kubelet.with_plumb import launch_plumb
from tests.support.stage import Sweeps


@pytest.fixture(scope="session")
async def sandbox():
    async with NodeSandbox(os.environ["KUBERNETES"]) as running:
        yield running


@pytest.fixture(scope="module")
def stage_class():
    return RealStage


@pytest.fixture(scope="module")
async def updater(sandbox, launch_for_module, new_namespace):
    """Plumb runs beside the tests: under emulation it would take minutes to start."""
    yield Sweeps(await launch_plumb(sandbox, launch_for_module, await new_namespace("probe")))
    await sandbox.api.delete(*webhook.CONFIGURATION)
    await sandbox.api.delete(*webhook.LEASE)
    await sandbox.api.delete(*webhook.SECRET)
