"""What Plumb's own checkpoints hold besides upstream's: a warmed-up adaptive state, open peaks."""

from collections.abc import Iterable
from functools import cache

import msgspec
import numpy as np

from bench.profiles import CPU_NOISE, MEMORY_NOISE, PROFILES, profile_of
from plumb_recommender.model.adaptive.learner import Learner
from plumb_recommender.model.adaptive.state import STEPS_PER_DAY
from plumb_recommender.model.checkpoint.format import STATE_ANNOTATION, State
from plumb_recommender.model.oom.kills import pod_token
from plumb_recommender.model.table import Floats, Table

_DAY = 86400


def state_annotation(
    workload: int, container: str, pod_uids: Iterable[str], saved: int, now: int
) -> dict[str, str]:
    peak = (int(profile_of(workload, container).memory), saved + _DAY // 2)
    state = State(
        saved=saved,
        open_peaks={pod_token(uid): peak for uid in pod_uids},
        adaptive=_learner(container, now).saved(workload % PROFILES),
    )
    return {STATE_ANNOTATION: msgspec.json.encode(state).decode()}


def adaptive_target(workload: int, container: str, now: int) -> tuple[float, float]:
    """In millicores and bytes."""
    cpu, memory = _adaptive_targets(container, now)[workload % PROFILES]
    return cpu, memory


@cache
def _adaptive_targets(container: str, until: int) -> Floats:
    return _learner(container, until).targets(np.arange(PROFILES), np.zeros((PROFILES, 2), bool))


@cache
def _learner(container: str, until: int) -> Learner:
    """One row for each profile, after a day of its usage."""
    step, rows, tuning = _DAY / STEPS_PER_DAY, np.arange(PROFILES), Table(caution=())
    learner, dice = Learner(tuning, step), np.random.default_rng(0)
    for table in (tuning, learner.table):
        table.clear(PROFILES)
    tuning["caution"][:] = 1
    typical = np.array(
        [(p.cpu, p.memory) for p in (profile_of(n, container) for n in range(PROFILES))]
    )
    for time in np.arange(until - _DAY, until, step):
        usage = typical * dice.lognormal(0, (CPU_NOISE, MEMORY_NOISE), typical.shape)
        learner.observe(rows, np.full(PROFILES, time), usage, np.zeros(PROFILES))
        learner.end_pass()
    return learner
