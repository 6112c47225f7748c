"""The real kubelet still does what the recordings say. RECORD=1 writes them anew."""

import os

import pytest

from tests.support.kubelet.recording import as_plumb_reads, notes_of, record, recorded
from tests.support.kubelet.scenarios import SCENARIOS
from tests.support.stage import concurrent


@pytest.fixture(scope="module")
def updater():
    return None


@pytest.mark.parametrize("scenario", SCENARIOS)
@concurrent
async def test_the_real_kubelet(stage, scenario):
    notes, kubernetes = await notes_of(scenario, stage), stage.sandbox.kubernetes
    if os.environ.get("RECORD"):
        record(kubernetes, scenario.__name__, notes)
    assert as_plumb_reads(notes) == as_plumb_reads(recorded(kubernetes, scenario.__name__))
