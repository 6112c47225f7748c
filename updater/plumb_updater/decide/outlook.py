"""What the running updater knows beyond its caches. The defaults put nothing in the way."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from plumb_common.capacity.room import Room


@dataclass(frozen=True)
class Outlook:
    webhook_alive: bool = True
    can_resize: bool = True  # the cluster serves pods/resize
    disruptions_left: float = math.inf  # in the cluster-wide budget
    evictions_left: float = math.inf  # under the rate limits
    resizes_left: float = math.inf
    # The room that replacements under way, of any autoscaler, are about to take.
    promised_room: Callable[[], Iterable[Room]] = tuple
