"""The released names for a host's way out of Nomad, which spoke in `Action`s, over today's steps."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Action, Json, Outcome
from fleetmend.fixes.lifecycle.addresses import shared_addresses
from fleetmend.fixes.lifecycle.voters import way_out
from fleetmend.fixes.nomad import leaving, region
from fleetmend.fixes.nomad.jobs import service_counts
from fleetmend.fixes.nomad.participant import NomadView, inabilities
from fleetmend.fixes.nomad.region import Host, RegionReader
from fleetmend.fixes.shared.raft import NOTED_FOR, released_in
from fleetmend.systems.nomad import Nomad

REMEMBERED = NOTED_FOR


class Cluster(region.Cluster):
    """One look at a Nomad region, with the released methods."""

    def released(self, server: str) -> bool:
        return server in released_in(self.departing)

    def seats(self, host: Host) -> bool:
        seat = self.seat_of(host)
        return bool(seat and not seat.released)

    def retirement(self, host: Host, avoid: Collection[str], can_transfer: bool) -> Action | None:
        view = NomadView(replace(self, hosts=self.hosts | {host.instance.id: host}))
        avoided = [instance for instance, other in self.hosts.items() if other.server_id in avoid]
        unable = inabilities(self, can_transfer=can_transfer)
        step = way_out(host.instance.id, [view], avoid=avoided, unable=unable).step
        return step.action() if isinstance(step, leaving.NomadStep) and self.seats(host) else None


def drain(host: Host, why: str, seconds: float) -> Action:
    assert host.node
    name = host.node["Name"]
    node = host.node["ID"]
    return leaving.DrainNode(target=name, why=why, host=host.instance.id, node=node, seconds=seconds).action()


def eligibility(node: Json, eligible: bool, why: str, host: str = "") -> Action:
    kind = leaving.MakeEligible if eligible else leaving.MakeIneligible
    return kind(target=node["Name"], why=why, host=host, node=node["ID"]).action()


class Leaving:
    """Reads and changes Nomad for a host that is about to go, as `RegionReader` and `leaving.take` do."""

    def __init__(self, nomad: Nomad, context: Context) -> None:
        self.nomad = nomad
        self._context = context
        self._participant = RegionReader(nomad, context)

    def look(self, instances: Sequence[Instance], leaving: Collection[str]) -> Cluster:
        holders = self._context.provider.by_address({instance.address for instance in instances} - {""})
        found = self._participant.look(instances, leaving=leaving, shared=shared_addresses(instances, holders))
        return Cluster(**vars(found))

    def running(self, jobs: Collection[str]) -> dict[str, tuple[int, int]]:
        return service_counts(self.nomad, jobs)

    def note(self, server: str, **facts: bool) -> None:
        if facts.get("released"):
            self._participant.departures.count_as_dead(server)
        else:
            self._participant.departures.note(server)

    def apply(self, action: Action) -> Outcome:
        kind = next(kind for kind in leaving.STEPS if kind.name == action.action)
        given = {"server": action.voter} | action.data
        fields = {name: value for name, value in given.items() if name in kind.model_fields}
        step = kind(target=action.target, why=action.evidence, **fields)
        assert isinstance(step, leaving.NomadStep)
        return leaving.take(self._participant, step)
