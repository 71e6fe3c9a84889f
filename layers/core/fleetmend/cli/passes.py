"""Calls passes until a run ends, and joins their reports."""

import time
from collections.abc import Callable

from fleetmend.core.model import MAX_FAILURES, Json
from fleetmend.core.reports import joined

PASS_SECONDS = 180


def until_ended(one_pass: Callable[[], Json], timeout: float, progress: Callable[[str], None]) -> Json:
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
            return report | {"status": "failed"}
        progress(f"waiting: {waiting[0]['fix']} on {waiting[0]['cluster']}: {waiting[0]['message']}")
        time.sleep(delay)
        latest = one_pass()
        report = joined(report["results"], latest)
    return report


def _unfinished(result: Json) -> bool:
    """A refusal of some targets can stand beside others that are under way or wait their turn."""
    moving = result["status"] != "refused" or {"waiting", "done"} & result["totals"]["outcomes"].keys()
    return bool(result["status"] == "waiting" or (result["retry_after"] and moving))
