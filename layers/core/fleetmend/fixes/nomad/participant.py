"""Nomad's part in a drain, a roll or a join."""

from collections.abc import Collection, Sequence

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Outcome
from fleetmend.core.steps import Step
from fleetmend.fixes.nomad import leaving
from fleetmend.fixes.nomad.leaving import RetireServer, TransferLeadership
from fleetmend.fixes.nomad.region import Cluster, Host, RegionReader
from fleetmend.fixes.shared.host_fix import no_leader_in
from fleetmend.fixes.shared.participant import Exit, Membership, Participant, View, inability
from fleetmend.fixes.shared.raft import Seat
from fleetmend.fixes.shared.seats import exit_with_seat
from fleetmend.systems.nomad import Nomad


class NomadView(View):
    """A look at a region. Its services go with their allocations, so it has none to withdraw."""

    def __init__(self, cluster: Cluster, min_voters: int | None = None) -> None:
        self.cluster = cluster
        self.raft = cluster.raft
        self.min_voters = min_voters

    def membership(self, instance: str) -> Membership | None:
        host = self.cluster.hosts.get(instance)
        if host is None:
            return None
        seat = self.cluster.seat_of(host)
        if not (host.server or seat or host.node or host.down_node or host.ambiguous):
            return None
        return Membership(
            name=host.name,
            is_server=bool(host.server or seat),
            is_client=host.node is not None,
            seat=seat,
            unready=_unready(host, seat),
            exempt=host.exempt,
            ambiguous=host.ambiguous,
        )

    def exit_of(self, instance: str, *, avoid: Collection[str] = (), unable: Collection[str] = ()) -> Exit | None:
        cluster = self.cluster
        host = cluster.hosts.get(instance)
        if host is None:
            return None
        seat = cluster.seat_of(host)
        member = host.server
        if member is None or host.exempt:  # It cannot be named to Nomad, or must not be touched.
            if seat:
                return exit_with_seat(instance, self.raft, seat)
            return Exit(server=member.id, keeps_seat=False) if member else None

        prunes = cluster.prunes and inability(self.raft.lease, RetireServer) not in unable
        retire = RetireServer(
            target=member.name, why="it is about to go", host=instance, server=member.id, lasting=prunes
        )
        if cluster.leads(host):
            can_transfer = inability(self.raft.lease, TransferLeadership) not in unable
            if can_transfer and seat and (successor := self._successor(seat, avoid)):
                why = "it leads, and it is about to go"
                transfer = TransferLeadership(
                    target=member.name, why=why, host=instance, server=member.id, to=successor
                )
                return Exit(server=member.id, steps=[transfer, retire], keeps_seat=False)
            retire = retire.changed(lasting=False)
        if seat and seat.released and not retire.lasting:
            return Exit(server=member.id, keeps_seat=True)
        return Exit(server=member.id, steps=[retire], keeps_seat=bool(seat) and not retire.lasting)

    def can_hand_over(self, *, unable: Collection[str] = ()) -> bool:
        """A Nomad that is too old to prune cannot do this either. `exit_of` tries it all the same."""
        return self.cluster.prunes and inability(self.raft.lease, TransferLeadership) not in unable

    def _successor(self, leader: Seat, avoid: Collection[str]) -> str:
        cluster = self.cluster
        avoided = {cluster.hosts[instance].server_id for instance in avoid if instance in cluster.hosts}
        return cluster.raft.successor(leader, departing=cluster.departing, avoided=avoided)


def _unready(host: Host, seat: Seat | None) -> str:
    """Autopilot calls a voter healthy only while its log is level with the leader's."""
    if host.ambiguous:
        return "another instance has its address too"
    if (host.server or seat) and not (seat and seat.voter):
        return "its server has no vote yet"
    if seat and seat.objection:
        return f"its server {seat.objection}"
    if host.node and not host.ready:
        return f"its client is {host.node['Status']}"
    if not host.node and not seat:
        return "its client is down"
    return ""


def inabilities(cluster: Cluster, *, can_transfer: bool, can_prune: bool = True) -> list[str]:
    """A state's two flags, as `View.exit_of` takes them."""
    able: dict[type[Step], bool] = {TransferLeadership: can_transfer, RetireServer: can_prune}
    return [inability(cluster.raft.lease, step) for step, can in able.items() if not can]


class NomadParticipant(Participant):
    """One Nomad region."""

    system = "nomad"
    step_types = leaving.STEPS

    def __init__(self, nomad: Nomad, context: Context) -> None:
        self.config = nomad.config
        self.nomad = nomad
        self.reader = RegionReader(nomad, context)
        self._context = context

    def for_reading(self) -> "NomadParticipant":
        return NomadParticipant(Nomad(self.nomad.config, self._context.references), self._context)

    def look(self, instances: Sequence[Instance], *, leaving: Collection[str], shared: Collection[str]) -> NomadView:
        cluster = self.reader.look(instances, leaving=leaving, shared=shared)
        if not cluster.peers:
            raise RemoteError(no_leader_in("nomad", self.config.name))
        return NomadView(cluster, self.config.min_voters)

    def runs_work(self, instance: str, view: View) -> bool:
        assert isinstance(view, NomadView)
        host = view.cluster.hosts[instance]
        return bool(host.allocations or host.hides_allocations)

    def owns(self, step: Step) -> bool:
        """Its steps name no cluster: a drain or a roll changes one Nomad region, and only asks any other."""
        return isinstance(step, self.step_types)

    def take(self, step: Step) -> Outcome:
        assert isinstance(step, leaving.NomadStep)
        return leaving.take(self.reader, step)


def build(context: Context) -> list[NomadParticipant]:
    regions = [Nomad(cluster, context.references, manage=True) for cluster in context.config.nomad]
    return [NomadParticipant(nomad, context) for nomad in regions]
