"""Label selectors in their query-string form."""

import re
from collections.abc import Callable, Mapping

_COMMA_OUTSIDE_PARENTHESES = re.compile(r",(?![^()]*\))")
_REQUIREMENT = re.compile(
    r"(?P<absent>!)?\s*(?P<key>[\w./-]+)"
    r"(?:\s*(?P<sign>==?|!=)\s*(?P<value>[\w.-]*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
)


def parse_selector(text: str) -> Callable[[Mapping[str, str]], bool]:
    requirements: list[tuple[str, set[str] | None, bool]] = []
    for part in filter(None, map(str.strip, _COMMA_OUTSIDE_PARENTHESES.split(text))):
        match = _REQUIREMENT.fullmatch(part)
        if not match:
            raise ValueError(f"cannot read the label requirement {part!r}")
        listed = match["value"] if match["sign"] else match["values"]
        values = None if listed is None else {value.strip() for value in listed.split(",")}
        negated = bool(match["absent"]) or match["sign"] == "!=" or match["word"] == "notin"
        requirements.append((match["key"], values, negated))

    return lambda labels: all(
        (key in labels and (values is None or labels[key] in values)) != negated
        for key, values, negated in requirements
    )
