"""Holds a host until the services that pass on it pass on its group's replacements.

Each old host that goes needs one more such replacement. Only replacements are counted, so neither a group that is
made smaller nor a service that fails on another old host holds the roll.
"""

from collections.abc import Iterator

from fleetmend.fixes.lifecycle.roll.decisions import RollDecision, act, wait_for
from fleetmend.fixes.lifecycle.roll.hosts import RolledHost
from fleetmend.fixes.lifecycle.roll.quorums import is_replaced
from fleetmend.fixes.lifecycle.roll.records import RolledGroup
from fleetmend.fixes.lifecycle.roll.seen import RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.shared.participant import Served


def next_to_go(state: RollState, seen: RollSeen) -> str:
    """The host whose services a look must read. Empty while the roll backs out, or while work has yet to move."""
    if state.stopped or any(host.allocations for host in seen.nomad.hosts(state.batch)):
        return ""
    return next((instance for instance in state.batch if seen.group_of(instance)), "")


def with_services_noted(state: RollState, seen: RollSeen, host: RolledHost) -> RollState:
    """A service is pinned to its host if the group has or had other old hosts, and no other host of it has that."""
    if state.stopped or not is_replaced(state, seen, host):
        return state
    rolled = _group_of(state, seen, host)
    others = set(seen.groups[rolled.name].instances) - {host.id}
    has_others = len(seen.outdated(rolled)) > 1 or rolled.replaced > 0
    watched = set(rolled.services)
    for key, serving in seen.serving.get(host.id, {}).items():
        if serving.doubt:
            state = state.noting(f"not every service was checked in {seen.view(key).raft}: {serving.doubt}")
    for key, served in _services(seen, host):
        if _label(key, served) in watched:
            continue
        if has_others and others.isdisjoint(served.registered_on):
            state = state.noting(f"only {host.name} had the service {served.name}, so no new host had to serve it")
        else:
            watched.add(_label(key, served))
    return state.with_group(rolled.changed(services=sorted(watched), not_serving=()))


def wait_for_services(state: RollState, seen: RollSeen, host: RolledHost) -> RollDecision | None:
    """None if the host may go. One that has left raft cannot be put back, and a back-out asks nothing of new hosts."""
    if state.stopped or seen.has_left_raft(state, host):
        return None
    if host.id not in seen.serving:
        return act(state, seen, [], what=f"reading the services of {host.name}")
    rolled = _group_of(state, seen, host)
    replacements = set(seen.groups[rolled.name].instances) - {*rolled.found, host.id}
    replaced = rolled.replaced + 1 if is_replaced(state, seen, host) else rolled.replaced
    needed = min(replaced, len(replacements))
    for key, served in _services(seen, host):
        passing = replacements.intersection(served.passes_on)
        if _label(key, served) in rolled.services and len(passing) < needed:
            lack = (
                f"in {seen.view(key).raft}, the service {served.name} passes on {len(passing)} of the new hosts of "
                f"{rolled.name}, and must pass on {needed} before {host.name} goes"
            )
            state = state.with_group(rolled.changed(not_serving=sorted(replacements - passing)))
            limit = seen.settings.place_timeout
            return wait_for(state, seen, "the services", limit=limit, why=lack, failure=lack)
    return None


def _group_of(state: RollState, seen: RollSeen, host: RolledHost) -> RolledGroup:
    group = seen.group_of(host.id)
    assert group
    return state.group(group.name)


def _services(seen: RollSeen, host: RolledHost) -> Iterator[tuple[str, Served]]:
    """Each with its cluster's key."""
    return ((key, served) for key, serving in seen.serving.get(host.id, {}).items() for served in serving.services)


def _label(key: str, served: Served) -> str:
    return f"{served.name} in {key}"
