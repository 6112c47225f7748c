"""OOM kills: when one is a reason to update, and when it is a reason to wait."""

import math
from collections.abc import Sequence

import msgspec

from plumb_common.kubelet.oom_kills import OomKill, oom_kill
from plumb_common.kubelet.pod_cgroup import stale_limit
from plumb_common.model import Autoscaler
from plumb_common.objects.meta import Record
from plumb_common.objects.pod import Pod, Resources
from plumb_common.quantity import MEMORY, Amount
from plumb_common.sizing.result import AdjustmentReason, Sizing
from plumb_common.times import MINUTE
from plumb_updater.decide.pod_size import PodSize
from plumb_updater.decide.types import Hold, HoldReason

# On a pod, by container: the time of the kill that a resize answers, and the memory it had then.
OOM_ANSWERED = "status.plumb.autoscaling/oom-answered"

# A container that has lived this long since its last kill has recovered.
_CURRENT_FOR = 10 * MINUTE
# A target this far above the fatal amount shows that the recommender has seen the kill.
_RAISED = 1.2
# Otherwise it gets this long to do so. A kill's time is cut to whole seconds.
_TIME_TO_LEARN = 3.0
_FIXED_LIMIT = "controlledValues RequestsOnly or memory-limit-policy keep"


class OOMKill(Record):
    container: str
    at: float
    ran_for: float
    resources: Resources
    by_stale_limit: bool  # the pod's cgroup may not have followed a resize
    reported: bool  # or else the status shows only a SIGKILL

    @property
    def current_until(self) -> float:
        """Unless the container is still down by then."""
        return self.at + _CURRENT_FOR

    def helped_by(self, size: PodSize) -> bool:
        return _memory(size.get(self.container, self.resources)) > _memory(self.resources)

    def keeps_its_limit(self, size: PodSize) -> bool:
        return _memory(size.get(self.container, self.resources)) >= _memory(self.resources)


def _memory(resources: Resources) -> Amount:
    return resources.limits.get(MEMORY) or resources.requests.get(MEMORY, 0)


def current_kills(pod: Pod, now: float, *, possible_too: bool = False) -> list[OOMKill]:
    kills = []
    for status in pod.statuses:
        last = status.last_run
        if not (last and last.finished and (container := pod.container(status.name))):
            continue
        verdict = oom_kill(pod, container, last)
        counts = verdict is OomKill.REPORTED or (verdict and possible_too)
        if counts and (status.running_since is None or now - last.finished < _CURRENT_FOR):
            kills.append(
                OOMKill(
                    status.name,
                    last.finished,
                    last.duration,
                    pod.resources_in_force(container),
                    by_stale_limit=bool(stale_limit(pod, last)),
                    reported=verdict is OomKill.REPORTED,
                )
            )
    return kills


def unanswered_kills(pod: Pod, autoscaler: Autoscaler, now: float) -> tuple[OOMKill, ...]:
    """A status shows a past kill beside the present size. The annotation has the size it had."""
    kills = current_kills(pod, now, possible_too=True)
    if not kills:
        return ()
    answered = _answered(pod)
    return tuple(
        kill
        for kill in kills
        for at, fatal in [answered.get(kill.container, (0.0, 0))]
        if autoscaler.policy_for(kill.container).enabled
        and not (kill.at <= at and _memory(kill.resources) > fatal)
    )


def answering(pod: Pod, kills: Sequence[OOMKill], size: PodSize) -> dict[str, str]:
    """Return the annotation for a resize to `size`, if that gives a killed container more."""
    new = {k.container: (k.at, math.ceil(_memory(k.resources))) for k in kills if k.helped_by(size)}
    return {OOM_ANSWERED: msgspec.json.encode(_answered(pod) | new).decode()} if new else {}


def _answered(pod: Pod) -> dict[str, tuple[float, int]]:
    try:
        text = pod.annotations.get(OOM_ANSWERED, "{}")
        return msgspec.json.decode(text, type=dict[str, tuple[float, int]])
    except ValueError:  # Edited by hand.
        return {}


def cap_on_limit(kill: OOMKill, pod: Pod, autoscaler: Autoscaler, sizing: Sizing) -> str:
    """Name what keeps the container from more memory, or return "" if nothing is known to."""
    sized = sizing.container(kill.container)
    if sized is None or kill.helped_by(sizing.proposed):
        return ""
    for step in reversed(sized.adjustments):
        if step.resource == MEMORY and step.after < step.before:
            return _FIXED_LIMIT if step.reason is AdjustmentReason.CONTAINER_LIMIT else step.cause
    entry = autoscaler.recommendation_for(pod).get(kill.container)
    capped = entry and entry.uncapped_target.get(MEMORY, 0) > entry.target.get(MEMORY, 0)
    return "maxAllowed" if capped else ""


def wait_for_verdict(kill: OOMKill, now: float) -> Hold | None:
    """The recommender knows the usage, which can show that the pod's cgroup did follow a resize."""
    until = kill.at + _TIME_TO_LEARN
    message = "A container was OOM-killed and the recommender may yet raise its memory"
    return Hold(HoldReason.OOM_NOT_LEARNT, message, until=until) if now < until else None


def wait_for_recommender(
    kills: Sequence[OOMKill], pod: Pod, autoscaler: Autoscaler, size: PodSize, now: float
) -> Hold | None:
    """Hold a pod whose next size does not yet take its kill into account, and so would die too."""
    for kill in kills:
        recommended = autoscaler.recommendation_for(pod).get(kill.container)
        if recommended is None or MEMORY not in recommended.target:
            continue
        wanted = max(recommended.target[MEMORY], recommended.uncapped_target.get(MEMORY, 0))
        fatal = _memory(kill.resources)
        message = "A container was OOM-killed and the recommender has yet to raise its memory"
        outside = autoscaler.katalyst and autoscaler.katalyst.outside_recommender
        if outside and kill.keeps_its_limit(size):
            continue  # It may never look at kills, so only a cut in memory waits for it.
        # After a repeated kill, or one by the node, the raised request can be far below the limit.
        request = kill.resources.requests.get(MEMORY) or fatal
        raised = recommended.lower_bound.get(MEMORY, 0) >= int(_RAISED * request)
        if kill.helped_by(size):
            learnt = raised or wanted >= _RAISED * fatal
            if not learnt and now < kill.at + _TIME_TO_LEARN:
                return Hold(HoldReason.OOM_NOT_LEARNT, message, until=kill.at + _TIME_TO_LEARN)
        elif wanted <= fatal and not (raised and kill.keeps_its_limit(size)):
            return Hold(HoldReason.OOM_NOT_LEARNT, message)
    return None
