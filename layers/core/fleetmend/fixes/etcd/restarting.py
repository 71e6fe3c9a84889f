"""Which members etcd-restart is restarting, for a drain or a roll of hosts. All three decide under one lease."""

from collections.abc import Collection

from fleetmend.core.state import Cell, Store
from fleetmend.core.work import Key, read_work
from fleetmend.fixes.etcd.state import LONGEST_COMMAND, LONGEST_GAP, State


def restarting_members(store: Store, cluster: str, *, now: float) -> Collection[str]:
    """Their raft ids, from before the command leaves until the member is seen to stay up."""
    key = Key("etcd-restart", cluster, "")
    stored = Cell(store, "work", str(key)).read()
    if not stored:
        return ()
    state = read_work(key, stored, State).state
    # Once nobody has looked for so long, the command has run or never will, and the member speaks for itself.
    is_recent = state.looked is not None and now - state.looked < LONGEST_COMMAND + LONGEST_GAP
    return state.pending.restarting if state.pending and is_recent else ()
