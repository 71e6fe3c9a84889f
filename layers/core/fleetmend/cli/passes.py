"""Calls passes until a run ends, and joins their reports."""

import time
from collections import Counter
from collections.abc import Callable

from fleetmend.core.model import MAX_FAILURES, Json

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
        report = _joined(report, latest)
    return report


def _unfinished(result: Json) -> bool:
    """A refusal of some targets can stand beside others that are under way or wait their turn."""
    moving = result["status"] != "refused" or {"waiting", "done"} & result["totals"]["outcomes"].keys()
    return bool(result["status"] == "waiting" or (result["retry_after"] and moving))


def _joined(earlier: Json, later: Json) -> Json:
    """The later pass has the last word on everything except what was already done."""
    before = list(earlier["results"])
    results = []
    for new in later["results"]:
        same = [n for n, old in enumerate(before) if (old["fix"], old["cluster"]) == (new["fix"], new["cluster"])]
        old = before.pop(same[0]) if same else None
        done = [action for action in old["actions"] if action["outcome"] == "done"] if old else []
        count = old["totals"]["outcomes"].get("done", 0) if old else 0
        hosts = {action["host"] for action in done} - {""}
        skipped = [skip for skip in new["skipped"] if skip["target"] not in hosts]
        totals = new["totals"] | {
            "actions": new["totals"]["actions"] + count,
            "skipped": new["totals"]["skipped"] - len(new["skipped"]) + len(skipped),
            "outcomes": dict(Counter(done=count) + Counter(new["totals"]["outcomes"])),
        }
        results.append(new | {"actions": done + new["actions"], "skipped": skipped, "totals": totals})
    return later | {"results": results}
