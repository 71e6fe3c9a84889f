"""A maintenance window, such as `Sat,Sun 02:00-04:00 Europe/Berlin`."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_EXPECTED = "expected a window such as 02:00-04:00, Mon-Fri 22:00-01:00 or Sat,Sun 02:00-04:00 Europe/Berlin"
_WINDOW = r"(?:(?P<days>[A-Za-z][A-Za-z, -]*) )?(?P<start>\d\d?:\d\d) ?- ?(?P<end>\d\d?:\d\d)(?: (?P<zone>\S+))?"
_ONE_DAY = timedelta(days=1)


def opens(window: str, now: float) -> float:
    """When the window is next open; `now` if it is. The days are those on which it opens."""
    found = re.fullmatch(_WINDOW, window)
    if not found:
        raise ValueError(_EXPECTED)
    try:
        days = _days(found["days"] or "mon-sun")
        start, end = _time(found["start"]), _time(found["end"])
        zone: tzinfo = UTC if found["zone"] in (None, "UTC") else ZoneInfo(found["zone"])
    except (ValueError, ZoneInfoNotFoundError, OSError):
        raise ValueError(_EXPECTED) from None

    def closes(opening_day: date) -> float:
        closing_day = opening_day if start < end else opening_day + _ONE_DAY
        return datetime.combine(closing_day, end, zone).timestamp()

    day = datetime.fromtimestamp(now, zone).date() - _ONE_DAY  # Yesterday's may still be open.
    while day.weekday() not in days or closes(day) <= now:
        day += _ONE_DAY
    return max(now, datetime.combine(day, start, zone).timestamp())


def closed_for(window: str | None, now: float) -> float:
    """Seconds until the window opens. 0 if it is open, or if there is none."""
    return opens(window, now) - now if window else 0


def checked(window: str) -> str:
    opens(window, 10**9)
    return window


def _time(text: str) -> time:
    hour, minute = text.split(":")
    return time(int(hour), int(minute))


def _days(text: str) -> set[int]:
    """Monday is 0. A span may cross the end of the week, as `Fri-Mon` does."""
    days: set[int] = set()
    for span in text.lower().split(","):
        named = [_DAYS.index(name.strip()[:3]) for name in span.split("-")]
        length = (named[-1] - named[0]) % 7 + 1
        days |= {(named[0] + offset) % 7 for offset in range(length)}
    return days
