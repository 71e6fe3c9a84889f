"""The steps that remain of a roll under way, for `fleetmend plan` and `fleetmend status`."""

from dataclasses import replace

from fleetmend.core.steps import Decision
from fleetmend.fixes.etcd import checks, dropped_cas, order
from fleetmend.fixes.etcd.pending import NotBack, Worked, progress
from fleetmend.fixes.etcd.seen import SeenCluster
from fleetmend.fixes.etcd.state import State
from fleetmend.fixes.etcd.steps import Restage
from fleetmend.systems.etcd import Member


def with_remaining_steps(decision: Decision[State], seen: SeenCluster) -> Decision[State]:
    """Adds them where this look shows them, from the function that picks the next step."""
    state = decision.state
    if not state or state.ended or state.phase in ("backing-out", "cleaning-up"):
        return decision
    newest = seen.restaged()
    if seen.blind_spot or any(checks.faults(newest.members, seen.now)):
        return decision
    if checks.locked_out(newest.members, seen.now) and not seen.config.coordinated_restart:
        return decision
    decision.warnings += dropped_cas.warnings(state, newest)
    after = state
    if state.pending and isinstance(progress(state.pending, seen), NotBack | Worked):
        after = state.past_its_step()
        newest = replace(newest, members=list(map(_recovered, newest.members)))
    steps = [step for _, step in order.remaining(after, newest)]
    decision.state = state.changed(steps=max(state.step, after.step - 1 + len(steps)))
    decision.remaining = [*(step for step in decision.steps if isinstance(step, Restage)), *steps]
    return decision


def _recovered(member: Member) -> Member:
    """A member that is restarting serves nothing, so it would seem to need one more restart."""
    if member.healthy:
        return member
    sides = {port: replace(side, served=side.live.chain, stale=False) for port, side in member.sides.items()}
    return replace(member, sides=sides)
