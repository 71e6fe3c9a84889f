"""Joins the results of a run's passes, in their public form."""

from collections import Counter
from collections.abc import Iterable, Sequence

from fleetmend.core.public import PublicReport, PublicResult, State, Totals


def joined(earlier: Iterable[PublicResult], report: PublicReport) -> PublicReport:
    """The report has the last word on everything, except what the earlier results had already done."""
    earlier_by_place: dict[tuple[str, str], list[PublicResult]] = {}
    for result in earlier:
        earlier_by_place.setdefault(_place(result), []).append(result)
    # A workflow can have several results for one cluster. Only the first gets the earlier ones, so none counts twice.
    results = [_with_earlier(result, earlier_by_place.pop(_place(result), [])) for result in report["results"]]
    return {**report, "results": results}


def without_done(report: PublicReport) -> PublicReport:
    return {**report, "results": [_without_done(result) for result in report["results"]]}


def _place(result: PublicResult) -> tuple[str, str]:
    return result["fix"], result["cluster"]


def _with_earlier(latest: PublicResult, earlier: Sequence[PublicResult]) -> PublicResult:
    done = [action for result in earlier for action in result["actions"] if action["outcome"] == "done"]
    done_count = sum(result["totals"]["outcomes"].get("done", 0) for result in earlier)
    # The latest pass finds nothing left of these hosts, which is not the same as leaving them alone.
    done_hosts = {action["host"] for action in done} - {""}
    skipped = [skip for skip in latest["skipped"] if skip["target"] not in done_hosts]
    last_with_groups = next((result for result in (latest, *reversed(earlier)) if result["groups"]), latest)
    totals = Totals(
        actions=latest["totals"]["actions"] + done_count,
        skipped=latest["totals"]["skipped"] - len(latest["skipped"]) + len(skipped),
        outcomes=dict(Counter[State]({"done": done_count}) + Counter(latest["totals"]["outcomes"])),
        groups=last_with_groups["totals"]["groups"],
    )
    return {
        **latest,
        "actions": done + latest["actions"],
        "skipped": skipped,
        "groups": last_with_groups["groups"],
        "totals": totals,
    }


def _without_done(result: PublicResult) -> PublicResult:
    outcomes = result["totals"]["outcomes"].copy()
    outcomes.pop("done", None)
    return {
        **result,
        "actions": [action for action in result["actions"] if action["outcome"] != "done"],
        "totals": {**result["totals"], "actions": sum(outcomes.values()), "outcomes": outcomes},
    }
