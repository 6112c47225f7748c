from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from plumb_cli.backtest.example import example_trace
from plumb_cli.backtest.files import read_trace
from plumb_cli.backtest.run import run
from plumb_cli.backtest.scores import Tally
from plumb_cli.backtest.trace import Trace
from plumb_common.model import UpdateMode
from plumb_common.quantity import CPU, GI, MEMORY
from plumb_common.times import DAY, HOUR, MINUTE

GOOGLE_2011 = Path(__file__).parents[4] / "shared/traces/google-2011-jobs.csv.gz"
START = 20000 * DAY


def subset(trace, kept):
    names = [trace.workloads[owner] for owner in trace.owners[kept]]
    return Trace.of_rows(names, trace.times[kept], trace.usage[kept])


@pytest.fixture(scope="module")
def short():
    trace = example_trace(days=2)
    return subset(trace, trace.times < trace.times[0] + 27 * HOUR)


@pytest.mark.parametrize("algorithm", ["classic", "adaptive", "krr"])
def test_a_request_depends_only_on_earlier_steps(short, algorithm):
    # Each workload's future is rewritten from another step on. The first is left alone.
    hours = np.array([99, 1, 6, 12, 23, 23.5, 24, 24.5, 25, 26])
    cuts = short.times[0] + hours[short.owners] * HOUR
    altered = replace(short, usage=short.usage * np.where(short.times >= cuts, 7, 1)[:, None])
    real, other = (
        run(trace, algorithm, UpdateMode.IN_PLACE).requests for trace in (short, altered)
    )
    decided = short.times <= cuts
    np.testing.assert_array_equal(real[decided], other[decided])
    assert np.nansum(other[~decided]) > np.nansum(real[~decided])
    assert np.isnan(real[short.starts]).all()


def test_one_and_five_minute_sampling_agree():
    minutes = np.arange(28 * 60)
    noise = np.exp(np.random.default_rng(0).normal(0, (0.1, 0.01), (6, len(minutes), 2)))
    fine = noise * (1000, GI) * (2 + np.sin(minutes / 200))[:, None]
    steps = fine.reshape(6, -1, 5, 2)
    coarse = np.stack((steps[..., 0].mean(axis=2), steps[..., 1].max(axis=2)), axis=2)
    means = []
    for usage, step in ((fine, MINUTE), (coarse, 5 * MINUTE)):
        trace = Trace.of_grid(list("abcdef"), START + step * np.arange(usage.shape[1]), usage)
        requests = run(trace, "adaptive", UpdateMode.IN_PLACE).requests
        means.append(requests[trace.times >= START + DAY].mean(axis=0))
    assert means[0] == pytest.approx(means[1], rel=0.02)


@pytest.fixture(scope="module")
def patterns():
    """Adaptive's scores on each generated pattern. The weekly job runs a second time."""
    trace = example_trace(days=8)
    outcomes = {
        mode: run(trace, "adaptive", mode) for mode in (UpdateMode.IN_PLACE, UpdateMode.RECREATE)
    }
    return lambda name, mode: outcomes[mode].scores(trace.workloads.index(name))


@pytest.mark.parametrize("name", ["half-hourly-job", "noisy"])
def test_bursts_too_quick_to_follow_are_covered_calmly(patterns, name):
    for mode, changes in ((UpdateMode.IN_PLACE, 6), (UpdateMode.RECREATE, 0.5)):
        assert patterns(name, mode)[CPU].over < 0.04
        assert patterns(name, mode)[CPU].changes <= changes


def test_memory_stays_ahead_of_a_leak_and_keeps_room_for_a_weekly_job(patterns):
    for mode in (UpdateMode.IN_PLACE, UpdateMode.RECREATE):
        assert patterns("leak", mode)[MEMORY].over == 0
        assert patterns("weekly-batch", mode)[MEMORY].over == 0


def test_mode_initial_sizes_once(short):
    outcome = run(short, "classic", UpdateMode.INITIAL)
    assert outcome.scores()[CPU].changes == 0
    assert np.isfinite(outcome.requests[short.times >= short.times[0] + DAY]).all()


def test_scores_follow_their_definitions():
    times = START + 6 * HOUR * np.arange(8)
    usage = np.array([[9, 9, 9, 9, 3, 3, 1, 5], [9, 9, 9, 9, 1, 1, np.nan, np.nan]])
    trace = Trace.of_grid(["a", "b"], times, np.stack((usage, usage), axis=2))
    requests = np.array([1, 5, 2, 2, 2, 2, 2, 4, *[4] * 6], float)[:, None]
    scores = Tally.of(trace, requests, 0).scores()
    assert scores == pytest.approx(((1 / 10 + 6 / 8) / 2, 3 / 6, 2 / 1.5, 1 / 1.5))


@pytest.fixture(scope="module")
def google():
    if not GOOGLE_2011.exists():
        pytest.skip("Google's 2011 trace is not beside the checkout")
    return read_trace(GOOGLE_2011)


@pytest.fixture(scope="module")
def upstream(google):
    return run(google, "classic", UpdateMode.RECREATE).scores()


def test_classic_matches_an_independent_model_of_upstream(upstream):
    assert upstream[CPU][:2] == pytest.approx((0.289, 0.0106), rel=0.06)
    assert upstream[MEMORY].slack == pytest.approx(0.284, rel=0.02)
    assert upstream[MEMORY].episodes == pytest.approx(0.05, rel=0.06)


@pytest.mark.parametrize(
    ("mode", "slack", "changes"),
    [(UpdateMode.IN_PLACE, (0.6, 0.8), (12, 3)), (UpdateMode.RECREATE, (0.9, 0.9), (0.5, 0.5))],
)
def test_adaptive_wastes_less_than_upstream_and_overruns_no_more(google, mode, slack, changes):
    scores = run(google, "adaptive", mode).scores()
    assert scores[CPU].slack <= slack[0] * 0.289
    assert scores[CPU].over <= 0.0106
    assert scores[CPU].changes <= changes[0]
    assert scores[MEMORY].slack <= slack[1] * 0.284
    assert scores[MEMORY].episodes <= 0.05
    assert scores[MEMORY].changes <= changes[1]
