"""What a drain tells people beside its steps: what it could not do, what will not last, and how to undo the rest."""

from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.systems import LEAVE_BY_HAND, REJOIN_BY_HAND, RESTORE_BY_HAND, RUNS_WORK
from fleetmend.fixes.nomad.leaving import NO_TRANSFER
from fleetmend.fixes.shared.raft import Raft, title_of

PRUNE_DENIED = "Nomad's token needs agent:write to prune a server, so this one goes with its seat"


def title(cluster: str) -> str:
    """What people call the cluster that has this participant key."""
    system, _, name = cluster.partition("/")
    return f"{title_of(system)} {name}".strip()


def closing_warnings(state: DrainState) -> list[str]:
    """For the pass that says that the host may go."""
    warnings = [*state.unable.values(), *state.thin_rafts.values()]
    if state.transfer_unsupported:
        warnings.append(NO_TRANSFER)
    if state.prune_denied:
        warnings.append(PRUNE_DENIED)
    for cluster, withdrawal in state.withdrawals.items():
        if withdrawal.problem:
            warnings.append(f"{title(cluster)} may still send it requests: {withdrawal.problem}")
    if not state.is_taken_by_aws:
        warnings += [will_lapse(cluster, withdrawal.lapses) for cluster, withdrawal in state.lapsing.items()]
        warnings += how_to_get_it_back(state)
        if state.whole_host and state.drained and state.drained.was_eligible:
            undo = f"nomad node eligibility -enable {state.drained.id}"
            warnings.append(f"its client stays ineligible; to give it work again, run: {undo}")
    return warnings


def will_lapse(cluster: str, why: str) -> str:
    return f"the withdrawal of its services from {title(cluster)} will lapse, so stop the host soon: {why}"


def how_to_get_it_back(state: DrainState) -> list[str]:
    lasting = [
        cluster for cluster, withdrawal in state.withdrawals.items() if withdrawal.step and not withdrawal.lapses
    ]
    advice = [f"its services stay out of {title(cluster)}'s answers; {how_to_restore(cluster)}" for cluster in lasting]
    if state.may_have_left_raft and state.whole_host:
        advice.append(how_to_rejoin(RUNS_WORK))
    return advice + [how_to_rejoin(cluster) for cluster in state.rafts_left]


def how_to_restore(cluster: str) -> str:
    command = RESTORE_BY_HAND[cluster.partition("/")[0]]
    return f"to get them back, run this on the host while its agent runs: {command}"


def how_to_rejoin(cluster: str) -> str:
    """`cluster` is a participant key, or only its system."""
    remedy = REJOIN_BY_HAND[cluster.partition("/")[0]]
    return f"its server may have left {title(cluster)}'s raft; to bring it back, {remedy} and see that it joins"


def how_to_leave_a_pair(raft: Raft) -> str:
    return (
        f"to go on with one voter in {raft}, see that nothing restarts this host's agent, and run "
        f"`{LEAVE_BY_HAND[raft.system]}` on the host; it may then go, but ending it before that costs the quorum"
    )
