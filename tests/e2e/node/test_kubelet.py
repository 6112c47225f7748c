"""The real kubelet still does what the recordings say. RECORD=1 writes them anew."""

import os

import pytest

from tests.support.kubelet.recording import Run, as_plumb_reads, record, recorded
from tests.support.kubelet.scenarios import SCENARIOS
from tests.support.stage import concurrent


@pytest.fixture(scope="module")
def updater():
    return None


@pytest.mark.parametrize("play", SCENARIOS)
@concurrent
async def test_the_real_kubelet(stage, play):
    run, kubernetes = Run(stage), stage.sandbox.kubernetes
    await play(run)
    await stage.api.delete_all("Pod", stage.namespace)
    if os.environ.get("RECORD"):
        record(kubernetes, play.__name__, run.notes)
    assert as_plumb_reads(run.notes) == as_plumb_reads(recorded(kubernetes, play.__name__))
