"""What release 0.1 wrote must open whole in every later one. Never regenerate the file."""

import json
from pathlib import Path

import pytest

from plumb_recommender.model.checkpoint.format import STATE_ANNOTATION
from tests.support.recommending import Shop

# Two days of `adaptive` on 500 to 600 millicores and Mi, and then an OOM kill at 1Gi.
STORED = json.loads(Path(__file__).with_name("checkpoint-0.1.json").read_text())


def state_of(checkpoint):
    return json.loads(checkpoint["metadata"]["annotations"][STATE_ANNOTATION])


def test_a_checkpoint_of_release_0_1_opens_whole():
    shop = Shop(annotations={"plumb.autoscaling/algorithm": "adaptive"})
    shop.deploy(requests="1/1Gi", limits="/1Gi").now = state_of(STORED)["saved"]
    shop.restart(STORED)

    assert shop.recommendation().target == {"cpu": 631, "memory": 1564 * 2**20}
    rewritten = shop.checkpoint()
    assert state_of(rewritten).items() >= state_of(STORED).items()
    for name, stored in STORED["status"].items():
        if name.endswith("Histogram"):
            stored = stored | {"totalWeight": pytest.approx(stored["totalWeight"])}
        assert rewritten["status"][name] == stored
