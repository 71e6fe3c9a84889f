"""Reads what a drain's plan needs. An error of AWS or of a cluster is noted in what is seen, and the plan waits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError, explain
from fleetmend.core.hosts import Instance
from fleetmend.core.machine import Turn
from fleetmend.core.work import Key
from fleetmend.fixes.lifecycle.drain.clusters import Clusters
from fleetmend.fixes.lifecycle.drain.hook import is_being_taken
from fleetmend.fixes.lifecycle.drain.plan import plan
from fleetmend.fixes.lifecycle.drain.putting_back import has_returned
from fleetmend.fixes.lifecycle.drain.region import look_at_the_drained_node
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.services import is_a_repeat
from fleetmend.fixes.lifecycle.drain.siblings import read_sibling
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.drain.steps import ReleaseHost
from fleetmend.fixes.lifecycle.instances import Ec2Answer, NoTurnYet, describe, describe_in_turn
from fleetmend.fixes.lifecycle.voters import is_server
from fleetmend.fixes.nomad.participant import NomadParticipant
from fleetmend.fixes.shared.participant import Participant
from fleetmend.systems.autoscaling import AutoScaling

_OFF = ("stopped", "terminated")
_NOT_RUNNING = ("stopping", "shutting-down", *_OFF)
_CLOCKS_DIFFER = 5


class DrainReader:
    """Decides how much a pass must read. It changes no cluster, but it does send heartbeats."""

    def __init__(self, own: NomadParticipant | None, others: Sequence[Participant], context: Context, key: Key) -> None:
        self._own = own
        self._clusters = Clusters(own, others, context)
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
        if last and (seen.cancelling or (notice == "back" and has_returned(last, seen))):
            return self._look_at_what_was_taken(seen, last)
        if notice == "back":
            return seen
        if state and state.is_released_from(seen.request.hook):
            return self._look_at_a_released_host(seen, state)
        if notice == "lapsed" or (seen.warning_is_old and state is None):
            return seen
        return self._look_at_a_leaving_host(seen, state)

    def _look_at_a_leaving_host(self, seen: DrainSeen, state: DrainState | None) -> DrainSeen:
        """Many clients may wait at once, and EC2 limits its calls. So a client's first look does without EC2.

        That look serves for waiting and for the release. If its plan would make a new change in a cluster, it is thrown
        away, and all is read again with EC2, whose tags may exempt the host.
        """
        self._read_the_siblings(seen, state)
        if state and state.hook and state.role == "server" and state.hook_ends is None:
            with suppress(RemoteError):
                seen.hook_ends = state.since + AutoScaling(self._context.aws).longest_hold(state.hook)
        if state and state.addresses and state.phase != "returning" and state.role != "server":
            without_ec2 = self._clusters.look(seen, state, _as_last_described(seen.instance, state))
            steps = plan(state, without_ec2).steps
            if all(isinstance(step, ReleaseHost) or is_a_repeat(step, state) for step in steps):
                return without_ec2
            # If EC2 now fails, the clusters are not asked again. A server that they have just shown stays one.
            seen.was_server = is_server(seen.instance, without_ec2.views)
        return self._with_ec2_and_clusters(seen, state)

    def _with_ec2_and_clusters(self, seen: DrainSeen, state: DrainState | None) -> DrainSeen:
        try:
            found = self._describe(seen, state)
        except RemoteError as error:
            if state and state.addresses:  # What lapses must be repeated all the same.
                self._clusters.ask_only(state.lapsing, seen, state, _as_last_described(seen.instance, state))
            seen.waits_its_turn = isinstance(error, NoTurnYet)
            return self._clusters.without_ec2(seen, state, explain(error))
        if found is None and (seen.request.hook or (seen.by_hand and state is None)):
            problem = f"EC2 does not list {seen.instance}; are the account and the region right?"
            return self._clusters.without_ec2(seen, state, problem)
        if found is None or found.instance.state in _NOT_RUNNING:
            return replace(seen, stopped=True)
        if seen.spot_warning is not None and found.instance.started > seen.spot_warning + _CLOCKS_DIFFER:
            return replace(seen, stopped=True, has_restarted=True)
        return self._clusters.look(seen, state, found)

    def _look_at_a_released_host(self, seen: DrainSeen, state: DrainState) -> DrainSeen:
        """Its agent runs while it shuts down. And its address may be another's at any time, so EC2 must answer."""
        with suppress(RemoteError):
            found = self._describe(seen, state)
            if found is None or found.instance.state in _OFF:
                return replace(seen, stopped=True)
            self._clusters.ask_only(state.lapsing, seen, state, found)
        return seen

    def _look_at_what_was_taken(self, seen: DrainSeen, last: DrainState) -> DrainSeen:
        if self._own and last.drained:
            look_at_the_drained_node(self._own, seen, last.drained.id)
        if not last.withdrawals:
            return seen
        try:
            if found := self._describe(seen, last):
                # Every server may have been replaced while the host was away.
                state = last.changed(origins={}) if seen.request.notice == "back" else last
                self._clusters.ask_only(last.withdrawals, seen, state, found)
        except RemoteError as error:
            seen.silent = dict.fromkeys(last.withdrawals, explain(error))
        return seen

    def _describe(self, seen: DrainSeen, state: DrainState | None) -> Ec2Answer | None:
        """A server needs no turn. There are few, and one that has begun to leave keeps the others waiting."""
        by_event = seen.request.trigger == "event"
        if by_event and not (state and state.role == "server"):
            return describe_in_turn(self._context, seen.instance)
        return describe(self._context, [seen.instance], own=by_event).get(seen.instance)

    def _read_the_siblings(self, seen: DrainSeen, state: DrainState | None) -> None:
        regions = [config.name for config in self._context.config.nomad]
        others = [region for region in regions if region != seen.region]
        seen.finisher = regions[-1] if others and regions[-1] != seen.region else ""
        seen.elsewhere = {
            region: read_sibling(self._context.store, self._key._replace(cluster=region), state, seen)
            for region in others
        }


def _as_last_described(instance: str, state: DrainState) -> Ec2Answer:
    """Only the addresses are remembered. It is taken to run and to have no tags, so neither can release the host."""
    first, *others = state.addresses
    remembered = Instance(id=instance, state="running", address=first, other_addresses=others)
    return Ec2Answer(remembered, shared=state.shared_addresses)
