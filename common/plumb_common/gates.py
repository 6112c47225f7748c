"""Upstream's feature gates. All are on by default, since each needs a field in the VPA anyway."""

from dataclasses import dataclass
from enum import StrEnum

from plumb_common.flags import boolean, choice, comma_list


class Gate(StrEnum):
    CPU_STARTUP_BOOST = "CPUStartupBoost"
    IN_PLACE = "InPlace"
    IN_PLACE_OR_RECREATE = "InPlaceOrRecreate"
    PER_VPA_CONFIG = "PerVPAConfig"


@dataclass(frozen=True)
class FeatureGates:
    disabled: frozenset[Gate] = frozenset()

    def enabled(self, gate: Gate) -> bool:
        return gate not in self.disabled


def parse_gates(text: str) -> FeatureGates:
    states = {}
    for entry in comma_list(text):
        name, _, value = (part.strip() for part in entry.partition("="))
        enabled = boolean(value)
        if name not in ("AllAlpha", "AllBeta"):  # Plumb's gates have no stages.
            states[choice(Gate)(name)] = enabled
    return FeatureGates(frozenset(gate for gate, enabled in states.items() if not enabled))
