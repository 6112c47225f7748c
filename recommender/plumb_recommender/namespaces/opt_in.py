"""Reads what a namespace's labels ask for. They are labels so that they can be selected on."""

from typing import NamedTuple

from plumb_common.flags import boolean, choice
from plumb_common.model import UpdateMode
from plumb_common.objects.namespace import Namespace
from plumb_common.objects.workload import Workload
from plumb_common.settings import PREFIX

ENABLED_LABEL = f"{PREFIX}enabled"
MODE_LABEL = f"{PREFIX}update-mode"


class OptIn(NamedTuple):
    """Whether VPAs are created and kept. A mistyped label changes no pod and deletes no VPA."""

    creates: bool = False
    keeps: bool = False
    mode: UpdateMode = UpdateMode.OFF
    problem: str = ""


def opt_in_of(namespace: Namespace) -> OptIn:
    try:
        if not boolean(namespace.labels.get(ENABLED_LABEL, "false")):
            return OptIn()
    except ValueError as error:
        effect = "No VPA is added or removed, and those that Plumb made are in mode Off"
        return OptIn(keeps=True, problem=f"{ENABLED_LABEL}: {error}. {effect}")
    try:
        mode = choice(UpdateMode)(namespace.labels.get(MODE_LABEL, UpdateMode.OFF))
    except ValueError as error:
        return OptIn(creates=True, keeps=True, problem=f"{MODE_LABEL}: {error}. Mode Off is used")
    return OptIn(creates=True, keeps=True, mode=mode)


def opts_out(workload: Workload) -> bool:
    """Any label value but true opts out, since that is the safe reading of a typing error."""
    try:
        return not boolean(workload.labels.get(ENABLED_LABEL, "true"))
    except ValueError:
        return True
