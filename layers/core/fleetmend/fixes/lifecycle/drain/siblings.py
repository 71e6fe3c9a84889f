"""With several Nomad clusters, a host has a drain in each. They keep their order by reading one another's states.

Each moves its own cluster's work, and leaves its own raft. The last one in the config is the finisher: it alone
withdraws the services, leaves the other systems' rafts and releases the host.
"""

from fleetmend.core.state import Cell, Store
from fleetmend.core.work import Key, read_work
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import OVERTIME, DrainState
from fleetmend.fixes.lifecycle.systems import RUNS_WORK


def read_sibling(store: Store, key: Key, state: DrainState | None, seen: DrainSeen) -> DrainState | None:
    """None if what is stored there answers another notice."""
    stored = Cell(store, "work", str(key)).read()
    if not stored:
        return None
    work = read_work(key, stored, DrainState)
    if seen.request.hook:
        return work.state if work.state.hook == seen.request.hook else None
    runs = {seen.run, state.run} if state else {seen.run}
    return work.state if work.ended is None or runs & {work.ended.run, work.state.run} else None


def siblings(seen: DrainSeen) -> dict[str, DrainState | None]:
    """Without a hook, no drain begins in a cluster that does not know the host, unless it is the finisher's."""

    def takes_part(cluster: str) -> bool:
        view = seen.view_of(f"{RUNS_WORK}/{cluster}")
        return bool(seen.request.hook) or view is None or view.membership(seen.instance) is not None

    if seen.nomad_only:
        return {}
    return {cluster: other for cluster, other in seen.elsewhere.items() if other or takes_part(cluster)}


def is_clear(state: DrainState) -> bool:
    """That cluster has said that the host may go."""
    return state.phase in ("releasing", "released", "done")


def undecided(seen: DrainSeen) -> list[str]:
    return [cluster for cluster, other in siblings(seen).items() if not (other and is_clear(other))]


def given_up(seen: DrainSeen) -> list[str]:
    return [cluster for cluster, other in siblings(seen).items() if other and other.phase in ("failed", "cancelled")]


def still_moving_work(seen: DrainSeen) -> list[str]:
    def is_over(other: DrainState) -> bool:
        is_out_of_time = other.role == "client" and seen.now >= other.deadline + OVERTIME
        return other.work_has_moved or is_clear(other) or is_out_of_time

    return [cluster for cluster, other in siblings(seen).items() if not (other and is_over(other))]


def may_go_as_a_client(state: DrainState, seen: DrainSeen) -> bool:
    """It is a client, and no other Nomad cluster has yet to look, or still has it as a server."""
    others = siblings(seen).values()
    return state.role == "client" and all(other and (other.role != "server" or is_clear(other)) for other in others)


def client_deadline(state: DrainState, seen: DrainSeen) -> float:
    """The latest among the clusters that are moving its work."""
    drains = [state, *filter(None, siblings(seen).values())]
    return max((drain.deadline for drain in drains if drain.deadline_in_nomad is not None), default=state.deadline)
