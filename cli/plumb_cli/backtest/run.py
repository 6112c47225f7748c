"""Runs each algorithm over a trace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from plumb_cli.backtest.krr import krr_requests
from plumb_cli.backtest.replay import Replay
from plumb_cli.backtest.scores import Scores, Tally
from plumb_cli.backtest.trace import Trace
from plumb_cli.output import progress
from plumb_common.model import UpdateMode
from plumb_common.quantity import RESOURCES
from plumb_common.settings import Algorithm, Goal, RecommendingSettings
from plumb_recommender.model.adaptive.reasons import reasons
from plumb_recommender.model.table import Floats, indices

KRR = "krr"


@dataclass(frozen=True)
class Outcome:
    algorithm: str
    requests: Floats  # [sample, resource]; NaN before the first decision
    tallies: Sequence[Tally]  # by resource
    # By workload and resource, why the last target is what it is.
    reasons: Mapping[int, Mapping[str, str]] = field(default_factory=dict)

    def scores(self, workload: int | None = None) -> dict[str, Scores | None]:
        chosen = None if workload is None else indices([workload])
        return {r: tally.scores(chosen) for r, tally in zip(RESOURCES, self.tallies, strict=True)}


def run(trace: Trace, algorithm: str, mode: UpdateMode, goal: Goal = Goal.BALANCED) -> Outcome:
    why = {}
    if algorithm == KRR:
        requests = krr_requests(trace)
    else:
        replay = Replay(trace, RecommendingSettings(Algorithm(algorithm), goal), mode)
        with progress(algorithm, int(trace.lengths.max())) as advance:
            requests = replay.run(partial(advance, 1))
        if algorithm == Algorithm.ADAPTIVE:
            learner, in_place = (
                replay.recommendations.cluster_state.histories.adaptive,
                [mode.resizes] * 2,
            )
            why = {row: reasons(learner, row, in_place) for row in range(len(trace.workloads))}
    tallies = [Tally.of(trace, requests, resource) for resource in range(len(RESOURCES))]
    return Outcome(algorithm, requests, tallies, why)
