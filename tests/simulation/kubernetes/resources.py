"""CPU in millicores and memory in bytes, and how manifests spell them."""

import math
import re
from fractions import Fraction
from functools import cache
from typing import NamedTuple

MI, GI = 2**20, 2**30

_SUFFIXES = {"m": Fraction(1, 1000), "": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_SUFFIXES |= {"Ki": 2**10, "Mi": MI, "Gi": GI, "Ti": 2**40}
QUOTA_NAMES = ("requests.cpu", "requests.memory", "limits.cpu", "limits.memory")


class Resources(NamedTuple):
    """Requests, then limits. 0 stands for a value that is not set."""

    cpu: int = 0
    memory: int = 0
    cpu_limit: int = 0
    memory_limit: int = 0

    @classmethod
    def parse(cls, manifest):
        sides = (manifest.get(side, {}) for side in ("requests", "limits"))
        return cls(*(_amount(r, side.get(r, "0")) for side in sides for r in ("cpu", "memory")))

    def manifest(self):
        return _manifest(self)

    def __add__(self, o):
        return Resources(self[0] + o[0], self[1] + o[1], self[2] + o[2], self[3] + o[3])

    def __sub__(self, o):
        return Resources(self[0] - o[0], self[1] - o[1], self[2] - o[2], self[3] - o[3])

    def __mul__(self, n):
        return Resources(self[0] * n, self[1] * n, self[2] * n, self[3] * n)

    def max(self, other):
        return Resources(*map(max, self, other))

    def min(self, other):
        return Resources(*map(min, self, other))

    def fits(self, allocatable):
        return self.cpu <= allocatable.cpu and self.memory <= allocatable.memory

    def __repr__(self):
        return f"size({str(self)!r})"

    def __str__(self):
        cpu, memory, cpu_limit, memory_limit = self.quantities()
        limits = f" {cpu_limit}/{memory_limit}" if cpu_limit or memory_limit else ""
        return f"{cpu}/{memory}{limits}"

    def quantities(self):
        return [_quantity(index % 2, amount) for index, amount in enumerate(self)]


NOTHING = Resources()


def size(text):
    """Read "100m/256Mi 1/1Gi": the requests, then any limits. Any value may be left out."""
    requests, _, limits = text.partition(" ")
    values = [*requests.split("/"), *(limits or "/").split("/")]
    return Resources(*map(_amount, ("cpu", "memory") * 2, (value or "0" for value in values)))


def total(resources):
    return Resources(*map(sum, zip(*resources, strict=True)))


def qos_class(containers):
    if not any(map(any, containers.values())):
        return "BestEffort"
    equal = all(all(each) and each[:2] == each[2:] for each in containers.values())
    return "Guaranteed" if equal else "Burstable"


def describe(containers):
    return ", ".join(f"{name} {resources}" for name, resources in containers.items())


@cache
def _amount(resource, quantity):
    number, suffix = re.fullmatch(r"([\d.]+(?:e\d+)?)(\D*)", quantity).groups()
    return math.ceil(Fraction(number) * _SUFFIXES[suffix] * (1000 if resource == "cpu" else 1))


def _quantity(is_memory, amount):
    if not amount:
        return ""
    if is_memory:
        return str(amount) if amount % MI else f"{amount // MI}Mi"
    return f"{amount}m"


def _manifest(resources):
    manifest = {}
    for name, quantity in zip(QUOTA_NAMES, resources.quantities(), strict=True):
        if quantity:
            side, resource = name.split(".")
            manifest.setdefault(side, {})[resource] = quantity
    return manifest
