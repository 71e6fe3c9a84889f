"""Takes a roll's steps in the Nomad cluster whose work it moves, each after its last look."""

from fleetmend.core.model import DONE, Outcome
from fleetmend.core.steps import Step
from fleetmend.fixes.lifecycle.roll.nomad_look import NomadReader
from fleetmend.fixes.lifecycle.roll.steps import PruneServer, PurgeNode, RemoveServer
from fleetmend.fixes.nomad import leaving
from fleetmend.fixes.nomad.leaving import DrainNode, MakeEligible, NomadStep, StopDrain
from fleetmend.fixes.shared.dead_members import erase
from fleetmend.systems.nomad import Nomad

STEPS: tuple[type[Step], ...] = (*leaving.STEPS, PurgeNode, RemoveServer, PruneServer)


def take_in_nomad(reader: NomadReader, step: Step) -> Outcome:
    match step:
        case DrainNode() | MakeEligible() | StopDrain() if reader.is_drained_by_another(step.node):
            return Outcome("kept", "somebody else has begun to drain it")
        case PurgeNode():
            from fleetmend.fixes.nomad.clients.fix import purge  # Few passes need that other fix.

            return retried(purge(reader.nomad, step.node["ID"], step.node))
        case RemoveServer():
            return retried(erase(reader.nomad, [step.record], prune=step.prune)[0])
        case PruneServer():
            return _prune(reader.nomad, step)
        case leaving.RetireServer():  # A roll needs the prune, so a token that lacks it must be mended first.
            outcome = leaving.take(reader.region, step)
            return Outcome("failed", outcome.detail) if outcome.state == "kept" else outcome
        case _:
            assert isinstance(step, NomadStep)
            return leaving.take(reader.region, step)


def _prune(nomad: Nomad, step: PruneServer) -> Outcome:
    """A prune goes by name and cannot be refuted, and a new server may have taken the name since the plan."""
    namesake = nomad.members().get(step.target)
    if namesake and namesake.alive:
        return Outcome("kept", "a live server has this name")
    nomad.force_leave(step.target, prune=True)
    return DONE


def retried(outcome: Outcome) -> Outcome:
    """A clean-up that fails must not end the run and leave the groups half replaced."""
    return Outcome("waiting", outcome.detail) if outcome.state == "failed" else outcome
