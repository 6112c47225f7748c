"""The long search, `make simulate`. Counts the broken invariants, and tells one story of each."""

import argparse
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.simulation.invariants.names import Invariant
from tests.simulation.machine import search
from tests.simulation.pruning import pruned_story

# Each batch has a seed of its own, so the histories do not depend on the number of processes.
_BATCH = 250


class Failure(NamedTuple):
    story: str
    script: list


@dataclass
class Survey:
    histories: int = 0
    seconds: float = 0
    reached: Counter = field(default_factory=Counter)
    broken: Counter = field(default_factory=Counter)
    shortest: dict = field(default_factory=dict)  # of the failures of each invariant

    def add(self, history):
        self.histories += 1
        self.reached.update(history.api.reached.keys())
        self.broken.update(history.violations.keys())
        for invariant, story in history.violations.items():
            _keep_shorter(self.shortest, invariant, Failure(story, history.script))


def survey(histories, seed):
    found, began = Survey(), time.process_time()
    search(histories, seed, invariants=(), on_end=found.add)
    found.seconds = time.process_time() - began
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    flags = parser.parse_args()
    starts = range(0, flags.histories, _BATCH)
    counts = [min(_BATCH, flags.histories - start) for start in starts]
    with ProcessPoolExecutor(flags.processes) as pool:
        surveys = list(pool.map(survey, counts, ((flags.seed << 32) + start for start in starts)))
        _print_statistics(surveys)
        shortest = {}
        for each in surveys:
            for invariant, failure in each.shortest.items():
                _keep_shorter(shortest, invariant, failure)
        scripts = [failure.script for failure in shortest.values()]
        stories = pool.map(pruned_story, scripts, shortest)
        for story, failure in zip(stories, shortest.values(), strict=True):
            print(f"\n{story or failure.story}", flush=True)
    sys.exit(bool(shortest))


def _keep_shorter(shortest, invariant, failure):
    if invariant not in shortest or len(failure.story) < len(shortest[invariant].story):
        shortest[invariant] = failure


def _print_statistics(surveys):
    played = sum(each.histories for each in surveys)
    each_took = 1000 * sum(each.seconds for each in surveys) / played
    print(f"{played} histories, {each_took:.0f} ms of CPU each. The share that reached each state:")
    for state, count in sum((each.reached for each in surveys), Counter()).most_common():
        print(f"{count / played:7.1%}  {state}")
    for invariant in Invariant:
        broken = sum(each.broken[invariant] for each in surveys)
        print(f"{invariant.name:20}{f'broken in {broken}' if broken else 'held'}", flush=True)


if __name__ == "__main__":
    main()
