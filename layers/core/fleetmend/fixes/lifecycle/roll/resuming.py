"""Resumes AZRebalance where the roll has suspended it. Every ending comes through here."""

import shlex

from fleetmend.core.model import Outcome
from fleetmend.core.steps import Decision
from fleetmend.fixes.lifecycle.roll.records import RolledGroup
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.lifecycle.roll.steps import ResumeRebalancing
from fleetmend.systems.autoscaling import REBALANCING

MOST_RESUMES = 10
"""After so many have failed, the roll ends, and gives the command."""


def to_resume(state: RollState, seen: RollSeen) -> list[ResumeRebalancing]:
    """Whatever the group shows: AWS may be late to show a suspension, and a second resume does no harm."""
    due = [rolled for rolled in _still_suspended(state, seen) if rolled.failed_resumes < MOST_RESUMES]
    return [ResumeRebalancing(target=rolled.name, why="the roll suspended it, and is ending") for rolled in due]


def resume(state: RollState, seen: RollSeen) -> Decision[RollState] | None:
    """The next pass ends the roll."""
    steps = to_resume(state, seen)
    return Decision(state.changed(is_ending=True), steps=steps).wait(1, f"resuming {REBALANCING}") if steps else None


def after_resume(rolled: RolledGroup, outcome: Outcome) -> RolledGroup:
    if outcome.state == "done":
        return rolled.changed(rebalancing="untouched")
    return rolled.changed(failed_resumes=MOST_RESUMES if outcome.state == "kept" else rolled.failed_resumes + 1)


def not_resumed(state: RollState, seen: RollSeen) -> list[str]:
    """The warnings."""
    return [
        f"{REBALANCING} could not be resumed for {rolled.name}; run: aws autoscaling resume-processes "
        f"--auto-scaling-group-name {shlex.quote(rolled.name)} --scaling-processes {REBALANCING}"
        for rolled in _still_suspended(state, seen)
    ]


def _still_suspended(state: RollState, seen: RollSeen) -> list[RolledGroup]:
    return [rolled for rolled in state.groups if rolled.owes_resume and (seen.aws_outage or rolled.name in seen.groups)]
