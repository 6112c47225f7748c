import asyncio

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
