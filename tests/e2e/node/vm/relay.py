"""Stands in for metrics-server: usage from the last two readings of the kubelet's counters."""

import asyncio
import contextlib
from collections import defaultdict
from typing import NamedTuple

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from plumb_sandbox.metrics_api import PodUsage

_INTERVAL = 5
_CPU, _MEMORY = "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"


class _Reading(NamedTuple):
    at: float
    started: float
    cpu_seconds: float
    memory: int


class Relay:
    def __init__(self, kubelet):
        self._url = f"http://{kubelet}/metrics/resource"
        self._readings = {}  # (namespace, pod, container) -> the last one or two

    async def run(self):
        while True:
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async with aiohttp.request("GET", self._url, raise_for_status=True) as response:
                    scraped = _parse(await response.text())
                self._readings = {key: self._with(key, new) for key, new in scraped.items()}
            await asyncio.sleep(_INTERVAL)

    def _with(self, key, new):
        same_run = [old for old in self._readings.get(key, ()) if old.started == new.started]
        return [*(old for old in same_run if old.at < new.at), new][-2:]

    def usage(self, namespace):
        pods = defaultdict(dict)
        for (space, pod, container), readings in self._readings.items():
            if namespace in (None, space) and len(readings) == 2:
                pods[space, pod][container] = readings
        for (space, pod), containers in pods.items():
            used = {
                name: (_millicores(old, new), new.memory) for name, (old, new) in containers.items()
            }
            yield PodUsage(space, pod, {}, used, min(new.at for _, new in containers.values()))


def _millicores(old, new):
    return max(0, round(1000 * (new.cpu_seconds - old.cpu_seconds) / (new.at - old.at)))


def _parse(text):
    series = defaultdict(dict)
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            key = tuple(map(sample.labels.get, ("namespace", "pod", "container")))
            series[key][sample.name] = sample
    return {
        key: _Reading(
            found[_CPU].timestamp,
            found["container_start_time_seconds"].value,
            found[_CPU].value,
            int(found[_MEMORY].value),
        )
        for key, found in series.items()
        if found.keys() >= {_CPU, _MEMORY, "container_start_time_seconds"}
    }
