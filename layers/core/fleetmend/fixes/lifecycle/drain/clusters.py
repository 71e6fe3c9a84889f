"""Asks every configured cluster about a drain's host, and Auto Scaling about the group of one that is a voter."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.errors import NO_ANSWER, RemoteError, explain
from fleetmend.fixes.lifecycle import origins
from fleetmend.fixes.lifecycle.drain.floor import has_a_floor
from fleetmend.fixes.lifecycle.drain.records import is_a_listed_server, role_on_record
from fleetmend.fixes.lifecycle.drain.region import look_at_the_work
from fleetmend.fixes.lifecycle.drain.seen import DrainSeen
from fleetmend.fixes.lifecycle.drain.state import DrainState
from fleetmend.fixes.lifecycle.drain.wrong_cluster import refuse_a_strangers_word
from fleetmend.fixes.lifecycle.half_out import HalfOut
from fleetmend.fixes.lifecycle.instances import Ec2Answer, describe
from fleetmend.fixes.lifecycle.voters import seats_of_host
from fleetmend.fixes.nomad.participant import NomadParticipant
from fleetmend.fixes.shared.participant import Participant
from fleetmend.fixes.shared.raft import NOTED_FOR, Departures
from fleetmend.fixes.shared.released_hosts import ReleasedHosts
from fleetmend.systems.capacity import GROUP_TAG, capacity_of


class Clusters:
    """It changes none of them. It does tell other drains, through the store, that a server goes."""

    def __init__(self, own: NomadParticipant | None, others: Sequence[Participant], context: Context) -> None:
        self._own = own
        self._others = others
        self._context = context

    def look(self, seen: DrainSeen, state: DrainState | None, found: Ec2Answer) -> DrainSeen:
        """The group's other hosts matter only for a voter, so a host that turns out to be one is looked at twice."""
        seen = replace(seen, tagged_exempt=found.instance.ignored)
        if not found.doubt:
            seen.addresses = found.instance.addresses
            seen.shared_addresses = found.shared
        can_be_held = seen.spot_warning is None and (state is None or state.can_be_held)
        if can_be_held and state and state.role == "server":
            seen = self._with_its_group(seen, state, found)
        else:
            alone = self._ask_all(seen, state, [found])
            needs_group = can_be_held and has_a_floor(seen.instance, alone.views)
            seen = self._with_its_group(replace(seen, was_server=True), state, found) if needs_group else alone

        if found.doubt and any(membership.ambiguous for membership in seen.memberships):
            seen.problem = seen.problem or found.doubt
        silent = [*seen.silent, *([self._own.key] if self._own and seen.problem else ())]
        self._consult_the_records(seen, state, silent, found.instance.addresses)
        if seats_of_host(seen.instance, seen.views):
            seen.half_out = HalfOut(self._context.store, self._context.clock).read()
        if seen.request.mode == "apply":
            self._warn_the_other_drains(seen)
        return seen

    def without_ec2(self, seen: DrainSeen, state: DrainState | None, problem: str) -> DrainSeen:
        """No cluster can be asked about a host whose addresses are not known."""
        seen.problem = problem
        everyone = [participant.key for participant in (self._own, *self._others) if participant]
        self._consult_the_records(seen, state, everyone, from_ec2=())
        return seen

    def ask_only(self, clusters: Collection[str], seen: DrainSeen, state: DrainState, found: Ec2Answer) -> None:
        """For a pass that minds nothing but the host's services."""
        seen.tagged_exempt = found.instance.ignored
        for participant in self._others:
            if participant.key in clusters:
                self._ask(participant, seen, state, [found])

    def _ask_all(self, seen: DrainSeen, state: DrainState | None, hosts: Sequence[Ec2Answer]) -> DrainSeen:
        seen = replace(seen)
        for participant in self._others:
            self._ask(participant, seen, state, hosts)
        if self._own:
            look_at_the_work(self._own, seen, state, [host.instance for host in hosts], _shared_by(hosts))
        self._drop_strangers(seen, state, hosts[0])
        return seen

    def _drop_strangers(self, seen: DrainSeen, state: DrainState | None, found: Ec2Answer) -> None:
        """A cluster that may not be the host's own counts as silent, and nothing that it has said is kept."""
        for participant in filter(None, (self._own, *self._others)):
            view = seen.view_of(participant.key)
            if view is None:
                continue
            try:
                refuse_a_strangers_word(participant, view, found.instance, state, self._context)
            except NO_ANSWER as error:
                seen.views = [other for other in seen.views if other is not view]
                seen.origins = {key: origin for key, origin in seen.origins.items() if key != participant.key}
                if participant is self._own:
                    seen.problem = seen.problem or explain(error)
                    seen.nomad = seen.host = None
                else:
                    seen.silent = {**seen.silent, participant.key: explain(error)}

    def _ask(
        self, participant: Participant, seen: DrainSeen, state: DrainState | None, hosts: Sequence[Ec2Answer]
    ) -> None:
        key = participant.key
        address = participant.config.address
        origin = state.origins.get(key) if state else None
        try:
            view = participant.look(
                [host.instance for host in hosts], leaving=[seen.instance], shared=_shared_by(hosts)
            )
            if origin and (objection := origins.objection_to_cluster(origin, address, view, [seen.instance])):
                raise RemoteError(objection)
        except NO_ANSWER as error:
            seen.silent = {**seen.silent, key: explain(error)}
            return
        seen.views = [*seen.views, view]
        if noted := origins.origin_after(origin, address, view, [seen.instance]):
            seen.origins = {**seen.origins, key: noted}

    def _with_its_group(self, seen: DrainSeen, state: DrainState | None, found: Ec2Answer) -> DrainSeen:
        hook = seen.request.hook or (state.hook if state else None)
        group = hook.group if hook else found.instance.tags.get(GROUP_TAG)
        capacity = None
        others: list[Ec2Answer] = []
        problem = ""
        try:
            capacity = capacity_of(self._context.aws, group) if group else None
            if capacity and not hook and seen.instance not in capacity.hosts:
                capacity = None  # Its own group is in another account or region, and only has the same name.
            if capacity and (staying := capacity.staying_beside(seen.instance)):
                others = list(describe(self._context, staying, own=True).values())
        except NO_ANSWER as error:
            capacity = None
            problem = (
                f"nothing says whether the group {group} has enough other voters; that takes an answer to "
                f"autoscaling:DescribeAutoScalingGroups and ec2:DescribeInstances: {explain(error)}"
            )
        seen = self._ask_all(seen, state, [found, *others])
        seen.capacity = capacity
        seen.capacity_problem = problem if has_a_floor(seen.instance, seen.views) else ""
        return seen

    def _consult_the_records(
        self, seen: DrainSeen, state: DrainState | None, silent: Collection[str], from_ec2: Sequence[str]
    ) -> None:
        """Unless this drain knows already what the host is, the sweeps' records must say."""
        if not silent:
            return
        store = self._context.store
        if state and state.role != "unknown":
            seen.was_server |= is_a_listed_server(store, seen.silent, seen.instance, from_ec2)
            return
        role = role_on_record(store, silent, seen.instance, from_ec2=from_ec2, is_a_member=bool(seen.memberships))
        seen.was_client = role == "client"
        if role == "server" or (seen.previous and seen.previous.role == "server"):
            seen.was_server = True

    def _warn_the_other_drains(self, seen: DrainSeen) -> None:
        """A Spot host cannot be held, so its seats count as dead from the warning on, whatever else happens."""
        if seen.spot_warning is not None and not seen.warning_is_old:
            warned = seen.spot_warning
            ReleasedHosts(self._context).note(seen.instance, seen.addresses, since=warned, until=warned + NOTED_FOR)
        for raft, seat in seats_of_host(seen.instance, seen.views):
            departures = Departures(self._context.store, self._context.clock, raft.system, raft.cluster)
            if seen.spot_warning is None or seen.warning_is_old:
                departures.note(seat.id)
            elif not seat.is_released_for(seen.instance):
                departures.count_as_dead(seat.id, may_stay=True, instance=seen.instance)


def _shared_by(hosts: Sequence[Ec2Answer]) -> set[str]:
    return {address for host in hosts for address in host.shared}
