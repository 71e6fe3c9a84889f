"""The released `Seen` of nomad-drain, with a plain dict as its state, planned by today's rules."""

from dataclasses import dataclass, field

from fleetmend.core.context import Context
from fleetmend.core.machine import Observed, Turn
from fleetmend.core.model import Json, Plan, Request
from fleetmend.core.work import read_work
from fleetmend.fixes.lifecycle.drain import nomad_drain, state
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.nomad.participant import NomadView
from fleetmend.fixes.nomad.region import Cluster, Host
from fleetmend.fixes.shared.host_fix import NO_LEADER

SPOT_NOTICE = state.SPOT_NOTICE
SPOT_MARGIN = state.SPOT_MARGIN
OVERTIME = state.OVERTIME


@dataclass
class Seen:
    """What a pass of the first release's drain had read. Today that is a `DrainSeen`."""

    now: float
    state: Json
    cluster: Cluster | None = None
    host: Host | None = None
    running: dict[str, tuple[int, int]] = field(default_factory=dict)
    returned: Json | None = None


class NomadDrain(nomad_drain.NomadDrain):
    """Today's drain, whose `plan` also takes the released `Seen`."""

    def plan(self, seen: Seen | Observed[state.DrainState, DrainSeen]) -> Plan:
        if not isinstance(seen, Seen):
            return super().plan(seen)
        work = read_work(self.key, seen.state, state.DrainState) if seen.state else None
        ended = work if work and work.ended else None
        underway = work.state if work and not ended else None
        today = DrainSeen(
            now=seen.now,
            run=underway.run if underway else self.run,
            instance=self.instance,
            request=self.request,
            drain_deadline=self.drain_deadline,
            previous=ended.state if ended else None,
            stopped=seen.host is None,
            nomad_only=self.changes_only_nomad(underway),
            region=seen.cluster.name if seen.cluster else self.cluster,
            views=[NomadView(seen.cluster)] if seen.cluster else [],
            nomad=seen.cluster,
            host=seen.host,
            running=seen.running,
            problem=NO_LEADER if seen.cluster and not seen.cluster.peers else "",
            drained_node=seen.returned,
        )
        turn = Turn(now=seen.now, state=underway, previous=ended)
        return super().plan(Observed(turn, today))


def build(context: Context, request: Request) -> list[NomadDrain]:
    built = nomad_drain.build(context, request)
    return [NomadDrain(each.nomad, each.instance, context, request) for each in built]
