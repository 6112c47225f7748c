"""What a released updater left on an autoscaler is read by every later one."""

from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from plumb_common.conditions import Condition
from plumb_common.objects.updater_state import UPDATER_STATE, Backoff
from plumb_updater.decide.state.stored import restored, to_stored
from tests.support import records
from tests.support.planning import World

HERE = Path(__file__).parent
RELEASED = msgspec.json.decode(
    (HERE / "backoff-conditions-0.1.json").read_bytes(), type=list[Condition]
)


@pytest.mark.parametrize("stored", RELEASED, ids=lambda stored: stored.reason)
def test_the_backoff_that_0_1_kept_in_its_condition_is_read(stored):
    autoscaler = replace(records.autoscaler(), conditions=(stored,))
    assert restored(autoscaler).backoff == Backoff(stored.reason, 3, 1_800_000_000, 1_800_001_200)


VERSION_1 = (HERE / "updater-state-1.json").read_text()


def test_version_1_of_the_state_is_read_whole():
    autoscaler = records.autoscaler(annotations={UPDATER_STATE: VERSION_1})
    state = restored(autoscaler)
    assert (state.backoff.failure, list(state.evictions)) == ("ReplacementRefused", ["app-0"])
    written = msgspec.json.encode(to_stored(state, autoscaler))
    assert msgspec.json.decode(written) == msgspec.json.decode(VERSION_1)


@pytest.mark.parametrize(
    "text",
    [
        "{",
        VERSION_1.replace('"version": 1', '"version": 2'),
        VERSION_1.replace('"uid": ""', '"uid": "x"'),
    ],
    ids=["edited by hand", "of a later version", "copied from another autoscaler"],
)
def test_a_state_that_cannot_be_used_leaves_the_backoff_of_the_condition(text):
    autoscaler = records.autoscaler(annotations={UPDATER_STATE: text})
    state = restored(replace(autoscaler, conditions=(RELEASED[0],)))
    assert (state.backoff.count, state.evictions) == (3, {})


@pytest.mark.parametrize("until", [1800000300000, 1e300])
def test_a_time_edited_by_hand_stops_no_plan(until):
    world = World().autoscale("200m")
    backoff = {"failure": "ReplacementUnchanged", "count": 1, "since": world.now, "until": until}
    stored = {"version": 1, "uid": world.autoscaler.uid, "backoff": backoff}
    annotations = {UPDATER_STATE: msgspec.json.encode(stored).decode()}
    assert world.planner.plan(replace(world.autoscaler, annotations=annotations), world.now).actions
