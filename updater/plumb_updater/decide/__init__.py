"""Decides what happens to each pod. Pure: the time is an argument and nothing here does I/O."""

from plumb_updater.decide.eligibility import Gap, need_of
from plumb_updater.decide.ledger import Ledger
from plumb_updater.decide.outlook import Outlook
from plumb_updater.decide.plan import Action, Hold, Need, Plan, Reason, Trigger, Verb, Verdict
from plumb_updater.decide.planner import Planner
from plumb_updater.decide.rules import UpdateRules

__all__ = [
    "Action",
    "Gap",
    "Hold",
    "Ledger",
    "Need",
    "Outlook",
    "Plan",
    "Planner",
    "Reason",
    "Trigger",
    "UpdateRules",
    "Verb",
    "Verdict",
    "need_of",
]
