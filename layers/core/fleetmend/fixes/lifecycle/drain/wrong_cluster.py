"""A cluster that does not know a server on record is believed only if it is the one in which the sweeps saw it."""

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.shared.participant import Participant, View
from fleetmend.fixes.shared.raft import Departures, released_in
from fleetmend.fixes.shared.server_list import ServerList


def refuse_a_strangers_word(
    participant: Participant, view: View, host: Instance, state: DrainState | None, context: Context
) -> None:
    """Raises, as a silent cluster does, if the host may be a voter of a cluster that the config no longer leads to."""
    membership = view.membership(host.id)
    if membership and (membership.is_server or not membership.is_client):
        return  # Being its client shows nothing, since a client may follow the same address as the config.
    if state and any(seat.lease == participant.key for seat in state.seats):
        return  # This drain has seen its seat, so its origin tells the clusters apart.

    listed = ServerList(context.store, participant.key).read()
    its_own = [server for server in listed if server.id and server.may_run_on(host.id, host.addresses)]
    if not its_own:
        return
    departures = Departures(context.store, context.clock, participant.system, participant.config.name)
    let_go = released_in(departures.read())
    lineages = {server.lineage for server in its_own if server.id not in let_go}
    fellows = {server.id for server in listed if server.lineage in lineages}
    if fellows and fellows.isdisjoint(participant.raft_ids(view)):
        raise RemoteError(
            f"a sweep saw {host.id} as a server of {participant}, but the cluster at {participant.config.address} "
            "has neither it nor any server that was seen with it, so that may be another cluster; make the address "
            "lead to the right one, or if the cluster was rebuilt on purpose, stop or terminate this instance in EC2"
        )
