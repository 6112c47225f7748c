"""The end-to-end fixtures, on the real node. `make test-node` runs this folder."""

import os

import pytest

from tests.e2e.node.vm.sandbox import NodeSandbox
from tests.e2e.node.vm.stage import RealStage


@pytest.fixture(scope="session")
async def sandbox():
    async with NodeSandbox(os.environ["KUBERNETES"]) as running:
        yield running


@pytest.fixture(scope="module")
def stage_class():
    return RealStage
