"""Calls passes until a run ends, and joins their reports."""

import time
from collections import Counter
from collections.abc import Callable

from fleetmend.core.model import MAX_FAILURES, Json

PASS_SECONDS = 180


def until_ended(one_pass: Callable[[], Json], timeout: float, progress: Callable[[str], None]) -> Json:
    give_up, report, failures = time.monotonic() + timeout, one_pass(), 0
    while report["mode"] == "apply" and (waiting := [r for r in report["results"] if _unfinished(r)]):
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
        report = _joined(report, one_pass())
    return report


def _unfinished(result: Json) -> bool:
    """A refusal of some targets can stand beside others that are under way or wait their turn."""
    moving = result["totals"]["outcomes"].get("waiting") or result["status"] != "refused"
    return bool(result["status"] == "waiting" or (result["retry_after"] and moving))


def _joined(earlier: Json, later: Json) -> Json:
    """The later pass has the last word on everything except what was already done."""
    for old, new in zip(earlier["results"], later["results"], strict=True):
        done = [action for action in old["actions"] if action["outcome"] == "done"]
        count = old["totals"]["outcomes"].get("done", 0)
        hosts = {action["host"] for action in done} - {""}
        skipped = [skip for skip in new["skipped"] if skip["target"] not in hosts]
        new["totals"] = {
            "actions": new["totals"]["actions"] + count,
            "skipped": new["totals"]["skipped"] - len(new["skipped"]) + len(skipped),
            "outcomes": dict(Counter(done=count) + Counter(new["totals"]["outcomes"])),
        }
        new["actions"], new["skipped"] = done + new["actions"], skipped
    return later
