"""Floods the webhook with reviews while pods are created through the real API server."""

import asyncio
import itertools
import os
import time

from bench.clusters import real_cluster
from bench.population import Population
from bench.reviews import Caller, review_request, spread
from bench.services import resident_mi, start_service
from plumb_sandbox import Api, Object, eventually

_CREATION_PAUSE = 0.05


async def flood(workloads: int, reviews: int, connections: int) -> Object:
    population = Population(workloads)
    pods = [population.new_pod(workload, 0) for workload in population.workloads]
    known = itertools.cycle([review_request(pod) for pod in pods])
    # Each of these has an owner that is in no cache, and that the webhook has to ask about.
    strangers = (review_request(population.new_pod(0, n)) for n in itertools.count(1))
    async with real_cluster(population) as (site, api):
        await start_service(site, "recommender")
        webhook = await start_service(site, "webhook")
        await eventually(lambda: _create(api, pods[0]), timeout=180, what="a resized pod")
        caller = Caller(webhook.webhook_port, site.credentials.client_context())
        results = {}
        for name, requests in (("known_owners", known), ("unknown_owners", strangers)):
            shed, began = await webhook.metric("plumb_admission_shed_total"), time.monotonic()
            bounded = itertools.islice(requests, reviews)
            sending = asyncio.create_task(caller.send(bounded, connections=connections))
            creations, resized = [], 0
            while not sending.done():
                asked = time.monotonic()
                resized += await _create(api, pods[0])
                creations.append(time.monotonic() - asked)
                await asyncio.wait([sending], timeout=_CREATION_PAUSE)
            answered = sending.result().seconds
            results[name] = {
                "reviews_a_second": len(answered) / (time.monotonic() - began),
                "reviews_shed": await webhook.metric("plumb_admission_shed_total") - shed,
                **{f"review_{key}": value for key, value in spread(answered).items()},
                "pods_created": len(creations),
                "pods_resized": resized,
                **{f"pod_creation_{key}": value for key, value in spread(creations).items()},
                "peak_resident_mi": resident_mi(webhook.process, peak=True),
                "load_average": os.getloadavg()[0],
            }
    return results


async def _create(api: Api, pod: Object) -> bool:
    """Return whether the webhook resized it."""
    created = await api.create(pod)
    return "vpaUpdates" in created["metadata"]["annotations"]
