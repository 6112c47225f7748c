import asyncio

import pytest

from plumb_sandbox import ADMISSION, UPDATER
from tests.support import webhook
from tests.support.stage import Sweeps


@pytest.fixture(scope="module")
async def updater(api, launch_for_module, new_namespace):
    """The updater beside a working webhook."""
    service, _ = await asyncio.gather(
        launch_for_module(
            UPDATER,
            "--updater-interval=500ms",
            "--cluster-disruption-minimum=1000",
            "--resize-deferred-timeout=4s",
            # This one also runs while the simulated kubelet is merely slow to answer.
            "--resize-in-progress-timeout=15s",
            "--replacement-timeout=8s",
        ),
        launch_for_module(ADMISSION),
    )
    await webhook.until_sized(api, await webhook.sizable_pod(api, await new_namespace("probe")))
    return Sweeps(service)
