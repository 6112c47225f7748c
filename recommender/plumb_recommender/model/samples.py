"""Turns the metrics API's items into samples."""

import math
from collections.abc import Container, Iterable
from datetime import datetime
from typing import NamedTuple

import numpy as np

from plumb_common.objects.meta import Ref, Wire
from plumb_common.quantity import CPU, MEMORY, QuantityError, WireQuantity, parse_amount
from plumb_recommender.model.checkpoint import MAX_CLOCK_SKEW
from plumb_recommender.model.fleet import Fleet
from plumb_recommender.model.history import MAX_AMOUNT
from plumb_recommender.model.table import Floats, Indices, indices


class Usage(Wire):
    cpu: WireQuantity | None = None
    memory: WireQuantity | None = None


class ContainerUsage(Wire):
    name: str = ""
    usage: Usage = Usage()


class PodName(Wire):
    namespace: str
    name: str


class PodUsage(Wire):
    metadata: PodName
    timestamp: datetime
    containers: list[ContainerUsage] | None = None


class Samples(NamedTuple):
    rows: Indices
    usage: Floats  # [sample, resource]; NaN where missing


def add_usage(
    fleet: Fleet, items: Iterable[PodUsage], now: float, only: Container[Ref] | None = None
) -> Samples:
    """Add the items to every history, or `only` to some autoscalers'.

    Return the new samples. A pod with a history of its own is listed under the one that sizes it.
    """
    flat: list[float] = []
    for item in items:
        members = fleet.members_named(item.metadata.namespace, item.metadata.name)
        if not members or (time := item.timestamp.timestamp()) > now + MAX_CLOCK_SKEW:
            continue
        for container in item.containers or ():
            cpu, memory = _millicores(container.usage.cpu), _bytes(container.usage.memory)
            for member in members:
                slot = member.slots.get(container.name)
                if slot is not None and (only is None or member.autoscaler in only):
                    flat += (slot, time, cpu, memory)
    table = np.array(flat, float).reshape(-1, 4)
    slots, first = np.unique(indices(table[:, 0]), return_index=True)
    times, usage = table[first, 1], np.minimum(np.ceil(table[first, 2:]), MAX_AMOUNT)
    fresh = fleet.histories.add_samples(slots, times, usage[:, 0], usage[:, 1])
    fleet.readings["usage"][slots[fresh]] = usage[fresh]
    fleet.readings["read_at"][slots[fresh]] = now
    slots, usage = slots[fresh], usage[fresh]
    deciding = fleet.readings["overruled"][slots] == 0
    return Samples(fleet.histories.rows_of(slots[deciding]), usage[deciding])


# Both first try metrics-server's own spelling, at a tenth of the general parser's cost.
def _millicores(quantity: WireQuantity | None) -> float:
    if type(quantity) is str and quantity[-1:] == "n" and (digits := quantity[:-1]).isdecimal():
        return float(digits) / 1e6
    return _amount(CPU, quantity)


def _bytes(quantity: WireQuantity | None) -> float:
    if type(quantity) is str and quantity[-2:] == "Ki" and (digits := quantity[:-2]).isdecimal():
        return float(digits) * 1024
    return _amount(MEMORY, quantity)


def _amount(resource: str, quantity: WireQuantity | None) -> float:
    try:
        return math.nan if quantity is None else float(parse_amount(resource, quantity))
    except QuantityError:
        return math.nan
