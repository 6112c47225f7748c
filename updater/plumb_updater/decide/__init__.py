"""Decides what happens to each pod; `planner.py` lists the stages.

Nothing here does I/O or changes its arguments, and the time is one of them.
"""

from plumb_updater.decide.planner import Plan, Planner
from plumb_updater.decide.rules import UpdateRules
from plumb_updater.decide.snapshot import ClusterLimits
from plumb_updater.decide.state.expectations import UpdaterState
from plumb_updater.decide.types import (
    Action,
    ActionType,
    Decision,
    Hold,
    HoldReason,
    Trigger,
    UpdateReason,
)

__all__ = [
    "Action",
    "ActionType",
    "ClusterLimits",
    "Decision",
    "Hold",
    "HoldReason",
    "Plan",
    "Planner",
    "Trigger",
    "UpdateReason",
    "UpdateRules",
    "UpdaterState",
]
