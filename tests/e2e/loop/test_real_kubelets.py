"""The scenarios that the real node showed Plumb to need, on simulated nodes of both versions."""

import pytest

from plumb_sandbox.binaries import KUBERNETES_VERSIONS
from tests.support.kubelet.playing import playing_all
from tests.support.kubelet.with_plumb import NODE_KILLS, OOM_KILLS, PAGE_CACHE, launch_plumb

CASES = [*OOM_KILLS, *PAGE_CACHE, *NODE_KILLS]


@pytest.fixture(scope="module", params=KUBERNETES_VERSIONS)
async def outcomes(request):
    async def prepare(sandbox):
        await launch_plumb(sandbox, sandbox.launch, await sandbox.create_namespace("probe"))

    return await playing_all(request.param, [case.values[0] for case in CASES], prepare)


@pytest.mark.parametrize("play", CASES)
async def test_plumb(outcomes, play):
    await outcomes[play]
