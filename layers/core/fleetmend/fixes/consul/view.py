"""What one look at a Consul datacenter says about each host, and the next steps out. It makes no call."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeVar

from fleetmend.core.hosts import Instance
from fleetmend.core.model import Json
from fleetmend.core.steps import Step
from fleetmend.fixes.consul.presence import CRITICAL_CHECK, Agent, Presence, in_our_maintenance, runs_a_server
from fleetmend.fixes.consul.steps import (
    AddCriticalCheck,
    AgentStep,
    EndMaintenance,
    LeaveRaft,
    NodeStep,
    RemoveCriticalCheck,
    StartMaintenance,
    TransferLeader,
)
from fleetmend.fixes.shared.participant import Exit, Membership, Services, View, inability
from fleetmend.fixes.shared.raft import Raft, Seat
from fleetmend.fixes.shared.seats import exit_with_seat
from fleetmend.systems.consul.catalog import NODE_MAINTENANCE
from fleetmend.systems.gossip import Member, version_in

T = TypeVar("T", bound=NodeStep)

HANDS_OVER_SINCE = (1, 15)
LAPSES = (
    "its agent could not be put in maintenance, so its services are withdrawn by a check in the catalog, which the "
    "agent deletes at its next sync, usually within two minutes; `consul maint -enable` on the host would last"
)
_GOES = "it is about to go"
_STAYS = "its host stays"


class ConsulView(View):
    """A look at a datacenter. A host without a `Presence` is known only by a seat at its address."""

    def __init__(
        self,
        raft: Raft,
        instances: Mapping[str, Instance],
        min_voters: int | None = None,
        *,
        presences: Mapping[str, Presence] | None = None,
        departing: Collection[str] = (),
    ) -> None:
        self.raft = raft
        self.min_voters = min_voters
        self._instances = instances
        self._presences = presences or {}
        self._departing = departing

    def membership(self, instance: str) -> Membership | None:
        presence = self._presence(instance)
        agent = presence.agent
        seat = self._seat(instance)
        if not (agent or seat or presence.ambiguous):
            return None
        live = agent.member if agent and agent.member.alive else None
        is_server = bool(seat or (live and runs_a_server(live)))
        return Membership(
            name=agent.member.name if agent else seat.address if seat else instance,
            is_server=is_server,
            is_client=live is not None and not is_server,
            seat=seat,
            unready=_unready(presence, seat, is_server=is_server),
            exempt=self._is_exempt(instance),
            ambiguous=presence.ambiguous,
        )

    def exit_of(self, instance: str, *, avoid: Collection[str] = (), unable: Collection[str] = ()) -> Exit | None:
        """Every way out `keeps_seat`, a leave too: a restart undoes it, and may come after the host is released."""
        seat = self._seat(instance) or self._seat_to_come(instance)
        if seat is None:
            return None
        with_seat = exit_with_seat(instance, self.raft, seat)
        agent = self._agent_to_change(instance)
        if agent is None or agent.member.id != seat.id or agent.member.status != "alive":
            return with_seat

        member = agent.member
        steps: list[Step] = []
        if seat.leader and self._can(TransferLeader, unable) and (successor := self._successor(seat, avoid)):
            why = f"it leads, and {_GOES}"
            steps.append(TransferLeader(**self._about(instance, member, why), server=seat.id, to=successor))
        if self._can(LeaveRaft, unable):
            leads = seat.leader and not steps
            steps.append(self._step(LeaveRaft, instance, member, _GOES, server=seat.id, leads=leads))
        else:
            steps += with_seat.steps
        return replace(with_seat, steps=steps)

    def can_hand_over(self, *, unable: Collection[str] = ()) -> bool:
        """It goes by the version of the servers among the hosts. `exit_of` tries it all the same."""
        members = [presence.agent.member for presence in self._presences.values() if presence.agent]
        builds = [version_in(member.tags.get("build", "")) for member in members if runs_a_server(member)]
        return self._can(TransferLeader, unable) and min(builds, default=()) >= HANDS_OVER_SINCE

    def services_of(self, instance: str, *, unable: Collection[str] = ()) -> Services | None:
        """An agent that has left shows no maintenance until it is back, so ask for `restore` once the host is ready."""
        agent = self._presence(instance).agent
        if agent is None:
            return None
        member = agent.member
        has_our_check = CRITICAL_CHECK in agent.checks

        restore: NodeStep | None = None
        if in_our_maintenance(agent.checks) and self._can(EndMaintenance, unable):
            restore = self._step(EndMaintenance, instance, member, _STAYS)
        elif has_our_check and self._can(RemoveCriticalCheck, unable):
            restore = self._step(RemoveCriticalCheck, instance, member, _STAYS)

        if self._is_exempt(instance):  # An exemption that came after the withdrawal must not make that last.
            return Services(restore=restore) if restore else None
        if not member.alive or NODE_MAINTENANCE in agent.checks:
            return Services(restore=restore)
        if self._can(StartMaintenance, unable):
            return Services(withdraw=self._step(StartMaintenance, instance, member, _GOES), restore=restore)
        if has_our_check:
            return Services(restore=restore, lapses=LAPSES)
        if agent.checks and self._can(AddCriticalCheck, unable):
            return Services(withdraw=self._step(AddCriticalCheck, instance, member, _GOES), lapses=LAPSES)
        return Services()

    def _presence(self, instance: str) -> Presence:
        return self._presences.get(instance, Presence())

    def _is_exempt(self, instance: str) -> bool:
        agent = self._presence(instance).agent
        return self._instances[instance].ignored or bool(agent and agent.exempt)

    def _agent_to_change(self, instance: str) -> Agent | None:
        agent = self._presence(instance).agent
        return agent if agent and not self._is_exempt(instance) else None

    def _seat(self, instance: str) -> Seat | None:
        """Its agent's own. Failing that, any at its address that is not known to be a predecessor's."""
        if instance not in self._instances:
            return None
        presence = self._presence(instance)
        if presence.agent and (own := [seat for seat in self.raft.seats if seat.id == presence.agent.member.id]):
            return own[0]
        possible = [seat for seat in self.raft.seats if seat.id not in presence.predecessors]
        return replace(self.raft, seats=possible).seat_at(self._instances[instance].addresses)

    def _seat_to_come(self, instance: str) -> Seat | None:
        """The leader seats a live server at any moment."""
        agent = self._presence(instance).agent
        if agent and agent.member.alive and runs_a_server(agent.member):
            return Seat(id=agent.member.id, address=agent.member.address, voter=False)
        return None

    def _successor(self, leader: Seat, avoid: Collection[str]) -> str:
        avoided = {seat.id for instance in avoid if (seat := self._seat(instance))}
        return self.raft.successor(leader, departing=self._departing, avoided=avoided)

    def _can(self, kind: type[Step], unable: Collection[str]) -> bool:
        return inability(self.raft.lease, kind) not in unable

    def _about(self, instance: str, member: Member, why: str) -> Json:
        return {"system": "consul", "cluster": self.raft.cluster, "host": instance, "target": member.name, "why": why}

    def _step(self, kind: type[T], instance: str, member: Member, why: str, **more: object) -> T:
        fields = self._about(instance, member, why) | {"node_id": member.id, "address": member.address} | more
        if issubclass(kind, AgentStep):
            fields["is_hosts_address"] = member.address in self._instances[instance].addresses
        return kind(**fields)


def _unready(presence: Presence, seat: Seat | None, *, is_server: bool) -> str:
    """A maintenance is no reason: it says nothing of whether the host has joined."""
    agent = presence.agent
    if presence.ambiguous:
        return "a member at its address may be another host's"
    if agent and agent.member.status != "alive":
        return f"gossip lists its agent as {agent.member.status}"
    if seat and seat.voter:
        return f"its server {seat.objection}" if seat.objection else ""
    if is_server:
        return "its server has no vote yet"
    if not agent or agent.checks.get("serfHealth", {}).get("Status") != "passing":
        return "the catalog does not list its agent as healthy yet"
    return ""
