"""Which of an autoscaler's conditions the doctor warns of."""

import pytest
from msgspec.structs import replace

from plumb_cli.doctor.autoscalers import conditions
from plumb_cli.doctor.findings import Subject
from plumb_common.conditions import condition
from tests.support import records

ILLEGAL = condition("RecommendationUpdated", False, "Illegal", "refused")


async def warnings_of(*found):
    cluster = records.cluster(autoscalers=[replace(records.autoscaler("1"), conditions=found)])
    findings = conditions(Subject(None, None, "", cluster, False))
    return [f.message.partition(": ")[2] async for f in findings if f.status == "warning"]


@pytest.mark.parametrize(
    ("type", "reason", "warns"),
    [
        ("OOMNotRescued", "MemoryCapped", True),
        ("CappedToFit", "CappedByCluster", True),
        ("FetchingHistory", "Unreachable", True),
        ("FetchingHistory", "Pending", False),
        ("UpdateBlocked", "NoRoom", True),
        ("UpdateBlocked", "OutsideWindow", False),
        ("UpdateBlocked", "RunningJob", False),
        ("SettingsInvalid", "BadAnnotation", True),  # As for a window that never opens.
    ],
)
async def test_only_what_needs_someone_to_act_is_warned_of(type, reason, warns):
    assert await warnings_of(condition(type, True, reason, "why")) == [f"{type}: why"] * warns


@pytest.mark.parametrize(
    ("reason", "shown"), [("GroupHeld", "UpdateBlocked"), ("OutsideWindow", ILLEGAL.type)]
)
async def test_a_kvpas_refusal_is_shown_once_and_no_wait_hides_it(reason, shown):
    blocked = condition("UpdateBlocked", True, reason, "refused")
    assert await warnings_of(ILLEGAL, blocked) == [f"{shown}: refused"]
