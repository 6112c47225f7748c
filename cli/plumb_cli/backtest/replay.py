"""Runs a trace through the recommender's model and write filter, and the updater's triggers.

Each workload is one pod with one container and no limits, and every update succeeds at once.
Workloads do not affect each other, so each keeps its own clock and all advance together.
"""

from collections.abc import Callable

import numpy as np

from plumb_cli.backtest.trace import Trace
from plumb_common.cluster import Cluster
from plumb_common.model import ContainerPolicy, UpdateMode
from plumb_common.quantity import RESOURCES
from plumb_common.settings import RecommendingSettings
from plumb_common.times import DAY, MINUTE
from plumb_recommender.model.estimator import LOWER, TARGET, UPPER
from plumb_recommender.model.parameters import Parameters
from plumb_recommender.model.publish.recommendations import Recommendations
from plumb_recommender.model.publish.schedule import Schedule
from plumb_recommender.model.state.cluster_state import ClusterState
from plumb_recommender.model.table import Floats, Indices, indices
from plumb_recommender.model.tuning import tune
from plumb_updater.decide import UpdateRules
from plumb_updater.decide.diffs import ResourceDiff
from plumb_updater.decide.triggers import reason_for


class Replay:
    def __init__(self, trace: Trace, settings: RecommendingSettings, mode: UpdateMode) -> None:
        self._trace, self._mode, self._rules = trace, mode, UpdateRules()
        cluster_state = ClusterState(Cluster(), Parameters())
        self.recommendations = Recommendations(cluster_state, fresh_for=trace.step)
        self._schedule = Schedule(self.recommendations, MINUTE, lambda target: "")
        self._histories = cluster_state.histories
        tuning = tune(self._histories.parameters, settings, ContainerPolicy())
        # New pools count from 0, so a workload's position is also its row and its slot.
        for _ in trace.workloads:
            self._histories.new_slot(self._histories.new_row(tuning))
        self.recommendations.table["request"][:] = np.nan
        self.recommendations.table["in_place"][:] = mode.resizes
        self._started = trace.times[trace.starts]
        self._was_old = np.zeros(len(trace.workloads), bool)

    def run(self, on_step: Callable[[], None] = lambda: None) -> Floats:
        """Return the requests in force at each sample, which only earlier samples have shaped."""
        trace, requests = self._trace, np.full_like(self._trace.usage, np.nan)
        # The recommender takes a sample a minute, and its confidence counts them.
        worth = max(round(trace.step / MINUTE), 1)
        for position in range(trace.lengths.max()):
            rows = np.flatnonzero(trace.lengths > position)
            samples = trace.starts[rows] + position
            requests[samples] = self.recommendations.table["request"][rows]
            now, (cpu, memory) = trace.times[samples] + trace.step, np.ceil(trace.usage[samples].T)
            self._histories.add_samples(rows, now, cpu, memory, worth=worth)
            self._histories.adaptive.end_pass()
            self._update(rows, now, self._publish(rows, now))
            on_step()
        return requests

    def _publish(self, rows: Indices, now: Floats) -> Indices:
        """Write the statuses that are due, and return their positions in `rows`."""
        table = self.recommendations.table
        self.recommendations.advise(rows, now)
        due = np.flatnonzero(self._schedule.drift_scores(rows, now) >= 1)
        table["published"][rows[due]] = table["values"][rows[due]]
        table["published_floor"][rows[due]] = table["limit_floor"][rows[due]]
        self._schedule.rows_published(rows[due], now[due])
        return due

    def _update(self, rows: Indices, now: Floats, written: Indices) -> None:
        table, ages = self.recommendations.table, now - self._started[rows]
        published, requests = table["published"][rows], table["request"][rows]
        targets = np.where(published[:, :, TARGET] > 0, published[:, :, TARGET], np.nan)
        if self._mode is UpdateMode.OFF:
            changing = written
        elif self._mode is UpdateMode.INITIAL:
            changing = np.flatnonzero((ages >= DAY) & np.isnan(requests).all(axis=1))
        else:
            # The triggers are asked again only once the status or the pod's age could matter.
            old = ages >= self._rules.drift_age
            news, self._was_old[rows] = old != self._was_old[rows], old
            news[written] = True
            differing = np.flatnonzero(news & ((requests != targets) & (targets > 0)).any(axis=1))
            cases = zip(
                differing.tolist(),
                np.nan_to_num(requests[differing]).astype(int).tolist(),
                published[differing].astype(int).tolist(),
                ages[differing].tolist(),
                strict=True,
            )
            changing = indices(
                [at for at, *pod, age in cases if reason_for(_diffs(*pod), age, self._rules)]
            )
            if not self._mode.resizes:
                self._started[rows[changing]] = now[changing]
        table["request"][rows[changing]] = targets[changing]


def _diffs(requests: list[int], published: list[list[int]]) -> list[ResourceDiff]:
    return [
        ResourceDiff("app", resource, request or None, values[TARGET], values[LOWER], values[UPPER])
        for resource, request, values in zip(RESOURCES, requests, published, strict=True)
        if values[TARGET]
    ]
