"""What the benchmark's containers use, and the eight days of history that go with it."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from plumb_sandbox import Object

MI = 2**20
HISTORY_DAYS = 8
CPU_NOISE, MEMORY_NOISE = 0.35, 0.05  # standard deviations of the logarithm

PROFILES = 499
_GROWTH = 1.05
_FIRST_CPU_BUCKET, _FIRST_MEMORY_BUCKET = 10, 1e7
# A little over the usual margin, which keeps the pods between their bounds.
_HEADROOM = 1.17


@dataclass(frozen=True)
class Profile:
    """In millicores and bytes. The histograms are those of one replica."""

    cpu: float
    memory: float
    cpu_request: int
    memory_request: int
    cpu_weights: dict[int, float]
    memory_weights: dict[int, float]


def profile_of(workload: int, container: str) -> Profile:
    return _profile(workload % PROFILES, container)


@cache
def _profile(number: int, container: str) -> Profile:
    dice = random.Random(f"{number}/{container}")
    scale = 10 ** dice.random() if container == "app" else 0.7 * 1.5 ** dice.random()
    cpu, memory = 80 * scale * dice.uniform(0.7, 1.4), 250 * MI * scale
    cpu_weights: dict[int, float] = defaultdict(float)
    memory_weights: dict[int, float] = defaultdict(float)
    for day in range(HISTORY_DAYS):
        for _ in range(144):
            sample = dice.lognormvariate(math.log(cpu), CPU_NOISE)
            cpu_weights[_bucket(sample, _FIRST_CPU_BUCKET)] += 0.5**day
        for _ in range(5):
            peak = 1.1 * dice.lognormvariate(math.log(memory), MEMORY_NOISE)
            memory_weights[_bucket(peak, _FIRST_MEMORY_BUCKET)] += 0.5**day / 5
    return Profile(
        cpu,
        memory,
        round(_HEADROOM * _ninetieth(cpu_weights, _FIRST_CPU_BUCKET)),
        round(_HEADROOM * _ninetieth(memory_weights, _FIRST_MEMORY_BUCKET)),
        cpu_weights,
        memory_weights,
    )


def _bucket(amount: float, first: float) -> int:
    return int(math.log(amount * (_GROWTH - 1) / first + 1, _GROWTH))


def _ninetieth(weights: dict[int, float], first: float) -> float:
    left = 0.9 * sum(weights.values())
    for bucket in sorted(weights):
        if (left := left - weights[bucket]) <= 0:
            break
    return first * (_GROWTH ** (bucket + 1) - 1) / (_GROWTH - 1)


def histogram(weights: dict[int, float], replicas: int, reference: str) -> Object:
    """As a checkpoint holds it."""
    scale = 10000 / max(weights.values())
    return {
        "referenceTimestamp": reference,
        "totalWeight": replicas * sum(weights.values()),
        "bucketWeights": {str(b): round(w * scale) for b, w in weights.items() if w * scale >= 1},
    }
