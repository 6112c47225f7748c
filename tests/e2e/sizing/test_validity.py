"""A patch never makes a pod invalid. The real API server is the judge."""

import asyncio
import random
from collections import Counter

import pytest

from plumb_common.objects.pod_wire import PODS
from plumb_common.sizing.annotations import boosted_containers
from plumb_common.sizing.patch import resource_patch
from plumb_common.sizing.result import AdjustmentReason, Purpose
from plumb_sandbox import ApiError, eventually
from tests.support import manifests, odd_pods, records
from tests.support.cluster import resources_of

NAMESPACES = 24 * odd_pods.EXAMPLES_FACTOR


async def refusal(call):
    try:
        await call
    except ApiError as error:
        if error.status not in (403, 422):
            raise
        return error.message
    return ""


async def odd_namespace(api, new_namespace, context, rng):
    namespace = await new_namespace("odd")
    for manifest in odd_pods.odd_limit_ranges(rng, namespace):
        if not await refusal(api.create(manifest, dry_run=True)):
            # The LimitRanger's cache may lag, but it would only refuse and default less.
            context.limit_ranges.put(
                records.decoded(context.limit_ranges.kind, await api.create(manifest))
            )
    if rng.random() < 0.4:
        await api.create(odd_pods.odd_quota(rng, namespace))
        await read_quotas(api, context, namespace)
    return namespace


async def read_quotas(api, context, namespace):
    quotas = await eventually(
        lambda: api.list("ResourceQuota", namespace),
        lambda found: all(quota["status"].get("used") for quota in found),
    )
    for quota in quotas:
        context.capacity.quotas.put(records.decoded(context.capacity.quotas.kind, quota))


@pytest.fixture(scope="module")
async def namespaces(api, new_namespace, sizer):
    rngs = (random.Random(seed) for seed in range(NAMESPACES))
    return [await odd_namespace(api, new_namespace, sizer.context, rng) for rng in rngs]


async def in_each(namespaces, check):
    """Run `check(namespace, rng)` a few at a time, each with its own seed."""
    few = asyncio.Semaphore(4)

    async def run(seed, namespace):
        async with few:
            await check(namespace, random.Random(f"{check.__name__} {seed}"))

    await asyncio.gather(*(run(*each) for each in enumerate(namespaces)))


async def test_a_pod_that_is_accepted_unpatched_is_accepted_patched(api, sizer, namespaces):
    seen, failures = Counter(), []

    async def admit(namespace, rng):
        for number in range(25):
            key = namespace, f"dry-{number}"
            pod = odd_pods.odd_pod(rng, *key)
            autoscaler = odd_pods.odd_autoscaler(rng, pod, boost=rng.random() < 0.3)
            if await refusal(api.create(pod, dry_run=True)):
                continue
            sizer.autoscalers[key] = autoscaler
            if message := await refusal(api.create(pod, dry_run=True)):
                failures.append((key, message, sizer.sizings[key]))
            sizing = sizer.sizings[key]
            seen.update({"changed": sizing.changed})
            seen.update({step.reason for step in sizing.adjustments})

    await in_each(namespaces, admit)
    assert not failures
    assert seen["changed"] > 5 * NAMESPACES
    bounds = (
        AdjustmentReason.LIMIT_RANGE,
        AdjustmentReason.POD_LIMIT_RANGE,
        AdjustmentReason.POD_RESOURCES,
        AdjustmentReason.CAPACITY,
    )
    assert all(seen[reason] for reason in bounds), seen


@pytest.mark.parametrize(("room", "cpu"), [(10, "100m"), (200, "250m")])
async def test_a_pod_with_little_room_for_annotations_is_accepted(api, sizer, namespace, room, cpu):
    sizer.autoscalers[namespace, "app"] = records.autoscaler("250m")
    pod = manifests.pod(namespace, annotations={"a": "é" * ((256 * 1024 - room) // 2)})
    assert resources_of(await api.create(pod, dry_run=True))["requests"]["cpu"] == cpu


async def dry_resize(api, pod, patch):
    path = await api.path("Pod", pod.name, pod.namespace, "resize")
    headers = {"Content-Type": "application/json-patch+json"}
    return await refusal(
        api.request("PATCH", path, patch, params={"dryRun": "All"}, headers=headers)
    )


async def test_N27_every_resize_and_unboost_is_accepted(api, sizer, namespaces):
    context, seen, failures = sizer.context, Counter(), []

    async def resize(namespace, rng):
        for number in range(8):
            key = namespace, f"real-{number}"
            manifest = odd_pods.odd_pod(rng, *key)
            manifest["spec"]["schedulerName"] = "none"  # A pod that never starts costs nothing.
            first = sizer.autoscalers[key] = odd_pods.odd_autoscaler(
                rng, manifest, boost=number % 2
            )
            later = [odd_pods.odd_autoscaler(rng, manifest) for _ in range(4)]
            if await refusal(api.create(manifest)):
                continue
            context.cluster.pods.put(pod := records.decoded(PODS, await api.get("Pod", *key[::-1])))
            await read_quotas(api, context, namespace)
            sizings = [context.size(pod, autoscaler, Purpose.RESIZE) for autoscaler in later]
            sizings.append(context.size(pod, first, Purpose.UNBOOST, boosted_containers(pod)))
            for sizing in sizings:
                seen.update(changed=sizing.changed, held=bool(sizing.needs_recreation))
                if sizing.changed and (
                    message := await dry_resize(api, pod, resource_patch(sizing))
                ):
                    failures.append((key, message, sizing))

    await in_each(namespaces, resize)
    assert not failures
    assert seen["changed"] > 3 * NAMESPACES
    assert seen["held"]


async def test_every_size_of_an_outside_recommender_is_accepted(api, sizer, namespaces):
    context, seen, failures = sizer.context, Counter(), []

    async def check(namespace, rng):
        for number in range(6):
            key = namespace, f"outside-{number}"
            manifest = odd_pods.odd_pod(rng, *key)
            manifest["spec"]["schedulerName"] = "none"
            if await refusal(api.create(manifest, dry_run=True)):
                continue
            sizer.autoscalers[key] = odd_pods.odd_kvpa(rng, manifest)
            if message := await refusal(api.create(manifest)):
                failures.append((key, message, sizer.sizings[key]))
                continue
            seen.update(admitted=sizer.sizings[key].changed)
            context.cluster.pods.put(pod := records.decoded(PODS, await api.get("Pod", *key[::-1])))
            await read_quotas(api, context, namespace)
            for _ in range(6):
                sizing = context.size(pod, odd_pods.odd_kvpa(rng, manifest), Purpose.RESIZE)
                seen.update(resized=sizing.changed, gated=bool(sizing.refusal))
                patch = resource_patch(sizing)
                if sizing.changed and (message := await dry_resize(api, pod, patch)):
                    failures.append((key, message, sizing))

    await in_each(namespaces, check)
    assert not failures
    assert min(seen[what] for what in ("admitted", "resized", "gated")) > NAMESPACES / 4, seen


@pytest.mark.parametrize(
    "template",
    [
        pytest.param({"requests": None}, id="N27-BestEffort"),
        pytest.param({"resources": {"requests": {"cpu": "4"}}}, id="N16-pod-level"),
    ],
)
async def test_what_is_said_to_need_recreation_is_really_refused(api, sizer, namespace, template):
    created = await api.create(manifests.pod(namespace, schedulerName="none", **template))
    pod, autoscaler = records.decoded(PODS, created), records.autoscaler("250m")
    assert sizer.context.size(pod, autoscaler, Purpose.RESIZE).needs_recreation
    replacement = sizer.context.size(pod, autoscaler, Purpose.REPLACEMENT)
    assert await dry_resize(api, pod, resource_patch(replacement))
