"""Reads what a drain's plan needs. An error of EC2, Nomad or Consul becomes a `problem`, which the plan waits out."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.errors import NO_ANSWER, RemoteError, explain
from fleetmend.core.hosts import Instance
from fleetmend.core.machine import Turn
from fleetmend.core.state import Cell
from fleetmend.core.work import Key, read_work
from fleetmend.fixes.lifecycle.drain.hook import is_being_taken
from fleetmend.fixes.lifecycle.drain.instances import Ec2Answer, describe, describe_in_turn
from fleetmend.fixes.lifecycle.drain.plan import plan
from fleetmend.fixes.lifecycle.drain.putting_back import has_returned
from fleetmend.fixes.lifecycle.drain.records import role_on_record
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.drain.steps import ReleaseHost
from fleetmend.fixes.lifecycle.participants import participants
from fleetmend.fixes.lifecycle.voters import is_server, seats_of_host
from fleetmend.fixes.nomad.jobs import jobs_on, service_counts
from fleetmend.fixes.nomad.region import Cluster, Host, RegionReader
from fleetmend.fixes.shared.host_fix import NO_LEADER
from fleetmend.fixes.shared.raft import Departures
from fleetmend.fixes.shared.server_list import ServerList
from fleetmend.systems.autoscaling import AutoScaling

_NOT_RUNNING = ("stopping", "stopped", "shutting-down", "terminated")


class DrainReader:
    """It changes no cluster. It does send heartbeats, and tells other drains through the store that a server goes."""

    def __init__(self, participant: RegionReader, context: Context, key: Key) -> None:
        self._participant = participant
        self._nomad = participant.nomad
        self._context = context
        self._key = key

    def look(self, turn: Turn[DrainState], seen: DrainSeen) -> DrainSeen:
        """Fills in as much of `seen` as this request needs."""
        state = turn.state
        notice = seen.request.notice
        if state and turn.cancelled:
            seen.cancelling = seen.by_hand and not is_being_taken(self._context, state)
        if state and state.hook and notice == "back":
            seen.still_held = is_being_taken(self._context, state)
        last = state or seen.previous
        if seen.cancelling or (notice == "back" and has_returned(last, seen)):
            return self._with_drained_node(seen, last)
        if notice in ("back", "lapsed") or (seen.warning_is_old and state is None):
            return seen
        return self._look_at_a_leaving_host(seen, state)

    def _look_at_a_leaving_host(self, seen: DrainSeen, state: DrainState | None) -> DrainSeen:
        """Many clients may wait at once, and EC2 limits its calls. So a client's first look does without EC2.

        That look serves for waiting and for the release. If its plan would change a cluster, it is thrown away, and all
        is read again with EC2, whose tags may exempt the host.
        """
        if seen.request.hook:
            seen.elsewhere = self._drains_elsewhere(seen)
        if state and state.hook and state.role == "server" and state.hook_ends is None:
            with suppress(RemoteError):
                seen.hook_ends = state.since + AutoScaling(self._context.aws).longest_hold(state.hook)
        if state and state.addresses and state.phase != "returning" and state.role != "server":
            without_ec2 = self._with_clusters(replace(seen), state, _as_last_described(seen.instance, state))
            if all(isinstance(step, ReleaseHost) for step in plan(state, without_ec2).steps):
                return without_ec2
            # If EC2 now fails, the clusters are not asked again. A server that they have just shown stays one.
            seen.was_server = bool(without_ec2.consul or (without_ec2.host and without_ec2.host.server))
        return self._with_ec2_and_clusters(seen, state)

    def _with_drained_node(self, seen: DrainSeen, state: DrainState | None) -> DrainSeen:
        try:
            if state and state.drained:
                seen.drained_node = self._nomad.node(state.drained.id)
                if seen.drained_node is None:  # It is purged, or this is another cluster. The servers tell which.
                    seen.nomad = self._participant.look([], leaving=[], shared=[])
        except NO_ANSWER as error:
            seen.problem = explain(error)
        return seen

    def _with_ec2_and_clusters(self, seen: DrainSeen, state: DrainState | None) -> DrainSeen:
        try:
            if seen.request.trigger == "event":
                found = describe_in_turn(self._context, seen.instance)
            else:
                found = describe(self._context, [seen.instance], own=False).get(seen.instance)
        except RemoteError as error:
            return self._with_problem(seen, state, explain(error))
        if found is None and (seen.request.hook or (seen.by_hand and state is None)):
            problem = f"EC2 does not list {seen.instance}; are the account and the region right?"
            return self._with_problem(seen, state, problem)
        if found is None or found.instance.state in _NOT_RUNNING:
            return replace(seen, stopped=True)
        return self._with_clusters(seen, state, found)

    def _with_clusters(self, seen: DrainSeen, state: DrainState | None, found: Ec2Answer) -> DrainSeen:
        instance = found.instance
        if not found.doubt:
            seen.addresses = instance.addresses
            seen.shared_addresses = found.shared
        self._ask_consul(seen, instance)
        try:
            seen.nomad = self._participant.look([instance], leaving=[seen.instance], shared=found.shared)
            host = seen.host = seen.nomad.hosts[seen.instance]
            if not seen.nomad.peers:
                raise RemoteError(NO_LEADER)
            if found.doubt and host.ambiguous:
                raise RemoteError(found.doubt)
            noted_jobs = state.jobs if state else {}
            seen.running = service_counts(self._nomad, sorted({*noted_jobs, *jobs_on([host])}))
        except NO_ANSWER as error:
            return self._with_problem(seen, state, explain(error), from_ec2=instance.addresses)
        if seen.request.mode == "apply":
            self._warn_the_other_drains(seen, seen.nomad, host)
        return seen

    def _warn_the_other_drains(self, seen: DrainSeen, nomad: Cluster, host: Host) -> None:
        """A Spot host cannot be held, so its seats count as dead from the warning on, whatever else happens."""
        if seen.spot_warning is not None and not seen.warning_is_old:
            for raft, seat in seats_of_host(seen.instance, seen.views):
                if not seat.released:
                    departures = Departures(self._context.store, self._context.clock, raft.system, raft.cluster)
                    departures.count_as_dead(seat.id, may_stay=True)
        elif host.server:
            self._participant.departures.note(host.server.id)

    def _ask_consul(self, seen: DrainSeen, instance: Instance) -> None:
        addresses = instance.addresses
        for participant in participants(self._context, without=["nomad"]):
            try:
                view = participant.look([instance], leaving=[instance.id], shared=())
                if is_server(instance.id, [view]):
                    seen.consul = [*seen.consul, view]
            except NO_ANSWER as error:
                seen.consul_problem = explain(error)
                servers = ServerList(self._context.store, participant.key).read()
                if any(server.may_run_on(seen.instance, addresses) for server in servers):
                    seen.was_server = True

    def _with_problem(
        self, seen: DrainSeen, state: DrainState | None, problem: str, *, from_ec2: Sequence[str] = ()
    ) -> DrainSeen:
        """Nomad cannot be asked what the host is. Unless this drain knows already, the sweeps' records must say."""
        seen.problem = problem
        if state and state.role != "unknown":
            return seen
        role = role_on_record(self._context, self._key.cluster, seen.instance, from_ec2)
        seen.was_client = role == "client"
        if role == "server" or (seen.previous and seen.previous.role == "server"):
            seen.was_server = True
        return seen

    def _drains_elsewhere(self, seen: DrainSeen) -> dict[str, DrainState | None]:
        states: dict[str, DrainState | None] = {}
        others = [config.name for config in self._context.config.nomad if config.name != self._key.cluster]
        for cluster in others:
            key = self._key._replace(cluster=cluster)
            stored = Cell(self._context.store, "work", str(key)).read()
            state = read_work(key, stored, DrainState).state if stored else None
            states[cluster] = state if state and state.hook == seen.request.hook else None
        return states


def _as_last_described(instance: str, state: DrainState) -> Ec2Answer:
    """Only the addresses are remembered. It is taken to run and to have no tags, so neither can release the host."""
    first, *others = state.addresses
    remembered = Instance(id=instance, state="running", address=first, other_addresses=others)
    return Ec2Answer(remembered, shared=state.shared_addresses)
