"""Spares a healthy revision the evictions that a failing one's OOM kills would cause."""

from collections.abc import Sequence

from plumb_common.objects.meta import Ref
from plumb_common.objects.pod import Pod
from plumb_common.objects.workload import REVISION_LABEL
from plumb_common.quantity import MEMORY
from plumb_updater.decide.eligibility import Gap
from plumb_updater.decide.ooms import current_kills
from plumb_updater.decide.plan import Hold, Need, Reason, Trigger
from plumb_updater.decide.siblings import Siblings
from plumb_updater.decide.situation import Situation

_HOLD = Hold(
    Reason.ROLLOUT_UNHEALTHY,
    "Pods of another revision are unready or were OOM-killed, so healthy ones keep their memory",
)


class Revisions:
    """All revisions share one recommendation, so each kill in one puts the others out of bounds."""

    def __init__(self, situation: Situation) -> None:
        self._failing: dict[Ref, set[str]] = {}
        replaced = [eviction.pod for eviction in situation.ledger.evictions.values()]
        for owner, group in situation.groups.items():
            failing = [p for p in group.live if not p.ready or current_kills(p, situation.now)]
            failing += (p for p in replaced if p.owner and p.owner.ref(p.namespace) == owner)
            for pod in failing:
                workload, revision = _revision_of(pod, group)
                self._failing.setdefault(workload, set()).add(revision)

    def hold(self, pod: Pod, siblings: Siblings, need: Need, gaps: Sequence[Gap]) -> Hold | None:
        """Hold a Ready pod that lacks only memory which it has not shown to need."""
        if not pod.ready or need.trigger not in (Trigger.OUTSIDE_BOUNDS, Trigger.DRIFT):
            return None
        if any(g.outside and (g.resource != MEMORY or g.target < (g.request or 0)) for g in gaps):
            return None
        workload, revision = _revision_of(pod, siblings)
        return _HOLD if self._failing.get(workload, set()) - {revision} else None


def _revision_of(pod: Pod, siblings: Siblings) -> tuple[Ref, str]:
    own = siblings.workload
    if own and own.kind == "ReplicaSet" and own.owner:
        return own.owner.ref(own.namespace), own.name
    return siblings.owner, pod.labels.get(REVISION_LABEL, "")
