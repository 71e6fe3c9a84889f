"""Reads the drain's own Nomad cluster: beside its view, that has the host's work."""

from collections.abc import Collection, Sequence

from fleetmend.core.errors import NO_ANSWER, RemoteError, explain
from fleetmend.core.hosts import Instance
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.nomad.jobs import jobs_on, service_counts
from fleetmend.fixes.nomad.participant import NomadParticipant, NomadView
from fleetmend.fixes.shared.host_fix import no_leader_in


def look_at_the_work(
    own: NomadParticipant,
    seen: DrainSeen,
    state: DrainState | None,
    instances: Sequence[Instance],
    shared: Collection[str],
) -> None:
    """Without a leader, gossip can still show that the host is a server. So that view is kept, beside the problem."""
    try:
        seen.nomad = own.reader.look(instances, leaving=[seen.instance], shared=shared)
        seen.host = seen.nomad.hosts[seen.instance]
        seen.views = [NomadView(seen.nomad, own.config.min_voters), *seen.views]
        if not seen.nomad.peers:
            raise RemoteError(no_leader_in("nomad", own.config.name))
        noted_jobs = state.jobs if state else {}
        seen.running = service_counts(own.nomad, sorted({*noted_jobs, *jobs_on([seen.host])}))
    except NO_ANSWER as error:
        seen.problem = explain(error)


def look_at_the_drained_node(own: NomadParticipant, seen: DrainSeen, node: str) -> None:
    try:
        seen.drained_node = own.nomad.node(node)
        if seen.drained_node is None:  # It is purged, or this is another cluster. The servers tell which.
            seen.nomad = own.reader.look([], leaving=[], shared=[])
    except NO_ANSWER as error:
        seen.problem = explain(error)
