"""A ceiling that the cluster puts on a pod."""

from plumb_common.objects.meta import Record
from plumb_common.objects.quota import Side


class Cap(Record):
    """The most that one of the pod's `pod_totals` may be. At 0, leave that value unset."""

    resource: str
    side: Side
    amount: int
    cause: str  # completes "capped by ...": names the node, node group or quota
