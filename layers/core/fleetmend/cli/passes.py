"""Calls passes until a run ends, and joins their reports."""

import time
from collections.abc import Callable

from fleetmend.app.unfinished import described, is_unfinished
from fleetmend.core.model import MAX_FAILURES, Json
from fleetmend.core.reports import joined

PASS_SECONDS = 180


def until_ended(
    one_pass: Callable[[], Json], timeout: float, progress: Callable[[str], None], advice: Callable[[], str] = str
) -> Json:
    """`advice` says how to go on, if the time is up first."""
    give_up, failures = time.monotonic() + timeout, 0
    report = latest = one_pass()
    while report["mode"] == "apply" and (numbers := [n for n, r in enumerate(latest["results"]) if _unfinished(r)]):
        waiting = [report["results"][number] for number in numbers]
        failures = failures + 1 if all(result["status"] == "failed" for result in waiting) else 0
        if failures > MAX_FAILURES:
            break
        delay = min(result["retry_after"] for result in waiting) or 1
        if time.monotonic() + delay > give_up:
            for result in waiting:
                result |= {"status": "failed", "message": f"gave up waiting after {timeout:g} s: {result['message']}"}
            if how := advice():
                waiting[-1]["message"] = f"{waiting[-1]['message'].rstrip('.')}. {how}"
            return report | {"status": "failed"}
        progress(_waiting(waiting))
        time.sleep(delay)
        latest = one_pass()
        report = joined(report["results"], latest)
    return report


def _waiting(results: list[Json]) -> str:
    """Work under way is what a person wants to follow, so it comes before a clean-up that waits."""
    first = next(filter(is_unfinished, results), results[0])
    what = described(first["work"]) if is_unfinished(first) else first["message"]
    others = f" (and {len(results) - 1} more)" if results[1:] else ""
    return f"waiting: {first['fix']} on {first['cluster']}: {what}{others}"


def _unfinished(result: Json) -> bool:
    """A refusal of some targets can stand beside others that are under way or wait their turn."""
    moving = result["status"] != "refused" or {"waiting", "done"} & result["totals"]["outcomes"].keys()
    return bool(result["status"] == "waiting" or (result["retry_after"] and moving))
