"""A report in its public form: what a function returns, `--json` prints and the audit record stores.

These are plain dicts at run time. Other releases read and write them too, so a key is never renamed or dropped.
"""

from typing import Literal, NotRequired, TypedDict

Mode = Literal["plan", "apply"]
Status = Literal["done", "waiting", "refused", "failed"]
"""How a pass ended."""
State = Literal["planned", "done", "kept", "refused", "waiting", "failed", "unknown"]
"""What became of one action."""


class PublicAction(TypedDict):
    """An `Action`, without what only the engine and the fix need."""

    action: str
    target: str
    evidence: str
    outcome: State
    detail: str
    weak: bool
    quiet: bool
    host: str


class PublicSkip(TypedDict):
    """A target that was left alone."""

    target: str
    reason: str
    host: str
    command: NotRequired[str]
    """With which a person can remove it."""


class Totals(TypedDict):
    """The full counts of a result, whose lists may have been cut."""

    actions: int
    skipped: int
    outcomes: dict[State, int]
    groups: dict[str, int]


class WorkProgress(TypedDict):
    """How a workflow's work stands."""

    run: str
    """The run that began it."""
    phase: str
    step: int
    steps: int
    since: str | None
    started_by: str
    changing: bool
    can_be_cancelled: bool
    waiting_for: str
    until: str | None


class PublicResult(TypedDict):
    """What one fix did in one cluster."""

    fix: str
    cluster: str
    status: Status
    message: str
    retry_after: int
    actions: list[PublicAction]
    skipped: list[PublicSkip]
    warnings: list[str]
    groups: dict[str, list[str]]
    totals: Totals
    work: NotRequired[WorkProgress]


class PublicReport(TypedDict):
    """The results of a pass, or of a whole run once they are joined."""

    run: str
    mode: Mode
    status: Status
    retry_after: int
    results: list[PublicResult]
