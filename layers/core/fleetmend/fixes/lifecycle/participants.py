"""Finds the participant of each configured cluster."""

from collections.abc import Collection, Iterable
from importlib import import_module

from fleetmend.core.context import Context
from fleetmend.core.model import Outcome
from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.half_out import HalfOut
from fleetmend.fixes.lifecycle.systems import SYSTEMS
from fleetmend.fixes.shared.participant import Participant
from fleetmend.fixes.shared.seats import CountAgain, CountAsDead


def participants(context: Context, *, without: Collection[str] = ()) -> list[Participant]:
    """A system's `participant.build` is imported only if it is configured, and not among those to do `without`."""
    systems = [system for system in SYSTEMS if getattr(context.config, system) and system not in without]
    modules = [import_module(f"fleetmend.fixes.{system}.participant") for system in systems]
    return [participant for module in modules for participant in module.build(context)]


def step_types_of(found: Iterable[Participant]) -> tuple[type[Step], ...]:
    return (CountAsDead, CountAgain, *(kind for participant in found for kind in participant.step_types))


def take(step: Step, found: Iterable[Participant], context: Context) -> Outcome:
    if isinstance(step, CountAgain):  # Its host stays, so nobody need wait for it to leave.
        HalfOut(context.store, context.clock).forget(step.host)
    if isinstance(step, CountAsDead | CountAgain):
        return step.take(context)
    return next(participant for participant in found if participant.owns(step)).take(step)
