"""A cluster's part in a drain, a roll or a join: it hands over the leadership, and otherwise only says when."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.ledger import Binding
from fleetmend.core.model import DONE, Outcome
from fleetmend.core.state import Cell, Lease
from fleetmend.core.steps import Step
from fleetmend.fixes.shared.host_fix import no_leader_in
from fleetmend.fixes.shared.leftovers import Leftover, Trace
from fleetmend.fixes.shared.participant import Participant, View
from fleetmend.fixes.shared.peers import leftovers
from fleetmend.fixes.shared.peers.fix import PeerFix, ledger_of
from fleetmend.fixes.shared.peers.nodes import address_of, bind, follow_moves, key_of, with_moves_checked
from fleetmend.fixes.shared.peers.placing import place
from fleetmend.fixes.shared.peers.steps import STEPS, HandOver, KeepSeat, RemoveSeat
from fleetmend.fixes.shared.peers.view import PeerView
from fleetmend.fixes.shared.raft import Departure, Departures, Raft, Seat
from fleetmend.fixes.shared.released_hosts import ReleasedHosts
from fleetmend.fixes.shared.server_list import ServerList
from fleetmend.systems.peers import PeerCluster, RaftPeer, Reading

LIST_LASTS = 15
"""Seconds for which all drains share one list of the instances that may run a peer."""
LISTED_WITHIN = 60
"""Seconds after its start in which an instance may be missing from such a list."""


class PeerParticipant(Participant):
    """One cluster. `clean_up` is its system's fix, whose ledger and whose removal it shares."""

    step_types = STEPS

    def __init__(self, raft: PeerCluster, clean_up: type[PeerFix], context: Context) -> None:
        self.system = raft.system
        self.config = raft.config
        self._raft = raft
        self._clean_up = clean_up
        self._context = context
        self._departures = Departures(context.store, context.clock, self.system, self.config.name)

    def look(self, instances: Sequence[Instance], *, leaving: Collection[str], shared: Collection[str]) -> PeerView:
        reading = Reading() if self._are_strangers(instances) else self._read()
        ledger = ledger_of(self._clean_up, self._raft, self._context)
        reading = with_moves_checked(self._raft, reading, ledger.known)
        follow_moves(ledger, reading.peers)
        placed = place(reading, instances, ledger.known, shared)
        server_is_leaving = not placed.keys().isdisjoint(leaving)
        if server_is_leaving:
            reading = self._with_a_leader(self._raft.probe(reading))
            placed = place(reading, instances, ledger.known, shared)
        # A host may be terminated before any sweep has seen it, and its seat can then go only by this binding.
        certain = [one for one in placed.values() if not one.ambiguous and one.instance.state == "running"]
        bind(ledger, [(one.peer, one.instance) for one in certain if one.peer.is_seen_alive])
        departures = self._departures.read()
        seats = [self._seat(peer, ledger.known.get(key_of(peer)), departures.get(peer.id)) for peer in reading.peers]
        if server_is_leaving:
            going = ReleasedHosts(self._context).among({seat.address for seat in seats})
            seats = [replace(seat, released=True) if seat.address in going else seat for seat in seats]
        return PeerView(
            raft=Raft(self.system, self.config.name, seats),
            cluster=self._raft,
            placed=placed,
            departing=departures.keys(),
            cannot_grow=reading.cannot_grow,
        )

    def leftovers(self, traces: Sequence[Trace]) -> list[Leftover]:
        return leftovers.find(self._clean_up, self._raft, traces, self._context)

    def runs_work(self, instance: str, view: View) -> bool:
        return False

    def raft_ids(self, view: View) -> set[str]:
        return super().raft_ids(view) or {peer.id for peer in self._read().peers}

    def take(self, step: Step) -> Outcome:
        match step:
            case HandOver():
                return self._hand_over(step)
            case RemoveSeat():
                return leftovers.remove(self._clean_up, self._raft, step, self._context)
            case KeepSeat():
                advice = f"If it is gone for good, run: {step.command}"
                return Outcome("kept", f"{step.target} keeps its seat in {self}: {step.why}. {advice}")
        raise TypeError(f"{step.name} is not a step of {self}")

    def _hand_over(self, step: HandOver) -> Outcome:
        reading = self._with_a_leader(self._raft.probe(self._read()))
        leader = reading.leader
        if leader is None or leader.id != step.server:
            return DONE
        successor = reading.peer(step.to)
        if successor is None or not successor.is_healthy_voter:
            return Outcome("waiting", "the voter that was to lead is no longer healthy")
        if pause := self._raft.seconds_between_hand_overs:
            turn = Lease(self._context.store, f"hand-over/{self.key}", self._context.clock)
            if not turn.take(self._context.clock() + pause):
                return Outcome("waiting", f"the leadership has just moved, and {self} would stall if it moved again")
        if why := self._raft.hand_over(leader, successor):
            return Outcome("kept", f"{self} did not hand over, so its leader's exit may cause an election: {why}")
        return DONE

    def _seat(self, peer: RaftPeer, binding: Binding | None, departure: Departure | None) -> Seat:
        hosts = departure.get("hosts", ()) if departure else ()
        return Seat(
            id=peer.id,
            address=address_of(peer, binding) or peer.host,
            voter=peer.voter,
            leader=peer.leader,
            released=bool(departure and departure.get("released") and not self._was_taken_over(binding, hosts)),
            released_with=hosts,
            doubt=peer.doubt,
            dead=not peer.life,
        )

    def _was_taken_over(self, binding: Binding | None, released: Collection[str]) -> bool:
        """By a replacement that was never let go. The ledger may lag, so the released hosts must be gone too."""
        if not released or binding is None or binding.instance in ("", *released):
            return False
        return all(host.state == "terminated" for host in self._context.provider.by_id(released))

    def _read(self) -> Reading:
        return self._with_a_leader(self._raft.read())

    def _with_a_leader(self, reading: Reading) -> Reading:
        if not reading.leader and not reading.no_raft:
            raise RemoteError(no_leader_in(self.system, self.config.name))
        return reading

    def _are_strangers(self, instances: Sequence[Instance]) -> bool:
        """Whether the cluster need not be asked. Hundreds of other clusters' hosts may be leaving at once."""
        servers = ServerList(self._context.store, self.key).read()
        if not servers:
            return False  # No sweep has shown yet whether a server runs on a host that the config does not select.
        if any(server.may_run_on(host.id, host.addresses) for server in servers for host in instances):
            return False
        possible = self._possible_hosts(last_start=max((host.started for host in instances), default=0))
        return possible is not None and all(host.id not in possible for host in instances)

    def _possible_hosts(self, last_start: float) -> Collection[str] | None:
        cell = Cell(self._context.store, "peer-hosts", self.key)
        now = self._context.clock()
        stored = cell.read()
        is_fresh = stored and 0 <= now - stored["at"] < LIST_LASTS and stored["at"] > last_start + LISTED_WITHIN
        if is_fresh and stored["of"] == self.config.address:
            return list(stored["instances"])
        possible = self._raft.instances()
        if possible is not None:
            cell.write({"at": now, "of": self.config.address, "instances": sorted(possible)}, now + LIST_LASTS)
        return possible
