"""A maintenance window, such as `Sat,Sun 02:00-04:00 Europe/Berlin`."""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_EXPECTED = "expected a window such as 02:00-04:00, Mon-Fri 22:00-01:00 or Sat,Sun 02:00-04:00 Europe/Berlin"


def opens(window: str, now: float) -> float:
    """When the window is next open; `now` if it is. The days are those on which it opens."""
    found = re.fullmatch(r"(?:([A-Za-z][A-Za-z, -]*) )?(\d\d?):(\d\d) ?- ?(\d\d?):(\d\d)(?: (\S+))?", window)
    try:
        if not found:
            raise ValueError
        days, start, end = _days(found[1] or "mon-sun"), *(time(int(found[n]), int(found[n + 1])) for n in (2, 4))
        zone: tzinfo = UTC if found[6] in (None, "UTC") else ZoneInfo(found[6])
    except (ValueError, ZoneInfoNotFoundError, OSError):
        raise ValueError(_EXPECTED) from None
    day = datetime.fromtimestamp(now, zone).date() - timedelta(1)
    while day.weekday() not in days or datetime.combine(day + timedelta(end <= start), end, zone).timestamp() <= now:
        day += timedelta(1)
    return max(now, datetime.combine(day, start, zone).timestamp())


def checked(window: str) -> str:
    opens(window, 10**9)
    return window


def _days(text: str) -> set[int]:
    days: set[int] = set()
    for span in text.lower().split(","):
        first, *rest = (_DAYS.index(name.strip()[:3]) for name in span.split("-"))
        days |= {(first + step) % 7 for step in range(((rest or [first])[-1] - first) % 7 + 1)}
    return days
