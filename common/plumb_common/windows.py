"""Weekly time windows, such as "Mon-Fri 22:00-06:00 Europe/Berlin; Sat,Sun 00:00-24:00"."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WINDOW = re.compile(
    r"(?P<days>[A-Za-z][A-Za-z, -]*)?"
    r"(?P<start>\d\d?:[0-5]\d) ?- ?(?P<end>\d\d?:[0-5]\d)"
    r"(?: (?P<zone>[A-Za-z][\w/+-]{0,40}))?",
    re.ASCII,
)
_MINUTES_A_DAY = 24 * 60


@dataclass(frozen=True)
class Window:
    """Opens on each of `days`; one that ends before it starts runs past midnight."""

    text: str
    days: frozenset[int]
    start: int
    end: int
    zone: tzinfo

    def contains(self, instant: float) -> bool:
        local = datetime.fromtimestamp(instant, self.zone)
        day, minute = local.weekday(), local.hour * 60 + local.minute
        if self.start < self.end:
            return day in self.days and self.start <= minute < self.end
        opened_today = day in self.days and minute >= self.start
        return opened_today or ((day - 1) % 7 in self.days and minute < self.end)


# Stands in for windows that cannot be read: whoever wrote them did not mean "always".
NEVER = Window("", frozenset(), 0, _MINUTES_A_DAY, UTC)


def parse_windows(text: str) -> tuple[Window, ...]:
    return tuple(
        _window(" ".join(part.split())) for part in re.split("[;\n]", text) if part.strip()
    )


def _window(text: str) -> Window:
    match = _WINDOW.fullmatch(text)
    if match is None:
        raise ValueError(
            f"{text[:60]!r} is not [DAYS] HH:MM-HH:MM [ZONE], like Mon-Fri 22:00-06:00 Asia/Tokyo"
        )
    start, end = _minute(match["start"]), _minute(match["end"])
    if start in (end, _MINUTES_A_DAY):
        raise ValueError(f"{text!r} is empty; a whole day is 00:00-24:00")
    return Window(text, _days(match["days"] or "mon-sun"), start, end, _zone(match["zone"]))


def _minute(clock: str) -> int:
    hours, minutes = map(int, clock.split(":"))
    if hours * 60 + minutes > _MINUTES_A_DAY:
        raise ValueError(f"{clock} is not a time from 00:00 to 24:00")
    return hours * 60 + minutes


def _days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for span in text.split(","):
        first_name, _, last_name = span.partition("-")
        first, last = _day(first_name), _day(last_name or first_name)
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return frozenset(days)


def _day(text: str) -> int:
    name = text.strip().lower()
    for index, day in enumerate(_DAYS):
        if len(name) >= 3 and day.startswith(name):
            return index
    raise ValueError(f"{text.strip()[:60]!r} is not one of Mon, Tue, Wed, Thu, Fri, Sat, Sun")


def _zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (ZoneInfoNotFoundError, OSError, ValueError):
        raise ValueError(f"{name!r} is not a time zone, like UTC or Europe/Berlin") from None
