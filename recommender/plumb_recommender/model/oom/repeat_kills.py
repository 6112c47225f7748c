"""Where the bump for a repeated OOM kill starts.

A bump raises the request, and the limit follows in its ratio. If the next bump started from that
limit, each kill would multiply the size by the ratio again.
"""

from plumb_common.cluster import Cluster
from plumb_common.model import Autoscaler, UpdateMode
from plumb_common.objects.pod import NO_RESOURCES, Resources
from plumb_common.quantity import MEMORY
from plumb_common.settings import LimitRule
from plumb_common.sizing.annotations import declared_resources
from plumb_common.sizing.container import keeps_limit
from plumb_recommender.model.oom.kills import ContainerKill, Evidence


def repeat_base(kill: ContainerKill, autoscaler: Autoscaler, cluster: Cluster) -> float:
    """The declared limit is no bump's doing, so a bump can start from it without compounding."""
    declared = float(declared_for(kill, cluster).limits.get(MEMORY, 0))
    return max(request_behind_limit(kill, autoscaler, cluster), min(kill.memory, declared))


def request_behind_limit(kill: ContainerKill, autoscaler: Autoscaler, cluster: Cluster) -> float:
    """Return an amount such that any higher request gets a higher limit than the fatal one."""
    policy = autoscaler.policy_for(kill.container)
    settings = cluster.settings_of(autoscaler).of(kill.container)
    ceiling = settings.memory_limit_ceiling
    if (
        kill.evidence is not Evidence.LIMIT
        or not kill.request
        or autoscaler.mode is UpdateMode.OFF
        or keeps_limit(policy, settings, MEMORY)
        or (ceiling and kill.memory >= ceiling)
    ):
        return kill.memory
    declared = declared_for(kill, cluster)
    limit = float(declared.limits.get(MEMORY, 0))
    if settings.memory_limit_policy.rule is LimitRule.RATIO:
        ratio = float(settings.memory_limit_policy.ratio)
    elif limit:
        ratio = limit / float(declared.requests.get(MEMORY) or limit)
    else:  # A LimitRange or another webhook gave the limit.
        return kill.request
    # A recent peak can hold a limit above its ratio.
    return max(kill.request, kill.memory / ratio)


def declared_for(kill: ContainerKill, cluster: Cluster) -> Resources:
    pod = kill.pod
    template = cluster.ownership.workload(pod.owner.ref(pod.namespace)) if pod.owner else None
    written = {c.name: c.resources for c in template.containers} if template else {}
    return (written or declared_resources(pod)).get(kill.container, NO_RESOURCES)
