"""Plays scenarios together on a simulated node like the real one."""

import asyncio

from plumb_sandbox import Sandbox
from plumb_sandbox.sandbox import cancel
from tests.support.node_stage import LIKE_THE_REAL_NODE, NodeStage
from tests.support.stage import PodWatch


async def playing_all(kubernetes, plays, prepare=None):
    """Return the finished task of each `play(stage)`. `prepare(sandbox)` comes before them all."""
    async with Sandbox(nodes=[LIKE_THE_REAL_NODE], kubernetes=kubernetes) as sandbox:
        watch = PodWatch()
        sandbox.cleanup.push_async_callback(cancel, asyncio.create_task(watch.run(sandbox.api)))
        if prepare:
            await prepare(sandbox)
        tasks = {}
        for number, play in enumerate(plays):
            stage = NodeStage(sandbox, await sandbox.create_namespace(f"play-{number}"), watch)
            tasks[play] = asyncio.create_task(play(stage))
        await asyncio.wait(tasks.values())
        return tasks
