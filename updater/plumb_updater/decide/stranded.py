"""Notices pods that find no node only because of the size that Plumb gave them."""

from collections.abc import Iterator

from plumb_common.capacity.fit import Fit
from plumb_common.capacity.occupancy import is_stranded
from plumb_common.capacity.vacancy import NODES_FULL, nodes_are_full
from plumb_common.conditions import Condition, condition
from plumb_common.model import UpdateMode
from plumb_common.times import MINUTE, format_time
from plumb_updater.decide.situation import Situation

# As long as Cluster Autoscaler waits for a node by default.
_WAIT_FOR_NEW_NODE = 15 * MINUTE

_FULL = condition(
    NODES_FULL,
    True,
    "PodsUnschedulable",
    "A pod found no node at its recommended size, so new pods get only what is free, and no less "
    "than their template asks. Add capacity or lower maxAllowed",
)


def nodes_full(situation: Situation, fit: Fit) -> Iterator[Condition]:
    """Yield the condition that caps new pods, from the first stranded pod until all have a node."""
    if situation.mode is UpdateMode.OFF or not situation.settings.fit_to_cluster:
        return
    groups, now = situation.groups.values(), situation.now
    if nodes_are_full(situation.autoscaler):
        if _more_pods_need_room(situation):
            yield _FULL
        return
    for group in groups:
        pod = min(filter(is_stranded, group.live), key=lambda pod: pod.created, default=None)
        if pod is None or now - pod.created < situation.rules.replacement_timeout:
            continue
        patient = now - pod.created < _WAIT_FOR_NEW_NODE and fit.node_may_come(pod, now)
        if not patient and fit.is_crowded_out(pod):
            yield _FULL
            return


def _more_pods_need_room(situation: Situation) -> bool:
    groups = situation.groups.values()
    live = [pod for group in groups for pod in group.live]
    if not all(pod.node for pod in live):
        return True
    rolling_out = sum(bool(group.live) for group in groups) > 1
    if not rolling_out and all(group.whole for group in groups):
        return False
    # A rollout can be paused, and a pod missing, for good. A CronJob has new pods for ever.
    lately = situation.now - _WAIT_FOR_NEW_NODE
    began = situation.autoscaler.condition(NODES_FULL)
    return (
        bool(situation.ledger.evictions)
        or bool(began and (began.last_transition_time or "") > format_time(lately))
        or any(pod.created > lately and pod.owner and pod.owner.kind != "Job" for pod in live)
    )
