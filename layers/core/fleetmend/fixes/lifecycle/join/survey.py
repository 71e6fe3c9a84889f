"""Finds out which clusters a group's hosts are in. However many hosts are joining, that is asked once for all."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import ValidationError

from fleetmend.core.context import Context
from fleetmend.core.errors import NO_ANSWER, RemoteError, explain
from fleetmend.core.model import Hook
from fleetmend.core.state import Cell, take_turn
from fleetmend.fixes.lifecycle.instances import MOST_INSTANCES, TURNS, Ec2Answer, describe
from fleetmend.fixes.lifecycle.join.seen import SHORTEST_HEARTBEAT, Place, Survey
from fleetmend.fixes.lifecycle.join.verdict import role_of
from fleetmend.fixes.lifecycle.records import on_record
from fleetmend.fixes.shared.participant import Participant
from fleetmend.fixes.shared.server_list import ServerList
from fleetmend.systems.autoscaling import AutoScaling

FRESH = 15
"""Seconds for which a survey serves the newcomers that it lists."""
KEPT = 90 * 86400
"""Seconds for which it still says what a silent cluster last answered."""
_SETTLED = ("InService", "Terminating", "Standby", "EnteringStandby")
"""How the lifecycle states of a group's settled hosts begin. A pending host has shown nothing yet."""


@dataclass(frozen=True, kw_only=True)
class _Hosts:
    """A group's hosts, as AWS lists them."""

    settled: Collection[str]
    sample: Sequence[Ec2Answer]
    """The settled ones that the clusters are asked about."""
    some_run: bool
    """One of those is in service and running, so its cluster should know it."""
    new_addresses: set[str]
    """Those of the pending hosts. A server there shows nothing about which cluster has answered."""


class Surveyor:
    """Surveys one Auto Scaling group."""

    def __init__(self, context: Context, participants: Sequence[Participant], group: str) -> None:
        self._context = context
        self._participants = participants
        self._group = group
        self._cell = Cell(context.store, "survey", group)

    def last(self) -> Survey | None:
        """None too for one that another release has stored, since it can be made again."""
        with suppress(ValidationError):
            return Survey.model_validate(self._cell.read())
        return None

    def shared(self, instance: str, hook: Hook, last: Survey | None) -> Survey:
        """One that lists the host as pending, so it is younger than the launch. Raises while the host must wait."""
        now = self._context.clock()
        if last and instance in last.newcomers and now - last.at < FRESH:
            return last
        if not take_turn(self._context.store, "ec2", TURNS, now):
            raise RemoteError("many hosts are coming or going at once, so this one waits for its turn to ask AWS")
        survey = self.afresh(instance, last).changed(heartbeat_timeout=self._heartbeat_timeout(hook))
        self._cell.write(survey.model_dump(mode="json"), now + KEPT)
        return survey

    def afresh(self, instance: str, last: Survey | None) -> Survey:
        """The host counts as a newcomer, whatever its state."""
        now = self._context.clock()
        states = AutoScaling(self._context.aws).lifecycle_states(self._group)
        settled = sorted(host for host, state in states.items() if state.startswith(_SETTLED) and host != instance)
        pending = {instance, *(host for host, state in states.items() if state.startswith("Pending"))}
        sample = settled[:MOST_INSTANCES]
        found = describe(self._context, [*pending, *sample], own=True)
        if doubt := next((answer.doubt for answer in found.values() if answer.doubt), ""):
            raise RemoteError(doubt)
        others = [found[host] for host in sample if host in found]
        if not others and "InService" in (states[host] for host in sample):
            raise RemoteError(f"EC2 lists none of the other hosts of {self._group}")
        before = _last_answers(last)
        new_until = last.new_until if last else 0
        asked = self._participants if settled else ()
        running = [answer.instance.id for answer in others if answer.instance.state == "running"]
        hosts = _Hosts(
            settled=settled,
            sample=others,
            some_run=any(states[host] == "InService" for host in running),
            new_addresses={address for host in pending & found.keys() for address in found[host].instance.addresses},
        )
        return Survey(
            group=self._group,
            at=now,
            settled=len(settled),
            new_until=new_until if settled else now + self._context.config.join.timeout,
            newcomers={host: _without_other_tags(found[host]) if host in found else None for host in pending},
            places={each.key: self._place(each, hosts, before) for each in asked},
        )

    def _place(self, participant: Participant, hosts: _Hosts, before: Mapping[str, Place]) -> Place:
        store = self._context.store
        settled, others = hosts.settled, hosts.sample
        inside = Place(cluster=str(participant), standing="inside")
        instances = [answer.instance for answer in others]
        shared = {address for answer in others for address in answer.shared}
        try:
            view = participant.look(instances, leaving=(), shared=shared)
            memberships = [view.membership(instance.id) for instance in instances]
        except NO_ANSWER as error:
            addresses = {address for instance in instances for address in instance.addresses} - shared
            if on_record(store, participant, settled, addresses):
                return inside.changed(silence=explain(error))
            last_answer = before.get(participant.key, inside.changed(standing="unknown"))
            return last_answer.changed(silence=explain(error))
        # An ambiguous one may be the host of another network that has the same address.
        known = [membership for membership in memberships if membership and not membership.ambiguous]
        if roles := {role for membership in known if (role := role_of(membership))}:
            servers = {seat.address for seat in view.raft.seats}
            return inside.changed(roles=sorted(roles), servers=sorted(servers - hosts.new_addresses))
        # They are dead, or they are leaving and out of the cluster already. Or what has answered is not their cluster.
        recorded = ServerList(store, participant.key).read()
        if hosts.some_run and not known:
            inside = inside.changed(servers=sorted({server.address for server in recorded} - hosts.new_addresses))
        if any(server.instance in settled for server in recorded):
            return inside.changed(roles=["server"])
        if known or on_record(store, participant, settled):
            return inside
        return Place(cluster=str(participant), standing="outside", none_ran=not hosts.some_run)

    def _heartbeat_timeout(self, hook: Hook) -> int:
        hooks = AutoScaling(self._context.aws).hooks(self._group)
        return int(hooks.get(hook.name, {}).get("HeartbeatTimeout", SHORTEST_HEARTBEAT))


def _last_answers(last: Survey | None) -> dict[str, Place]:
    """That a cluster did not know the hosts of a new group, or hosts that were dead or leaving, says nothing."""
    if last is None:
        return {}
    if last.is_of_a_new_group:
        return {key: place for key, place in last.places.items() if place.standing == "inside"}
    return {key: place for key, place in last.places.items() if not place.none_ran}


def _without_other_tags(answer: Ec2Answer) -> Ec2Answer:
    """Only the exemption is stored."""
    tags = {"fleetmend": "ignore"} if answer.instance.ignored else {}
    return replace(answer, instance=replace(answer.instance, tags=tags))
