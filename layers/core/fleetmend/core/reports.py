"""Joins the results of a run's passes, in their public form."""

from collections import Counter
from collections.abc import Iterable

from fleetmend.core.model import Json


def joined(earlier: Iterable[Json], report: Json) -> Json:
    """The report has the last word on everything, except what the earlier results had already done."""
    before, results = list(earlier), []
    for new in report["results"]:
        same = [old for old in before if (old["fix"], old["cluster"]) == (new["fix"], new["cluster"])]
        before = [old for old in before if (old["fix"], old["cluster"]) != (new["fix"], new["cluster"])]
        done = [action for old in same for action in old["actions"] if action["outcome"] == "done"]
        count = sum(old["totals"]["outcomes"].get("done", 0) for old in same)
        hosts = {action["host"] for action in done} - {""}
        skipped = [skip for skip in new["skipped"] if skip["target"] not in hosts]
        sorted_last = next((result for result in (new, *reversed(same)) if result["groups"]), new)
        totals = {
            "actions": new["totals"]["actions"] + count,
            "skipped": new["totals"]["skipped"] - len(new["skipped"]) + len(skipped),
            "outcomes": dict(Counter(done=count) + Counter(new["totals"]["outcomes"])),
            "groups": sorted_last["totals"]["groups"],
        }
        lists = {"actions": done + new["actions"], "skipped": skipped, "groups": sorted_last["groups"]}
        results.append(new | lists | {"totals": totals})
    return report | {"results": results}


def without_done(report: Json) -> Json:
    results = []
    for result in report["results"]:
        outcomes = {name: count for name, count in result["totals"]["outcomes"].items() if name != "done"}
        totals = result["totals"] | {"actions": sum(outcomes.values()), "outcomes": outcomes}
        results.append(result | {"actions": [a for a in result["actions"] if a["outcome"] != "done"], "totals": totals})
    return report | {"results": results}
