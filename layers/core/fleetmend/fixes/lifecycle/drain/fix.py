"""nomad-drain's looks and steps. The function's handler has checked that a hook is ours, and keeps it alive."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.errors import NO_ANSWER, RemoteError, UsageError, explain
from fleetmend.core.hosts import Instance
from fleetmend.core.machine import Machine, Triggers, Turn
from fleetmend.core.model import DONE, Outcome, Request
from fleetmend.core.state import Cell
from fleetmend.core.steps import Decision, Step
from fleetmend.core.work import read_work
from fleetmend.fixes.consul.participant import ConsulParticipant
from fleetmend.fixes.lifecycle.drain import put_back
from fleetmend.fixes.lifecycle.drain.instances import Described, describe, describe_in_turn
from fleetmend.fixes.lifecycle.drain.plan import plan
from fleetmend.fixes.lifecycle.drain.records import role_on_record
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.drain.steps import ReleaseHost
from fleetmend.fixes.lifecycle.voters import CountAgain, CountAsDead
from fleetmend.fixes.nomad import leaving
from fleetmend.fixes.nomad.participant import Cluster, Host, NomadParticipant, jobs_on
from fleetmend.fixes.shared.host_fix import NO_LEADER
from fleetmend.fixes.shared.raft import Departures
from fleetmend.fixes.shared.server_list import ServerList
from fleetmend.systems.autoscaling import AutoScaling
from fleetmend.systems.nomad import Nomad

State = DrainState

SHORTEST_HOLD = 30
"""Seconds for which any hook holds its instance without a heartbeat."""
_NOT_RUNNING = ("stopping", "stopped", "shutting-down", "terminated")


class NomadDrain(Machine[DrainState, DrainSeen]):
    """One host's drain in one Nomad cluster."""

    name = "nomad-drain"
    state_type = DrainState
    step_types = (*leaving.STEPS, CountAsDead, CountAgain, ReleaseHost)

    def __init__(self, nomad: Nomad, instance: str, context: Context, request: Request) -> None:
        super().__init__(
            "nomad",
            nomad.config.name,
            store=context.store,
            clock=context.clock,
            run=context.run_id,
            request=request,
            subject=instance,
        )
        self.lease = f"{self.raft_lease}/{instance}"
        self.instance, self.context = instance, context
        self.participant = NomadParticipant(nomad, context)

    def carries_on(self, state: DrainState) -> bool:
        return self.request.notice != "back" or state.phase == "returning"

    def is_answered_by(self, ended: DrainState, triggers: Triggers) -> bool:
        if self.request.hook:
            return ended.hook == self.request.hook
        return self.request.notice != "spot" or ended.spot_warning is not None

    def objection_to_cancel(self, state: DrainState) -> str:
        if not self._is_being_taken(state):
            return ""
        return f"AWS is terminating {self.instance}, so its drain cannot be cancelled: the host goes either way"

    def _is_being_taken(self, state: DrainState) -> bool:
        if state.phase == "returning":
            return False
        if state.hook is None:
            return state.spot_warning is not None and self.context.clock() < state.limit
        try:
            return AutoScaling(self.context.aws).heartbeat(state.hook)
        except RemoteError:
            return self.context.clock() < state.limit

    def look(self, turn: Turn[DrainState]) -> DrainSeen:
        state = turn.state
        request = self._confirmed_request(state)
        seen = DrainSeen(
            now=turn.now,
            run=self.run,
            instance=self.instance,
            request=request,
            drain_deadline=self.participant.nomad.config.drain_deadline,
            previous=turn.previous.state if turn.previous else None,
            paused=turn.paused is not None,
        )
        if state and turn.cancelled:
            seen.cancelling = request.notice is None and not self._is_being_taken(state)
        if state and state.hook and request.notice == "back":
            seen.still_held = self._is_being_taken(state)
        if seen.cancelling or (request.notice == "back" and put_back.has_returned(state or seen.previous, seen)):
            return self._with_drained_node(seen, state or seen.previous)
        if request.notice in ("back", "lapsed") or (seen.warning_is_old and state is None):
            return seen
        if request.hook:
            seen.elsewhere = self._elsewhere()
        if state and state.hook and state.role == "server" and state.hook_ends is None:
            with suppress(RemoteError):
                seen.hook_ends = state.since + AutoScaling(self.context.aws).longest_hold(state.hook)
        if state and state.addresses and state.phase != "returning" and state.role != "server":
            # While a client only waits, EC2 is left alone. Its tags and its state count again before any change.
            first, *others = state.addresses
            known = Described(Instance(self.instance, "running", first, other_addresses=others), state.shared_addresses)
            waiting = self._with_clusters(replace(seen), state, known)
            changes_a_cluster = any(not isinstance(step, ReleaseHost) for step in plan(state, waiting).steps)
            if not changes_a_cluster:
                return waiting
            seen.was_server = bool(waiting.consul or (waiting.host and waiting.host.server))  # Even if EC2 fails.
        return self._with_ec2_and_clusters(seen, state)

    def _confirmed_request(self, state: DrainState | None) -> Request:
        """A late hook starts no deadline, and joins no drain, on its event's word. Raises if Auto Scaling is silent."""
        request = self.request
        is_new = request.mode == "apply" and request.notice != "lapsed" and not (state and state.hook == request.hook)
        return request.model_copy(update={"notice": "lapsed"}) if is_new and self._hook_has_lapsed() else request

    def _with_drained_node(self, seen: DrainSeen, state: DrainState | None) -> DrainSeen:
        try:
            if state and state.drained:
                seen.drained_node = self.participant.nomad.node(state.drained.id)
        except NO_ANSWER as error:
            seen.problem = explain(error)
        return seen

    def _with_ec2_and_clusters(self, seen: DrainSeen, state: DrainState | None) -> DrainSeen:
        try:
            if self.request.trigger == "event":
                found = describe_in_turn(self.context, self.instance)
            else:
                found = describe(self.context, [self.instance], own=False).get(self.instance)
        except RemoteError as error:
            return self._from_the_records(seen, state, explain(error))
        if found is None and (self.request.hook or (seen.by_hand and state is None)):
            problem = f"EC2 does not list {self.instance}; are the account and the region right?"
            return self._from_the_records(seen, state, problem)
        if found is None or found.instance.state in _NOT_RUNNING:
            return replace(seen, stopped=True)
        return self._with_clusters(seen, state, found)

    def _with_clusters(self, seen: DrainSeen, state: DrainState | None, found: Described) -> DrainSeen:
        instance = found.instance
        if not found.doubt:
            seen.addresses, seen.shared_addresses = instance.addresses, found.shared
        self._ask_consul(seen, instance.addresses)
        try:
            seen.nomad = self.participant.look([instance], leaving=[self.instance], shared=found.shared)
            host = seen.host = seen.nomad.hosts[self.instance]
            if not seen.nomad.peers:
                raise RemoteError(NO_LEADER)
            if found.doubt and host.ambiguous:
                raise RemoteError(found.doubt)
            seen.running = self.participant.running(sorted({*(state.jobs if state else ()), *jobs_on([host])}))
        except NO_ANSWER as error:
            return self._from_the_records(seen, state, explain(error), instance.addresses)
        if self.request.mode == "apply":
            self._warn_the_other_drains(seen, seen.nomad, host)
        return seen

    def _warn_the_other_drains(self, seen: DrainSeen, nomad: Cluster, host: Host) -> None:
        """A Spot host cannot be held, so its seats count as dead from the warning on, whatever else happens."""
        if seen.warned is None or seen.warning_is_old:
            if host.server:
                self.participant.departures.note(host.server.id)
            return
        seats = [(raft, raft.seat_at(host.instance.addresses)) for raft in seen.consul]
        for raft, seat in [*seats, (nomad.raft, nomad.seat_of(host))]:
            if seat and not seat.released:
                departures = Departures(self.context.store, self.context.clock, raft.system, raft.cluster)
                departures.note(seat.id, released=True, may_stay=True)

    def _ask_consul(self, seen: DrainSeen, addresses: Sequence[str]) -> None:
        for config in self.context.config.consul:
            try:
                if raft := ConsulParticipant(config, self.context).look(addresses):
                    seen.consul = [*seen.consul, raft]
            except NO_ANSWER as error:
                seen.consul_problem = explain(error)
                servers = ServerList(self.context.store, f"consul/{config.name}").read()
                seen.was_server |= any(server.may_run_on(self.instance, addresses) for server in servers)

    def _from_the_records(
        self, seen: DrainSeen, state: DrainState | None, problem: str, from_ec2: Sequence[str] = ()
    ) -> DrainSeen:
        """Nomad cannot be asked what the host is, so the sweeps' records must say."""
        seen.problem = problem
        if state and state.role != "unknown":
            return seen
        role = role_on_record(self.context, self.cluster, self.instance, from_ec2)
        seen.was_client = role == "client"
        seen.was_server |= role == "server" or bool(seen.previous and seen.previous.role == "server")
        return seen

    def _elsewhere(self) -> dict[str, DrainState | None]:
        states: dict[str, DrainState | None] = {}
        for cluster in (config.name for config in self.context.config.nomad if config.name != self.cluster):
            key = self.key._replace(cluster=cluster)
            stored = Cell(self.context.store, "work", str(key)).read()
            state = read_work(key, stored, DrainState).state if stored else None
            states[cluster] = state if state and state.hook == self.request.hook else None
        return states

    def decide(self, turn: Turn[DrainState], seen: DrainSeen) -> Decision[DrainState]:
        return plan(turn.state, seen)

    def take(self, steps: Sequence[Step]) -> list[Outcome]:
        (step,) = steps
        if isinstance(step, ReleaseHost):
            for seat in step.dead_seats:
                departures = Departures(self.context.store, self.context.clock, seat.system, seat.cluster)
                departures.note(seat.server, released=True)
            AutoScaling(self.context.aws).complete(step.hook)
            return [DONE]
        if objection := self._objection_of_the_hook():
            return [objection]
        if isinstance(step, CountAsDead):
            return [step.take(self.context)]
        assert isinstance(step, leaving.NomadStep)
        return [leaving.take(self.participant, step)]

    def _objection_of_the_hook(self) -> Outcome | None:
        try:
            return Outcome("waiting", "the hook no longer holds this instance") if self._hook_has_lapsed() else None
        except RemoteError as error:
            return Outcome("failed", f"not tried, since Auto Scaling does not say that the hook still holds: {error}")

    def _hook_has_lapsed(self) -> bool:
        """Raises if Auto Scaling does not say. After a lapse, the host may be back from a warm pool and at work."""
        hook, noticed = self.request.hook, self.request.noticed
        if hook is None or noticed is None or self.context.clock() < noticed + SHORTEST_HOLD:
            return False
        return not AutoScaling(self.context.aws).heartbeat(hook)

    def after(self, state: DrainState, step: Step, outcome: Outcome) -> DrainState:
        match step, outcome.state:
            case leaving.DrainNode(), "done":
                return state.changed(deadline_in_nomad=state.deadline)
            case leaving.TransferLeadership(), "kept":
                return state.changed(transfer_unsupported=True)
            case leaving.RetireServer(), "kept":
                return state.changed(prune_denied=True)
            case leaving.MakeEligible() | leaving.StopDrain(), "done":
                return put_back.after(state.changed(drained=None))
            case CountAgain(server=server), "done":
                return put_back.after(state.changed(dead_seats=[s for s in state.dead_seats if s.server != server]))
            case ReleaseHost(), "done":
                return state.changed(phase="done")
        return state


def build(context: Context, request: Request) -> list[NomadDrain]:
    if not request.instance_ids:
        raise UsageError("nomad-drain has no sweep: name an instance")
    clusters = [Nomad(cluster, context.references, manage=True) for cluster in context.config.nomad]
    return [NomadDrain(nomad, instance, context, request) for nomad in clusters for instance in request.instance_ids]
