"""Exact Kubernetes quantities: millicores for CPU, base units for everything else."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

CPU = "cpu"
MEMORY = "memory"
RESOURCES = (CPU, MEMORY)

MI = 2**20
GI = 2**30
MAX_INT64 = 2**63 - 1

# A Fraction only where a user wrote one, such as 1.2Gi. What Plumb computes is an int.
Amount: TypeAlias = int | Fraction
Amounts: TypeAlias = Mapping[str, Amount]
WireQuantity: TypeAlias = str | int | float
Quantities: TypeAlias = dict[str, WireQuantity] | None  # a resource list in an object

_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", start=1)}
_DECIMAL = {prefix: 1000**power for power, prefix in enumerate("kMGTPE", start=1)}
_FRACTIONAL = {"n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000)}
_SCALES: dict[str, Amount] = {"": 1, **_BINARY, **_DECIMAL, **_FRACTIONAL}
# The digit counts are bounded so that "1e999999999" cannot buy a huge integer.
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40}))(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE])?)",
    re.ASCII,
)


class QuantityError(ValueError):
    """Text that is not a Kubernetes quantity."""


def _simplest(value: Amount) -> Amount:
    return value.numerator if value.denominator == 1 else value


def parse_quantity(quantity: WireQuantity) -> Amount:
    """Return the exact value in base units: cores for CPU, bytes for memory."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if match is None:
        raise QuantityError(
            f"{str(quantity)[:60]!r} is not a quantity; write it like 250m, 1.5 or 512Mi"
        )
    number, exponent, suffix = match.groups()
    scale = Fraction(10) ** int(exponent) if exponent else _SCALES[suffix or ""]
    return _simplest((int(number) if number.isdigit() else Fraction(number)) * scale)


@lru_cache(maxsize=8192)
def parse_amount(resource: str, quantity: WireQuantity) -> Amount:
    """Return the exact value in Plumb's unit for the resource."""
    value = parse_quantity(quantity)
    return _simplest(value * 1000) if resource == CPU else value


def parse_amounts(quantities: Mapping[str, WireQuantity] | None) -> dict[str, Amount]:
    return {name: parse_amount(name, value) for name, value in (quantities or {}).items()}


def parse_whole_amounts(quantities: Mapping[str, WireQuantity] | None) -> dict[str, int]:
    """Like parse_amounts, but rounded up, as Kubernetes reads a fractional quantity."""
    return {name: math.ceil(value) for name, value in parse_amounts(quantities).items()}


def format_amount(resource: str, amount: Amount) -> str:
    """Spell an amount as the API server would, so that it reads back unchanged."""
    millis = math.ceil(amount if resource == CPU else amount * 1000)
    whole, remainder = divmod(millis, 1000)
    if remainder:
        return f"{millis}m"
    scales, least = (_BINARY, 1024) if resource == MEMORY else (_DECIMAL, 1000)
    if whole and whole % least == 0:
        for suffix, scale in reversed(scales.items()):
            if whole % scale == 0:
                return f"{whole // scale}{suffix}"
    return str(whole)


def format_amounts(amounts: Amounts) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in amounts.items()}


def describe_amount(resource: str, amount: Amount | float) -> str:
    """Spell an amount for people, rounded to a few digits."""
    value = float(amount)
    if resource == CPU:
        return f"{value:.0f}m" if abs(value) < 1000 else f"{round(value / 1000, 2):g}"
    if resource != MEMORY:
        return f"{value:g}"
    for suffix, scale in reversed(_BINARY.items()):
        if abs(value) >= scale:
            return f"{round(value / scale, 2 if scale >= GI else None):g}{suffix}"
    return f"{value:.0f}"
