"""Decides which CAs the registered caBundle holds."""

from plumb_admission.tls.certificates import split_bundle
from plumb_common.times import MINUTE

# Longer than a kubelet takes to update a mounted Secret, and than a rollout of the webhook.
GRACE = 10 * MINUTE
_MOST_OTHERS = 8


class BundleMerger:
    """Keeps CAs that are not ours for a while, since another replica may still need them.

    So replicas that disagree, in mid-rotation or mid-migration, never lock each other out.
    """

    def __init__(self) -> None:
        self._others_since: dict[bytes, float] = {}

    def merge(self, registered: bytes, own: bytes, now: float, *, may_drop: bool) -> bytes:
        present, ours = split_bundle(registered), split_bundle(own)
        others = [ca for ca in present if ca not in ours]
        self._others_since = {ca: self._others_since.get(ca, now) for ca in others}
        if may_drop:
            others = [ca for ca in others if now - self._others_since[ca] < GRACE]
        wanted = [*ours, *others[:_MOST_OTHERS]]
        return registered if present and set(wanted) == set(present) else b"".join(wanted)
