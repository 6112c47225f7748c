import asyncio

import pytest

from plumb_sandbox import ADMISSION, RECOMMENDER, UPDATER
from tests.support import webhook
from tests.support.loop import launch_quick
from tests.support.stage import Sweeps


@pytest.fixture(scope="module")
async def services(api, launch_for_module, new_namespace):
    flags = {RECOMMENDER: ["--checkpoints-gc-interval=1s"], UPDATER: [], ADMISSION: []}
    started = await asyncio.gather(
        *(launch_quick(launch_for_module, name, *more) for name, more in flags.items())
    )
    probe = await webhook.sizable_pod(api, await new_namespace("probe"))
    await webhook.until_sized(api, probe)
    return dict(zip(flags, started, strict=True))


@pytest.fixture(scope="module")
def updater(services):
    return Sweeps(services[UPDATER])
