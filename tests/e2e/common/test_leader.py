import asyncio
import contextlib

import pytest

from plumb_common.kube.client import Client
from plumb_common.kube.errors import NotLeaderError
from plumb_common.kube.leader import Candidate, Election
from plumb_common.runtime.tasks import background
from plumb_common.shard import Shard
from plumb_sandbox import eventually


@contextlib.asynccontextmanager
async def campaign(kubeconfig, election, name, history):
    async def work():
        history.append(f"{name} starts")
        try:
            await asyncio.Event().wait()
        finally:
            history.append(f"{name} stops")

    async with Client.connect(str(kubeconfig)) as client:
        candidate = Candidate(client, election)
        async with background(candidate.lead(work)):
            yield candidate, client


async def test_a_leader_that_is_cut_off_stops_before_its_rival_starts(sandbox, namespace, proxy):
    election, history = Election(namespace, "lease", 5, 3, 0.2), []
    async with campaign(proxy.kubeconfig, election, "first", history) as (_, client):
        await eventually(lambda: history)
        async with campaign(sandbox.kubeconfig, election, "second", history):
            proxy.hang()
            await eventually(lambda: "second starts" in history)
            assert history == ["first starts", "first stops", "second starts"]
            with pytest.raises(NotLeaderError):
                await client.request("POST", "/api/v1/namespaces", {})
        proxy.clear()
        await eventually(lambda: history[-1] == "first starts")


async def test_the_lease_is_released_at_shutdown(sandbox, namespace):
    election, history = Election(namespace, "lease", 3600, 60, 0.2), []
    for name in ("first", "second"):
        async with campaign(sandbox.kubeconfig, election, name, history):
            await eventually(lambda name=name: f"{name} starts" in history)
    lease = await sandbox.api.get("Lease", "lease", namespace)
    assert (lease["spec"]["holderIdentity"], lease["spec"]["leaseTransitions"]) == ("", 1)


async def test_shards_of_one_count_work_together_but_never_beside_another_count(sandbox, namespace):
    def shard(index, count):
        election = Election(namespace, "lease", 60, 30, 0.1, Shard(index, count))
        return campaign(sandbox.kubeconfig, election, f"{index}/{count}", history)

    async def renewal():
        return (await sandbox.api.get("Lease", "lease-1", namespace))["spec"]["renewTime"]

    history = []
    async with contextlib.AsyncExitStack() as new:
        async with shard(0, 1):
            await eventually(lambda: history)
            await new.enter_async_context(shard(1, 2))
            acquired = await eventually(renewal)
            await eventually(renewal, lambda now: now != acquired)
        await new.enter_async_context(shard(0, 2))
        await eventually(lambda: len(history) == 4)
        assert history[:2] == ["0/1 starts", "0/1 stops"]
        assert sorted(history[2:]) == ["0/2 starts", "1/2 starts"]
