"""Adds findings up, in cores, GiB and money."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from plumb_cli.report.findings import Finding, Line
from plumb_common.flags import flag, number
from plumb_common.quantity import CPU, GI, MEMORY, RESOURCES

HOURS_PER_MONTH = 730
UNITS = {CPU: 1000, MEMORY: GI}


@dataclass(frozen=True)
class Prices:
    cpu_price: float = flag(number(0, 1e9), "0.03", "Of one core for an hour")
    memory_price: float = flag(number(0, 1e9), "0.004", "Of one GiB for an hour")
    currency: str = flag(str, "$", "What to write before an amount")

    def monthly(self, cores: float, gibibytes: float) -> float:
        return (cores * self.cpu_price + gibibytes * self.memory_price) * HOURS_PER_MONTH

    def spell(self, money: float) -> str:
        return f"{self.currency}{money:,.{2 if 0 < money < 10 else 0}f}"

    def __str__(self) -> str:
        cpu, memory = (f"{self.currency}{price:g}" for price in (self.cpu_price, self.memory_price))
        return f"{cpu} per core-hour and {memory} per GiB-hour, {HOURS_PER_MONTH} hours a month"


class Sum(NamedTuple):
    money: float  # a month. First, so that sums sort by it.
    cores: float
    gibibytes: float


class Totals(NamedTuple):
    """requested - reclaimable + lacking = recommended"""

    requested: Sum
    used: Sum
    recommended: Sum
    reclaimable: Sum
    lacking: Sum


def add_up(lines: Iterable[Line], prices: Prices) -> Totals:
    sums = {resource: [0.0] * len(Totals._fields) for resource in RESOURCES}
    for line in lines:
        for resource, figures in line.figures.items():
            requested, change = figures.request * line.pods, figures.change
            used = figures.use.mean * line.pods if figures.use else 0
            parts = requested, used, requested + change, max(-change, 0), max(change, 0)
            for position, part in enumerate(parts):
                sums[resource][position] += part / UNITS[resource]
    pairs = zip(sums[CPU], sums[MEMORY], strict=True)
    return Totals(*(Sum(prices.monthly(*pair), *pair) for pair in pairs))


@dataclass(frozen=True)
class Report:
    findings: Sequence[Finding]
    prices: Prices
    namespace: str  # "" is all
    time: float
    history: float  # seconds of it that were read from Prometheus, or 0
    warnings: Sequence[str]
    notes: Sequence[str] = ()  # on whose flags were used
    selected: bool = False  # by labels

    def lines(self) -> Iterator[tuple[Finding, Line]]:
        return ((finding, line) for finding in self.findings for line in finding.lines)

    def totals(self) -> Totals:
        return add_up((line for _, line in self.lines()), self.prices)


def most_reclaimable_first(findings: Iterable[Finding], prices: Prices) -> list[Finding]:
    return sorted(findings, key=lambda each: add_up(each.lines, prices).reclaimable, reverse=True)
