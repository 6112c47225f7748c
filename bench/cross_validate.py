"""Cross-validates the adaptive algorithm's headroom and prices, by folds of workloads.

    python -m bench.cross_validate TRACE.csv

For each fold, the other workloads choose the cheapest candidate that overruns no more than
`classic` does on them and keeps to the budget of changes. The fold is scored with that choice.
"""

import itertools
import sys
from dataclasses import fields, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from plumb_cli.backtest.files import read_trace
from plumb_cli.backtest.replay import Replay
from plumb_cli.backtest.scores import Scores, Tally
from plumb_cli.backtest.trace import Trace
from plumb_common.model import UpdateMode
from plumb_common.quantity import CPU, MEMORY, RESOURCES
from plumb_common.settings import Algorithm, RecommendingSettings
from plumb_recommender.model.adaptive import cpu, memory
from plumb_recommender.model.adaptive.control import Prices
from plumb_recommender.model.table import Floats, Indices

FOLDS = 5
# Factors on the shipped prices of a change, and on the shipped headroom.
PRICES, HEADROOMS = (0.5, 1, 2), (0.75, 0.875, 1, 1.125, 1.25)
CANDIDATES = list(itertools.product(PRICES, HEADROOMS))
CHANGES_A_DAY: dict[UpdateMode, dict[str, float]] = {
    UpdateMode.IN_PLACE: {CPU: 12, MEMORY: 3},
    UpdateMode.RECREATE: {CPU: 0.5, MEMORY: 0.5},
}
OVERRUN = {CPU: "over", MEMORY: "episodes"}
OVERRUN_WEIGHT = 0.15  # against slack, both as multiples of classic's


def tallies(trace: Trace, requests: Floats) -> dict[str, Tally]:
    return {name: Tally.of(trace, requests, at) for at, name in enumerate(RESOURCES)}


def try_headrooms(trace: Trace, mode: UpdateMode, price: float) -> list[dict[str, Tally]]:
    """Replay one copy of the trace for each headroom, all at once."""

    def scaled(prices: Prices) -> Prices:
        return replace(prices, grow=prices.grow * price, shrink=prices.shrink * price)

    count = len(HEADROOMS)
    names = [f"{copy} {trace.workloads[owner]}" for copy in range(count) for owner in trace.owners]
    copies = Trace.of_rows(names, np.tile(trace.times, count), np.tile(trace.usage, (count, 1)))
    replay = Replay(copies, RecommendingSettings(Algorithm.ADAPTIVE), mode)
    caution = np.repeat(HEADROOMS, len(trace.workloads))
    replay.recommendations.cluster_state.histories.tuning["caution"][: len(caution)] = caution
    with (
        patch.object(cpu, "PRICES", scaled(cpu.PRICES)),
        patch.object(memory, "PRICES", scaled(memory.PRICES)),
    ):
        return [tallies(trace, requests) for requests in np.split(replay.run(), count)]


def scores_of(tally: Tally, workloads: Indices | None = None) -> Scores:
    return tally.scores(workloads) or sys.exit("Too few workloads have over a day of usage.")


def out_of_fold(candidates: list[Tally], classic: Tally, overrun: str, budget: float) -> Tally:
    # Similar jobs have neighbouring names, and must not vouch for each other.
    folds = np.arange(len(classic.steps)) * FOLDS // len(classic.steps)
    chosen = []
    for fold in range(FOLDS):
        others = np.flatnonzero(folds != fold)
        baseline, ranks = scores_of(classic, others), []
        for candidate in candidates:
            scores = scores_of(candidate, others)
            overruns = getattr(scores, overrun) / (getattr(baseline, overrun) or sys.float_info.min)
            cost = scores.slack / baseline.slack + OVERRUN_WEIGHT * overruns
            ranks.append((max(overruns, scores.changes / budget, 1), cost))
        chosen.append(ranks.index(min(ranks)))
    print("  chosen (price, headroom):", *(CANDIDATES[position] for position in chosen))
    sums = {
        field.name: np.choose(folds, [getattr(candidates[c], field.name) for c in chosen])
        for field in fields(Tally)[1:]
    }
    return Tally(classic.step, **sums)


def show(label: str, scores: Scores) -> None:
    print(
        "  {:12} slack {:.1%}  over {:.2%}  episodes {:.3f}  changes {:.2f}".format(label, *scores)
    )


def main(path: Path) -> None:
    trace = read_trace(path)
    classic = tallies(trace, Replay(trace, RecommendingSettings(), UpdateMode.RECREATE).run())
    for mode, budgets in CHANGES_A_DAY.items():
        tried = [each for price in PRICES for each in try_headrooms(trace, mode, price)]
        for resource in RESOURCES:
            print(mode, resource)
            own = [each[resource] for each in tried]
            folded = out_of_fold(own, classic[resource], OVERRUN[resource], budgets[resource])
            show("as shipped", scores_of(own[CANDIDATES.index((1, 1))]))
            show("out of fold", scores_of(folded))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
