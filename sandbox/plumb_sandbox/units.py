"""Quantities and timestamps, read independently of the product that the sandbox judges."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache

Quantity = str | float

_SUFFIXES = {
    **{s: Decimal(1000) ** (i - 3) for i, s in enumerate(["n", "u", "m", "", *"kMGTPE"])},
    **{f"{s}i": Decimal(1024) ** i for i, s in enumerate("KMGTPE", start=1)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([KMGTPE]i|[numkMGTPE]|)")


@lru_cache(maxsize=4096)
def _parse(quantity: Quantity) -> Decimal:
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match:
        raise ValueError(f"{quantity!r} is not a quantity such as 250m or 512Mi")
    return Decimal(match[1]) * _SUFFIXES[match[2]]


def millicores(quantity: Quantity) -> int:
    """`"250m"` or `0.25` as 250."""
    return math.ceil(_parse(quantity) * 1000)


def memory_bytes(quantity: Quantity) -> int:
    """`"1Ki"` or `1024` as 1024."""
    return math.ceil(_parse(quantity))


def amount(resources: Mapping[str, Quantity], resource: str) -> int:
    """Millicores or bytes of one resource in a resource list; 0 if it is absent."""
    quantity = resources.get(resource, 0)
    return millicores(quantity) if resource == "cpu" else memory_bytes(quantity)


def timestamp(seconds: float, *, micro: bool = False) -> str:
    layout = "%Y-%m-%dT%H:%M:%S.%fZ" if micro else "%Y-%m-%dT%H:%M:%SZ"
    return datetime.fromtimestamp(seconds, UTC).strftime(layout)
