"""`make bench`. docs/performance.md gives the method."""

from statistics import median


def figure(what, value):
    print(f"| {what} | {value} |", flush=True)


def spread(seconds):
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}, {len(seconds)} runs)"
