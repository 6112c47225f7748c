"""The simulated kubelet answers as the real one did. `make test-node` holds the real one."""

from functools import partial

import pytest

from plumb_sandbox.binaries import KUBERNETES_VERSIONS
from tests.support.kubelet.playing import playing_all
from tests.support.kubelet.recording import as_plumb_reads, notes_of, recorded
from tests.support.kubelet.scenarios import SCENARIOS


async def play(scenario, stage):
    stage.script(resize_after=4)  # About as long as the real node takes, and too long to be missed.
    return await notes_of(scenario, stage)


PLAYS = {scenario: partial(play, scenario) for scenario in SCENARIOS}


@pytest.fixture(scope="module", params=KUBERNETES_VERSIONS)
async def played(request):
    return request.param, await playing_all(request.param, PLAYS.values())


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_the_simulated_kubelet(played, scenario):
    kubernetes, tasks = played
    real = recorded(kubernetes, scenario.__name__)
    assert as_plumb_reads(await tasks[PLAYS[scenario]]) == as_plumb_reads(real)
