"""Removes what the roll's terminated hosts have left, once EC2 and the cluster both say that they are dead."""

from dataclasses import replace

from fleetmend.fixes.lifecycle.roll import nomad_cleaning
from fleetmend.fixes.lifecycle.roll.decisions import RollDecision, act, await_death
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState


def with_the_cleaned_forgotten(state: RollState, seen: RollSeen) -> RollState:
    """A terminated host is forgotten once EC2 calls it so, and no cluster has anything of it that can be removed."""
    found = {leftover.trace for leftover in seen.leftovers}
    remaining = []
    for gone in nomad_cleaning.still_in_nomad(state, seen):
        if gone.instance in seen.lingering:
            remaining.append(gone)
            continue
        traces = [trace for trace in gone.traces if trace in found]
        if gone.node or gone.server or traces:
            remaining.append(gone.changed(traces=traces))
    return state.changed(gone=remaining)


def clean(state: RollState, seen: RollSeen, *, last: bool) -> RollDecision | None:
    """None when the roll may go on. A seat is waited for at once, and all else only at the `last`."""
    return _remove(state, seen) or nomad_cleaning.clean(state, seen, last=last) or _await(state, seen, last=last)


def _remove(state: RollState, seen: RollSeen) -> RollDecision | None:
    ended = {trace for gone in state.gone if gone.instance not in seen.lingering for trace in gone.traces}
    for leftover in seen.leftovers:
        if leftover.removal and leftover.trace in ended:
            leases = [leftover.trace.cluster] if leftover.has_seat else []
            return replace(act(state, seen, [leftover.removal]), quorum=leftover.quorum, leases=leases)
    return None


def _await(state: RollState, seen: RollSeen, *, last: bool) -> RollDecision | None:
    """A dead seat would count against the next server's exit."""
    listed = {leftover.trace for leftover in seen.leftovers if leftover.has_seat or last}
    awaited = [gone for gone in state.gone if listed.intersection(gone.traces)]
    return await_death(state, seen, awaited) if awaited else None
