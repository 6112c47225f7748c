"""One autoscaler's pods at one instant, with everything that decisions about them share."""

from collections.abc import Mapping
from dataclasses import dataclass

from plumb_common.gates import FeatureGates
from plumb_common.model import Autoscaler, UpdateMode
from plumb_common.objects.meta import Ref
from plumb_common.settings import Settings
from plumb_updater.decide.ledger import Ledger
from plumb_updater.decide.outlook import Outlook
from plumb_updater.decide.proposals import Proposals
from plumb_updater.decide.resizes import Progress
from plumb_updater.decide.rules import UpdateRules
from plumb_updater.decide.siblings import Siblings


@dataclass(frozen=True)
class Situation:
    autoscaler: Autoscaler
    mode: UpdateMode  # as the feature gates leave it
    settings: Settings
    rules: UpdateRules
    gates: FeatureGates
    outlook: Outlook
    ledger: Ledger
    proposals: Proposals
    resizes: Mapping[str, Progress]  # those under way, by pod UID
    groups: Mapping[Ref, Siblings]  # by direct owner
    now: float
