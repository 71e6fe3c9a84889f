"""The released names for a host's way out of Nomad, which spoke in `Action`s, over today's steps."""

from collections.abc import Collection, Sequence

from fleetmend.core.context import Context
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Action, Json, Outcome
from fleetmend.fixes.lifecycle.voters import way_out
from fleetmend.fixes.nomad import leaving, participant
from fleetmend.fixes.nomad.participant import Host, NomadParticipant, shared_addresses
from fleetmend.fixes.shared.raft import NOTED_FOR, released_in
from fleetmend.systems.nomad import Nomad

REMEMBERED = NOTED_FOR


class Cluster(participant.Cluster):
    def released(self, server: str) -> bool:
        return server in released_in(self.departing)

    def seats(self, host: Host) -> bool:
        seat = self.seat_of(host)
        return bool(seat and not seat.released)

    def retirement(self, host: Host, avoid: Collection[str], can_transfer: bool) -> Action | None:
        step = way_out(host, self, (), can_transfer=can_transfer, avoid=avoid).step
        return step.action() if isinstance(step, leaving.NomadStep) and self.seats(host) else None


def drain(host: Host, why: str, seconds: float) -> Action:
    assert host.node
    name, node = host.node["Name"], host.node["ID"]
    return leaving.DrainNode(target=name, why=why, host=host.instance.id, node=node, seconds=seconds).action()


def eligibility(node: Json, eligible: bool, why: str, host: str = "") -> Action:
    kind = leaving.MakeEligible if eligible else leaving.MakeIneligible
    return kind(target=node["Name"], why=why, host=host, node=node["ID"]).action()


class Leaving:
    def __init__(self, nomad: Nomad, context: Context) -> None:
        self.nomad, self._context, self._participant = nomad, context, NomadParticipant(nomad, context)

    def look(self, instances: Sequence[Instance], leaving: Collection[str]) -> Cluster:
        holders = self._context.provider.by_address({instance.address for instance in instances} - {""})
        found = self._participant.look(instances, leaving=leaving, shared=shared_addresses(instances, holders))
        return Cluster(**vars(found))

    def running(self, jobs: Collection[str]) -> dict[str, tuple[int, int]]:
        return self._participant.running(jobs)

    def note(self, server: str, **facts: bool) -> None:
        self._participant.departures.note(server, released=facts.get("released", False))

    def apply(self, action: Action) -> Outcome:
        kind = next(kind for kind in leaving.STEPS if kind.name == action.action)
        given = {"server": action.voter} | action.data
        step = kind(
            target=action.target, why=action.evidence, **{k: given[k] for k in given.keys() & kind.model_fields}
        )
        assert isinstance(step, leaving.NomadStep)
        return leaving.take(self._participant, step)
