"""Rolls out every workload again and again, and follows the services' memory."""

import asyncio

from bench.clusters import replayed_cluster
from bench.population import Population
from bench.replay import Replay
from bench.reviews import Caller, review_request
from bench.services import REPLAY_FLAGS, check_log, resident_mi, start_service
from plumb_sandbox import Object

_INTERVALS = {"recommender": ["--recommender-interval=2s"], "updater": ["--updater-interval=2s"]}
_READINGS = 6


async def soak(workloads: int, rounds: int) -> Object:
    population = Population(workloads)
    replay = Replay(population)
    async with replayed_cluster(replay) as site:
        services = {
            role: await start_service(site, role, *flags, *_INTERVALS.get(role, ()))
            for role, flags in REPLAY_FLAGS.items()
        }
        await asyncio.gather(*(service.wait_ready() for service in services.values()))
        caller = Caller(services["webhook"].webhook_port, site.credentials.client_context())
        results: Object = {role: {} for role in services}
        for done in range(rounds + 1):
            if done:
                for workload in population.workloads:
                    await replay.roll_out(workload)
                    await asyncio.sleep(0)
                # The recommender takes in new pods only in a pass.
                await services["recommender"].wait_passes(1)
                pods = (population.new_pod(workload, done) for workload in population.workloads)
                await caller.send(map(review_request, pods), connections=4)
            if done % max(rounds // _READINGS, 1) == 0:
                for role, service in services.items():
                    reading = f"resident_mi_after_{done * population.pods}_new_pods"
                    results[role][reading] = resident_mi(service.process)
        for service in services.values():
            check_log(service)
            await service.kill()
    return results
