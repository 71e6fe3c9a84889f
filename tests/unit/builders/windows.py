"""Daily windows of two hours, placed by a moment."""

import time

HOUR = 3600


def opening_at(moment):
    return "-".join(time.strftime("%H:%M", time.gmtime(edge)) for edge in (moment, moment + 2 * HOUR))


def open_at(now):
    return opening_at(now - HOUR)


def closed_at(now):
    return opening_at(now + 10 * HOUR)
