"""Counts, lists and lengths of time as a sentence needs them."""

from collections.abc import Iterable

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def counted(number: int, one: str, many: str = "") -> str:
    """`1 host` or `2 hosts`. Give `many` if an s does not make it: `counted(number, "entry is", "entries are")`."""
    return f"{number} {one if number == 1 else many or one + 's'}"


def listed(names: Iterable[str], *, most: int | None = None) -> str:
    """`a, b and c`, or with `most=2`: `a, b and 1 more`."""
    parts = list(names)
    if most is not None and len(parts) > most:
        parts = [*parts[:most], f"{len(parts) - most} more"]
    return " and ".join([", ".join(parts[:-1]), parts[-1]]) if len(parts) > 1 else "".join(parts)


def span(seconds: float) -> str:
    """In the largest unit that is exact: `1 hour`, `90 minutes`, `45 seconds`."""
    whole = round(seconds)
    for unit, length in _UNITS:
        if whole and whole % length == 0:
            return counted(whole // length, unit)
    return counted(whole, "second")
