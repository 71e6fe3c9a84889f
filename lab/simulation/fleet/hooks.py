"""Judges the answers to lifecycle hooks: who gives them, that none is dropped, and which launches pass."""

from lab.simulation.fleet.calls import DRAIN, JOIN, WORKFLOWS, Referee
from lab.simulation.fleet.scaling import POOL
from lab.simulation.fleet.setup import CAP, CAP_WINDOW, JOIN_TIMEOUT, NOMAD
from lab.simulation.story import broken

LOOK_IS_SHARED_FOR = 15
"""Seconds, as docs/host-join.md says."""
LONGEST_PAUSE = 12
"""Seconds between two passes. A hook that is too short for a pass and a pause is one that doctor warns of."""


class Hooks(Referee):
    """Whether a host has joined goes by its clusters' word, which nobody can better."""

    def __init__(self, world, calls):
        super().__init__(world, calls)
        self.attended = {}
        """For each hold of ours that a function has had, whether its last invocation went undisturbed."""
        self._taken_over = set()
        self._function_of = {}
        self._examples = {}
        """For each launch and system, the group's other hosts that were in service and had joined when it began."""
        self._began_again = {}
        """For each group, when a host was last admitted while it had no other in service or leaving."""
        self._admitted = {}
        """For each host, when it was last admitted."""
        self._knew_none = {}
        """For each group, the systems that had none of its running hosts at its last admission."""
        self._abandoned = []
        self._on_record = {system: set() for system in world.setup.systems}

    def routed(self, hold, functions):
        expected = [JOIN if hold.hook.at_launch else DRAIN]
        if hold.hook.ours and [WORKFLOWS[function] for function in functions] != expected:
            raise broken("one function", f"the rules send the hook {hold.hook.name} to {functions}")
        if hold.hook.at_launch:
            self._examples[hold] = {system: self._joined_kin(hold.host, system) for system in self.world.setup.systems}

    def begin(self, call):
        call.holds = set(filter(self.attended.get, self.world.scaling.holds))
        if call.hold and call.hold.hook.at_launch:
            call.joined = self._systems_joined(call.hold.host)

    def end(self, call):
        if call.function == "ledger" and not call.troubled:
            hosts = self.world.hosts.values()
            for system in call.asked - call.silent:
                self._on_record[system] |= {host for host in hosts if self._has_settled(host, system)}
        if call.hold and call.hold.hook.ours and call.hold not in self._taken_over:
            was_too_slow = self.story.now - call.time > self.world.setup.heartbeat_timeout - LONGEST_PAUSE
            self.attended[call.hold] = not (call.troubled or was_too_slow)

    def cancelled(self, host):
        """A person who cancels a join takes its hook over."""
        for hold in self.world.scaling.holds:
            if hold.host is host and hold.hook.at_launch:
                self._taken_over.add(hold)
                self.attended.pop(hold, None)

    def answer(self, hold, *, completes):
        """A person's command may send a heartbeat, since that is the only way to ask whether a hook still holds."""
        if not hold.hook.ours:
            raise broken("foreign hook", f"fleetmend answered {hold.hook} of {hold.host}")
        if self.call.by_hand and not completes:
            return
        first = self._function_of.setdefault(hold, self.call.function)
        if first != self.call.function:
            raise broken("one function", f"{first} and {self.call.function} both answer the hook of {hold.host}")

    def lapsed(self, hold, *, is_excused):
        """Short of its limit, our hook may lapse only if its event was lost or its last invocation met a fault."""
        if hold.hook.ours:
            self.tally["lapsed"] += 1
        busy = any(call.hold is hold for call in self.calls)
        if self.attended.get(hold) and hold.lapses < hold.limit and not (busy or is_excused):
            raise broken("abandoned hook", f"our hook for {hold.host} got no heartbeat, and no answer")

    def admit(self, hold):
        host = hold.host
        self.story.tell(f"fleetmend admits {host}")
        self._admitted[host] = self.story.now
        if self.world.setup.mode == "plan":
            return
        if hold.destination == POOL:
            self.tally["admitted to the warm pool"] += 1
            return
        others = [other for other in self.world.groups[host.group].hosts if other is not host]
        if not any(other.lifecycle.startswith(("InService", "Terminating")) for other in others):
            self._began_again[host.group] = self.story.now
        expected = set() if self._came_with_the_first(host) else self._systems_of_its_kin(hold)
        missing = expected - self.call.joined - self._systems_joined(host)
        if unexcused := sorted(system for system in missing if not self._may_go_unchecked(hold, system)):
            raise broken("joined", f"{host} was admitted before it had joined {' and '.join(unexcused)}")
        systems = self.world.setup.systems if any(other.state == "running" for other in others) else ()
        self._knew_none[host.group] = {system for system in systems if not self._joined_kin(host, system)}
        how = "unchecked" if missing else "once it had joined" if expected else "as a first host"
        self.tally[f"admitted {how}"] += 1

    def _came_with_the_first(self, host):
        """It was pending when its group had no other host, and the look that showed that is still shared."""
        began = self._began_again.get(host.group)
        return began is not None and host.launched <= began and self.story.now < began + LOOK_IS_SHARED_FOR

    def _may_go_unchecked(self, hold, system):
        """A silent cluster that no record ties to the group holds neither a late host nor one of a new group.

        Nor does one that knew none of the group at its last launch. A group that has lost every host is new again,
        however long its first has been held.
        """
        now = self.story.now
        group = self.world.groups[hold.host.group]
        was_out_in_the_shared_look = now < self.world.outages.get(system, 0) + LOOK_IS_SHARED_FOR
        has_no_leader = system in self.call.silent or not self.world.raft_of(system).leader
        is_silent = was_out_in_the_shared_look or has_no_leader or self.call.troubled
        began = self._began_again.get(hold.host.group, min(host.launched for host in group.hosts))
        is_new = now < began + JOIN_TIMEOUT or all(now < host.launched + JOIN_TIMEOUT for host in group.hosts)
        is_on_record = not self._on_record[system].isdisjoint(self._joined_kin(hold.host, system))
        knew_none = system in self._knew_none.get(hold.host.group, ())
        return is_silent and not is_on_record and (is_new or knew_none or now >= hold.since + JOIN_TIMEOUT)

    def abandon(self, hold):
        host = hold.host
        now = self.story.now
        self.story.tell(f"fleetmend abandons {host}")
        self._abandoned = [*(at for at in self._abandoned if at > now - CAP_WINDOW), now]
        if not self.world.setup.abandon or self.world.setup.mode == "plan":
            raise broken("abandoned launch", f"{host} was abandoned, and nobody had opted in")
        if now < hold.since + JOIN_TIMEOUT:
            raise broken("abandoned launch", f"{host} was abandoned after only {now - hold.since:.0f} s")
        if self.call.joined & self._systems_joined(host) == self._systems_of(host):
            raise broken("abandoned launch", f"{host} was abandoned, though it had joined")
        if len(self._abandoned) > CAP:
            raise broken("abandoned launch", f"{host} was abandoned past the cap of {CAP}")
        self.tally["abandoned"] += 1

    def may_pass(self, hold):
        """Whether nothing could speak against admitting it."""
        return all(raft.leader for raft in self.world.rafts) and (
            self._systems_joined(hold.host) == self._systems_of(hold.host)
        )

    def _systems_of_its_kin(self, hold):
        """One that was admitted a moment ago is still pending in the look that they share. So is a new vote missing."""
        host, examples = hold.host, self._examples[hold]
        look_is_since = max(host.launched, self.story.now - LOOK_IS_SHARED_FOR)
        just_admitted = {other for other, at in self._admitted.items() if at >= look_is_since}

        def known_kin(system):
            servers = self.world.raft_of(system).servers
            just_seated = {other for other, server in servers.items() if server.since >= look_is_since}
            return examples[system] & self._joined_kin(host, system) - just_admitted - just_seated

        return set(filter(known_kin, examples))

    def _joined_kin(self, host, system):
        return {other for other in self.world.groups[host.group].hosts if self._has_settled(other, system)} - {host}

    def _has_settled(self, host, system):
        return host.up and host.lifecycle == "InService" and self._has_joined(host, system)

    def _systems_of(self, host):
        return {*self.world.setup.systems_with_clients, *self.world.groups[host.group].server_of}

    def _systems_joined(self, host):
        return {system for system in self.world.setup.systems if self._has_joined(host, system)}

    def _has_joined(self, host, system):
        world = self.world
        if system in world.groups[host.group].server_of:
            raft = world.raft_of(system)
            server = raft.servers.get(host)
            return bool(server and server.seat == "voter" and raft.healthy(server))
        if system == world.setup.peers:
            return False
        member = world.scheduler.nodes.get(host) if system == NOMAD else world.agents.of.get(host)
        return bool(member and member.status in ("ready", "alive"))
