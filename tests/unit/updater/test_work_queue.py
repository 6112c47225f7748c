import asyncio

import uvloop

from plumb_updater.work_queue import WorkQueue


async def take(queue, **options):
    async with queue.take(**options) as key:
        return key


async def test_urgent_keys_go_first_and_repeats_merge():
    queue = WorkQueue()
    for key in "abca":
        queue.add(key)
    queue.add_after("d", 3600)
    queue.add_after("d", 0)
    queue.add("c", urgent=True)
    assert [await take(queue) for _ in range(4)] == ["c", "a", "b", "d"]


async def test_a_key_has_one_worker_at_a_time_and_no_wake_up_is_lost():
    queue = WorkQueue()
    queue.add("a")
    async with queue.take():
        queue.add("b")
        queue.add("a", urgent=True)
        rescuer = asyncio.create_task(take(queue, urgent_only=True))
        await asyncio.sleep(0)
        assert not rescuer.done()
    assert await rescuer == "a"


def test_an_overdue_key_can_be_hurried_again_on_the_loop_that_services_use():
    async def hurried():
        queue = WorkQueue()
        queue.add_after("a", 0)
        queue.add_after("a", 60, urgent=True)
        async with queue.take(urgent_only=True) as key:
            return key

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        assert runner.run(hurried()) == "a"
