"""Reads what a running recommender wrote, and prepares what it reads."""

import time

from plumb_common.quantity import parse_whole_amounts
from plumb_common.times import DAY, format_time
from plumb_sandbox import eventually
from tests.support.cluster import CHECKPOINT, VPA, condition
from tests.support.manifests import manifest

FAST = ("--recommender-interval=400ms", "--kube-api-qps=0")

# Upstream's targets for a steady 1Gi, for a steady 2Gi, and after an OOM at 1Gi.
FOR_1GI, FOR_2GI, AFTER_OOM_AT_1GI = 1238659775, 2539377048, 1555165137
_BUCKET_OF_2GI = "50"


def amounts(vpa, bound="target"):
    """Millicores and bytes by container."""
    entries = vpa.get("status", {}).get("recommendation", {}).get("containerRecommendations", [])
    return {entry["containerName"]: parse_whole_amounts(entry[bound]) for entry in entries}


async def vpa_when(api, namespace, name, until=amounts):
    return await eventually(lambda: api.get(VPA, name, namespace), until, what=f"the VPA {name}")


async def memory_target_becomes(api, namespace, name, target):
    return await vpa_when(api, namespace, name, lambda vpa: amounts(vpa)["app"]["memory"] == target)


async def condition_of(api, namespace, name, type, **fields):
    """Wait for a condition that has these fields."""
    found = await vpa_when(
        api,
        namespace,
        name,
        lambda vpa: (has := condition(vpa, type)) and fields.items() <= has.items(),
    )
    return condition(found, type)


async def saved_status(api, namespace, name, until=bool):
    async def status():
        return (await api.get(CHECKPOINT, name, namespace))["status"]

    return await eventually(status, until, what=f"the checkpoint {name}")


def old_checkpoint(namespace, vpa, container="app", *, age=0, **status):
    """Eight days at 100m and 2Gi as upstream saves them, ending `age` seconds ago."""
    end = time.time() - age - 60

    def histogram(bucket, total):
        reference = format_time(end // DAY * DAY)
        return {
            "referenceTimestamp": reference,
            "totalWeight": total,
            "bucketWeights": {bucket: 10000},
        }

    return manifest(
        "autoscaling.k8s.io/v1",
        CHECKPOINT,
        namespace,
        f"{vpa}-{container}",
        spec={"vpaObjectName": vpa, "containerName": container},
        status={
            "version": "v3",
            "lastUpdateTime": format_time(end),
            "firstSampleStart": format_time(end - 8 * DAY),
            "lastSampleStart": format_time(end),
            "totalSamplesCount": 11520,
            "cpuHistogram": histogram("8", 200),
            "memoryHistogram": histogram(_BUCKET_OF_2GI, 15.1),
            **status,
        },
    )
