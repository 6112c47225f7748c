"""Durations as Go and Prometheus spell them, and instants as Kubernetes does.

Inside Plumb both are seconds; an instant counts from the Unix epoch.
"""

import re
from datetime import UTC, datetime

MINUTE = 60.0
HOUR = 3600.0
DAY = 86400.0

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0}
_UNITS |= {"m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY, "y": 365 * DAY}
_TERM = re.compile(rf"(\d{{1,18}}(?:\.\d*)?|\.\d+)({'|'.join(_UNITS)})", re.ASCII)


def parse_duration(text: str) -> float:
    if text == "0":
        return 0.0
    terms = _TERM.findall(text)
    if not terms or "".join(number + unit for number, unit in terms) != text:
        raise ValueError(f"{text[:60]!r} is not a duration; write it like 30s, 1m30s or 8d")
    return sum(float(number) * _UNITS[unit] for number, unit in terms)


def format_duration(seconds: float) -> str:
    parts = []
    for unit in "dhm":
        count, seconds = divmod(seconds, _UNITS[unit])
        if count:
            parts.append(f"{count:.0f}{unit}")
    if seconds or not parts:
        parts.append(f"{round(seconds, 3):g}s")
    return "".join(parts)


def epoch(instant: datetime | None) -> float | None:
    return None if instant is None else instant.timestamp()


def format_time(instant: float) -> str:
    return datetime.fromtimestamp(instant, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_micro_time(instant: float) -> str:
    return datetime.fromtimestamp(instant, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
