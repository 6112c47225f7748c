"""Draws the plot in docs/algorithms.md: python -m tools.algorithm_plot > docs/algorithms.svg"""

from plumb_cli.backtest.example import example_trace
from plumb_cli.backtest.plot import plot
from plumb_cli.backtest.run import run
from plumb_common.model import UpdateMode
from plumb_common.settings import Algorithm
from plumb_recommender.model.table import ON_CPU

if __name__ == "__main__":
    trace = example_trace(days=7)
    outcomes = [run(trace, algorithm, UpdateMode.IN_PLACE) for algorithm in Algorithm]
    print(plot(trace, outcomes, trace.workloads.index("daily"), ON_CPU))
