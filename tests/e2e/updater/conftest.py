import asyncio

import pytest

from plumb_sandbox import ADMISSION, UPDATER
from plumb_sandbox.sandbox import cancel
from tests.support import webhook
from tests.support.stage import PodWatch, Stage, Sweeps


@pytest.fixture(scope="module")
async def pod_watch(api):
    watch = PodWatch()
    running = asyncio.create_task(watch.run(api))
    yield watch
    await cancel(running)


@pytest.fixture
def stage(sandbox, namespace, pod_watch):
    return Stage(sandbox, namespace, pod_watch)


@pytest.fixture(scope="module")
async def updater(api, launch_for_module, new_namespace):
    """The updater beside a working webhook."""
    service, _ = await asyncio.gather(
        launch_for_module(
            UPDATER,
            "--updater-interval=500ms",
            "--cluster-disruption-minimum=1000",
            "--resize-deferred-timeout=4s",
            "--resize-in-progress-timeout=4s",
            "--replacement-timeout=8s",
        ),
        launch_for_module(ADMISSION),
    )
    await webhook.until_sized(api, await webhook.sizable_pod(api, await new_namespace("probe")))
    return Sweeps(service)


@pytest.fixture(scope="module")
async def scenarios(request, sandbox, new_namespace, pod_watch, updater):
    """Start every selected `concurrent` test of the module."""

    async def play(item):
        namespace = await new_namespace(item.name.removeprefix("test_"))
        params = item.callspec.params if hasattr(item, "callspec") else {}
        await item.function.scenario(Stage(sandbox, namespace, pod_watch, updater), **params)

    tasks = {
        item.nodeid: asyncio.create_task(play(item))
        for item in request.session.items
        if item.module is request.module and hasattr(item.function, "scenario")
    }
    yield tasks
    for task in tasks.values():
        task.cancel()
    await asyncio.gather(*tasks.values(), return_exceptions=True)
