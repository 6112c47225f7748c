"""Each benchmark at a tiny size, so that none can rot. Nothing here judges a time."""

import json
import socket
import subprocess
import sys

import pytest

from bench.compare import TARGETS
from bench.services import start_peer


@pytest.fixture
def bench(pytestconfig, tmp_path):
    def run(arguments):
        output = tmp_path / "results.json"
        command = [sys.executable, "-m", "bench", *arguments.split(), f"--json={output}"]
        subprocess.run(command, cwd=pytestconfig.rootpath, check=True)
        return json.loads(output.read_text())["results"]

    return run


def test_compare_measures_everything_that_has_a_target(bench):
    figures = bench("compare --workloads=3 --warm-up=0.1 --seconds=1")["plumb"]
    assert TARGETS.keys() <= figures.keys()


def test_scale_runs_both_algorithms_and_the_other_services(bench):
    results = bench("scale --workloads=3 --passes=1 --interval=0.3")
    assert list(results) == ["classic", "adaptive", "updater", "webhook"]


def test_rescue_times_kills_at_each_busy_moment(bench):
    results = bench("rescue --workloads=200 --blocked-pods=3 --interval=1")
    assert list(results) == ["recommender_start", "updater_start", "pass", "plan"]
    assert all(figures["worst_seconds_to_target"] > 0 for figures in results.values())


def test_soak_reads_memory_after_every_rollout(bench):
    results = bench("soak --workloads=2 --rounds=1")
    assert all("resident_mi_after_10_new_pods" in figures for figures in results.values())


def test_pods_are_created_during_both_floods(bench):
    results = bench("flood --workloads=2 --reviews=50 --connections=5")
    assert [figures["pods_created"] > 0 for figures in results.values()] == [True, True]


def test_an_oom_is_answered_in_each_mode(bench):
    assert list(bench("oom --kills=1")) == ["InPlace", "InPlaceOrRecreate", "Recreate"]


async def test_the_peer_never_starts_where_others_could_reach_it(monkeypatch, tmp_path):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(RuntimeError, match="every interface"):
        await start_peer(tmp_path, site=None)
