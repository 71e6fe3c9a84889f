"""Calls passes until a run ends, and joins their reports."""

import time
from collections.abc import Callable, Sequence

from fleetmend.app.summary import title_of
from fleetmend.app.unfinished import described, is_unfinished
from fleetmend.core.model import MAX_FAILURES
from fleetmend.core.public import PublicReport, PublicResult
from fleetmend.core.reports import joined

PASS_SECONDS = 180


def until_ended(
    one_pass: Callable[[], PublicReport],
    timeout: float,
    progress: Callable[[str], None],
    advice: Callable[[], str] = lambda: "",
) -> PublicReport:
    """`advice` says how to go on, if the time is up first."""
    deadline = time.monotonic() + timeout
    failures = 0
    report = latest = one_pass()
    while report["mode"] == "apply":
        # The latest pass alone decides: what earlier ones did says nothing of whether the run still moves.
        pairs = zip(report["results"], latest["results"], strict=True)
        waiting = [whole for whole, last in pairs if needs_another_pass(last)]
        if not waiting:
            break
        failures = failures + 1 if all(result["status"] == "failed" for result in waiting) else 0
        if failures > MAX_FAILURES:
            break
        delay = min(result["retry_after"] for result in waiting) or 1
        if time.monotonic() + delay > deadline:
            _give_up(waiting, timeout, advice())
            return {**report, "status": "failed"}
        progress(_waiting_for(waiting))
        time.sleep(delay)
        latest = one_pass()
        report = joined(report["results"], latest)
    return report


def needs_another_pass(result: PublicResult) -> bool:
    if result["status"] == "waiting":
        return True
    if not result["retry_after"]:
        return False
    if result["status"] != "refused":
        return True
    # A person hears of a refusal at once, unless other targets are under way or wait their turn.
    outcomes = result["totals"]["outcomes"]
    return "waiting" in outcomes or "done" in outcomes


def _give_up(waiting: Sequence[PublicResult], timeout: float, advice: str) -> None:
    for result in waiting:
        result["status"] = "failed"
        result["message"] = f"gave up waiting after {timeout:g} s: {result['message']}"
    if advice:
        waiting[-1]["message"] = f"{waiting[-1]['message'].rstrip('.')}. {advice}"


def _waiting_for(results: Sequence[PublicResult]) -> str:
    """Work under way is what a person wants to follow, so it comes before a clean-up that waits."""
    first = next(filter(is_unfinished, results), results[0])
    what = described(first["work"]) if is_unfinished(first) else first["message"]
    others = f" (and {len(results) - 1} more)" if len(results) > 1 else ""
    return f"waiting: {title_of(first['fix'], first['cluster'])}: {what}{others}"
