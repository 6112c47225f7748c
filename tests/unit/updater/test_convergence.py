import random

import pytest

from plumb_common.times import HOUR
from tests.support.odd_pods import EXAMPLES_FACTOR
from tests.support.simulation import Simulation


@pytest.mark.parametrize("seed", range(30 * EXAMPLES_FACTOR))
def test_workloads_that_share_nodes_and_a_quota_come_to_rest_and_lose_no_replica(seed):
    rng = random.Random(seed)
    simulation = Simulation(rng)
    missing_at_first = simulation.missing
    for _ in range(2):
        simulation.recommend_anew()
        for step in range(32):
            done = simulation.step(13 * HOUR if step % 8 == 7 else rng.choice([1, 5, 400]))
            assert simulation.missing <= missing_at_first
            assert step < 27 or not done
