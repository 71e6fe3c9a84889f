"""Which parts of a report are news, so that people are told of each thing once."""

import hashlib
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Literal

from fleetmend.app.unfinished import is_unfinished
from fleetmend.core.errors import StoreError
from fleetmend.core.model import NEEDS_APPROVAL, PAST_THE_CAP, REVIEW_THE_LIST
from fleetmend.core.public import PublicAction, PublicReport, PublicResult
from fleetmend.core.state import Cell, Store

Kind = Literal["started", "cancelled", "acted", "planned", "warning", "refused", "failed"]

QUIET: Mapping[Kind, int] = {
    "started": 30 * 86400,
    "cancelled": 30 * 86400,
    "acted": 86400,
    "planned": 30 * 86400,
    "warning": 7 * 86400,
    "refused": 30 * 86400,
    "failed": 3600,
}
"""Seconds for which the same news is not told again."""
CLAIM = 60
"""Seconds for which news that is being sent counts as told. If its sender dies, it is then fresh again."""
QuietUntil = dict[str, float]
"""For the key of each piece of news that was sent: when it may be sent again."""
_MOST_KEPT = 15_000
"""As many keys fit into one item of the store."""
_MOST_FINDINGS = 10_000
_MOST_WARNINGS = 50
_VARYING = re.compile(
    r"\d{8}T\d{6}Z-[0-9a-f]{8}|0x[0-9a-f]+|command [0-9a-f-]{36}|its lease ends at \S+"
    r"|(?<=without proof, )(?:none|at most \d+)|, and \d+ (?:was|were) made already"
)
"""The parts of a message that differ from run to run, while its cause stays the same."""


def cause_in(message: str) -> str:
    return _VARYING.sub("", message)


def news_in(report: PublicReport, *, ended: bool) -> dict[str, Kind]:
    """Each piece of news, under a key that is the same whenever it is. A run that goes on has little to tell."""
    news = {key: kind for result in report["results"] for key, kind in _news(report, result).items()}
    kinds = set(QUIET) if ended else {"refused", "started", "cancelled", "planned"}
    if report["mode"] == "plan":  # It only shows the work of other runs.
        kinds.remove("started")
        findings = sorted(key for result in report["results"] for key in findings_in(result))
        news |= dict.fromkeys(findings[:_MOST_FINDINGS], "planned")
    return {key: kind for key, kind in news.items() if kind in kinds}


def findings_in(result: PublicResult) -> dict[str, PublicAction]:
    """What a plan would change, by its key. The next steps of work that is under way are no findings."""
    if is_unfinished(result) and result["work"]["changing"]:
        return {}
    return {
        _key(result, "planned", action["action"], action["target"]): action
        for action in result["actions"]
        if not action["quiet"]
        and (action["outcome"] == "planned" or (action["outcome"], action["detail"]) in (PAST_THE_CAP, NEEDS_APPROVAL))
    }


def _key(result: PublicResult, kind: str, *what: object) -> str:
    return f"{result['cluster']} {kind} {hashlib.sha256(repr(what).encode()).hexdigest()[:12]}"


def _news(report: PublicReport, result: PublicResult) -> dict[str, Kind]:
    key = partial(_key, result)
    news: dict[str, Kind] = {}
    work = result.get("work")
    if work and work["phase"] == "cancelled":  # Every run that took part reports this same ending.
        return {key("cancelled", work["run"]): "cancelled"}
    if work and work["changing"] and is_unfinished(result):
        news[key("started", work["run"])] = "started"
    status = result["status"]
    if status == "refused" and report["mode"] == "plan":
        # What needs an approval is told target by target, as findings. The list as a whole is no news.
        reasons = (reason for reason in result["message"].split(" | ") if REVIEW_THE_LIST not in reason)
        news |= {key(status, cause_in(reason)): status for reason in reasons}
    elif status in ("failed", "refused"):
        targets = sorted(action["target"] for action in result["actions"] if action["outcome"] == status)
        news[key(status, cause_in(result["message"]), targets)] = status
    # A standing warning is not told again when another comes or goes. Very many count as one, to fit the memory.
    warnings = result["warnings"]
    for together in [warnings] if len(warnings) > _MOST_WARNINGS else [[warning] for warning in warnings]:
        news[key("warning", together)] = "warning"
    if any(action["outcome"] == "done" and not action["quiet"] for action in result["actions"]):
        news[key("acted", report["run"])] = "acted"
    return news


class Announced:
    """The news that one fix has told lately. If the store fails, all news is fresh: a broken store is news too."""

    def __init__(self, store: Store, fix: str) -> None:
        self._cell = Cell(store, "told", fix)

    def claim(self, news: Mapping[str, Kind], clean_clusters: Collection[str]) -> set[str]:
        """The keys not told yet. A clean sweep forgets the troubles and findings that it lacks: a return is news."""
        now = time.time()
        fresh = set(news)
        kinds = ("failed", "refused", "planned")
        swept = tuple(f"{cluster} {kind} " for cluster in clean_clusters for kind in kinds)

        def edit(stored: QuietUntil | None) -> QuietUntil | None:
            standing = (
                (key, until) for key, until in (stored or {}).items() if key in news or not key.startswith(swept)
            )
            kept = {key: until for key, until in standing if until > now}
            fresh.intersection_update(news.keys() - kept.keys())
            kept |= dict.fromkeys(fresh, now + CLAIM)
            return dict(list(kept.items())[-_MOST_KEPT:]) or None

        if news or clean_clusters:
            with suppress(StoreError):
                self._cell.change(edit)
        return fresh

    def confirm(self, news: Mapping[str, Kind]) -> None:
        """For claimed news that was delivered."""
        now = time.time()
        quiet = {key: now + QUIET[kind] for key, kind in news.items()}
        with suppress(StoreError):
            self._cell.change(lambda stored: (stored or {}) | quiet)

    def give_back(self, keys: Collection[str]) -> None:
        """For news that could not be sent, so that the next run tries again."""
        with suppress(StoreError):
            self._cell.change(lambda stored: {key: until for key, until in (stored or {}).items() if key not in keys})
