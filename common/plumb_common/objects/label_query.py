"""Reads a label selector as kubectl takes it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from plumb_common.objects.selectors import Requirement

_KEY, _VALUE = r"(?P<key>\w[\w./-]*)", r"[\w.-]*"
_OUTER_COMMA = re.compile(r",(?![^()]*\))")
_FORMS = {
    operator: re.compile(form, re.ASCII)
    for operator, form in {
        "Exists": _KEY,
        "DoesNotExist": rf"!\s*{_KEY}",
        "In": rf"{_KEY}(?:\s*==?\s*(?P<one>{_VALUE})|\s+in\s*\((?P<many>[\w.,\s-]+)\))",
        "NotIn": rf"{_KEY}(?:\s*!=\s*(?P<one>{_VALUE})|\s+notin\s*\((?P<many>[\w.,\s-]+)\))",
        "Gt": rf"{_KEY}\s*>\s*(?P<one>\d+)",
        "Lt": rf"{_KEY}\s*<\s*(?P<one>\d+)",
    }.items()
}


@dataclass(frozen=True)
class LabelQuery:
    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        terms = _OUTER_COMMA.split(text) if text.strip() else ()
        return cls(tuple(_requirement(term.strip()) for term in terms))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


def _requirement(term: str) -> Requirement:
    for operator, form in _FORMS.items():
        if found := form.fullmatch(term):
            parts = found.groupdict()
            values = (parts.get("many") or parts.get("one") or "").split(",")
            return Requirement(parts["key"], operator, tuple(map(str.strip, values)))
    raise ValueError(f"{term[:60]!r} is not like tier=web, tier!=web, tier in (a,b), tier or !tier")
