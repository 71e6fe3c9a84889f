"""The released planner of nomad-roll, with a plain dict as its state, planned by today's rules.

A state is either what `begin` and the first release give, or what a plan of this module returned.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fleetmend.core.config import RollSettings
from fleetmend.core.context import Context
from fleetmend.core.machine import Observed, Turn
from fleetmend.core.model import Action, Json, Plan, Request
from fleetmend.core.work import Key, Work, read_work
from fleetmend.fixes.lifecycle.roll import nomad_roll, order, starting
from fleetmend.fixes.lifecycle.roll.plan import plan
from fleetmend.fixes.lifecycle.roll.seen import NomadSeen, RollSeen
from fleetmend.fixes.lifecycle.roll.state import RollState
from fleetmend.fixes.nomad.participant import NomadView
from fleetmend.fixes.nomad.region import Cluster, Host
from fleetmend.fixes.shared.host_fix import NO_LEADER
from fleetmend.systems.autoscaling import Group


@dataclass
class Seen:
    """What a pass of the first release's roll had read. Today that is a `RollSeen`."""

    now: float
    state: Json
    groups: Sequence[Group]
    cluster: Cluster
    running: dict[str, tuple[int, int]] = field(default_factory=dict)
    nodes: dict[str, Json | None] = field(default_factory=dict)
    lingering: Sequence[str] = ()

    def hosts(self, ids: Sequence[str]) -> list[Host]:
        return _today(self).nomad.hosts(ids)

    def old(self, group: Group) -> list[Host]:
        state = _state(self)
        return self.hosts([host.id for host in order.in_turn(state, _today(self), state.group(group.name))])

    def server_groups(self) -> list[Group]:
        """The leader's comes last."""
        groups = [group for group in self.groups if _state(self).group(group.name).servers]
        return sorted(groups, key=lambda group: any(map(self.cluster.leads, self.old(group))))


def begin(seen: Seen) -> Json:
    sizes = {
        group.name: group.model_dump(include={"desired", "maximum", "servers", "clients"})
        | {"instances": list(group.found)}
        for group in starting.begin(_today(seen)).groups
    }
    return {"sizes": sizes, "marked": [], "batch": [], "gone": {}, "retired": {}, "replaced": 0}


def preview(seen: Seen, settings: RollSettings) -> Iterator[Action]:
    return (step.action() for step in plan(_state(seen), _today(seen, settings)).remaining or ())


class Steps:
    """Plans a roll's next step."""

    def __init__(self, seen: Seen, settings: RollSettings) -> None:
        self.seen = seen
        self.settings = settings

    def next(self) -> Plan | None:
        """None when nothing remains."""
        decision = plan(_state(self.seen), _today(self.seen, self.settings))
        if decision.state and decision.state.ended:
            return None
        state = None
        if decision.state:
            work = _work(self.seen) or _unnamed(decision.state)
            state = work.changed(state=decision.state).model_dump(mode="json")
        actions = [step.action() for step in decision.steps]
        return Plan(actions, quorum=decision.quorum, state=state, leases=decision.leases, **decision.ending())


class NomadRoll(nomad_roll.NomadRoll):
    """Today's roll, whose `plan` also takes the released `Seen`."""

    def plan(self, seen: Seen | Observed[RollState, RollSeen]) -> Plan:
        if not isinstance(seen, Seen):
            return super().plan(seen)
        work = _work(seen)
        turn = Turn(now=seen.now, state=work.state if work else None)
        return super().plan(Observed(turn, _today(seen, self.settings)))


def build(context: Context, request: Request) -> list[NomadRoll]:
    return [NomadRoll(built.nomad, context, request) for built in nomad_roll.build(context, request)]


def _work(seen: Seen) -> Work[RollState] | None:
    work = read_work(Key("nomad-roll", seen.cluster.name, ""), seen.state, RollState) if seen.state else None
    return work if work and not work.ended else None


def _unnamed(state: RollState) -> Work[RollState]:
    return Work(run="", since=None, started_by="a program", state=state)


def _state(seen: Seen) -> RollState:
    work = _work(seen)
    return work.state if work else starting.begin(_today(seen))


def _today(seen: Seen, settings: RollSettings | None = None) -> RollSeen:
    work = _work(seen)
    hosts = seen.cluster.hosts.values()
    nodes = {host.node_id: host.node for host in hosts if host.node} | seen.nodes
    return RollSeen(
        now=seen.now,
        settings=settings or RollSettings.model_validate({}),
        names=sorted(group.name for group in seen.groups),
        run=work.run if work else "",
        groups={group.name: group for group in seen.groups},
        lingering=seen.lingering,
        instances=[host.instance for host in hosts],
        cluster_outage="" if seen.cluster.peers else NO_LEADER,
        views=[NomadView(seen.cluster)],
        nomad=NomadSeen(cluster=seen.cluster, running=seen.running, nodes=nodes),
    )
