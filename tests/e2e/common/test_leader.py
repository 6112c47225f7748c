import asyncio
import contextlib

import pytest

from plumb_common.kube.client import Client
from plumb_common.kube.errors import NotLeaderError
from plumb_common.kube.leader import Candidate, Election
from plumb_common.runtime.tasks import background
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
