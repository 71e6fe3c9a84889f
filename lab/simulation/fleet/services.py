"""Judges what becomes of a host's services in Consul: withdrawn in time, and given back as they were."""

from lab.simulation.fleet.calls import DRAIN, ROLL, Referee
from lab.simulation.fleet.hosts import OPERATOR
from lab.simulation.story import broken, names


class Services(Referee):
    """An operator's maintenance stands, and ours is taken back or named."""

    def __init__(self, world, calls):
        super().__init__(world, calls)
        self.asked_for = set()
        """The hosts for which a person has run host-drain. A nomad-drain of such a host shares that work."""
        self.had_its_try = set()
        """The hosts whose drain met a fault past its deadline, when a withdrawal gets only one try."""
        self.excused = set()
        """The hosts that may stay withdrawn: a person drained them, a report named them, or an event was lost."""

    def withdraw(self, agent):
        is_wanted = agent.host.leaving or agent.host in self.asked_for
        if self.call.function == DRAIN and self.call.by_hand and not is_wanted:
            raise broken("theirs", f"nomad-drain by hand changed {agent.host} in Consul")

    def restore(self, agent, mark):
        if mark and mark.by == OPERATOR and self.call.knows(mark.moment):
            raise broken("theirs", f"{self.call.fix} ended the maintenance of {agent.host} by an operator")
        if mark:
            self.tally["services are given back"] += 1

    def refuse_served(self, host, how, invariant="served"):
        """Anti-entropy may have deleted our check since the look. After a fault, a host may go without one."""
        agent = self.world.agents.of.get(host)
        if not (agent and agent.has_services and agent.up and host.state == "running"):
            return
        met_a_fault = self.call.troubled or self.world.is_out("ec2") or host in self.had_its_try
        if agent.maintenance and agent.maintenance.by == OPERATOR:
            self.tally["goes in an operator's maintenance"] += 1
        elif not agent.is_served:
            self.tally[f"{how} {'in maintenance' if agent.maintenance else 'behind a critical check'}"] += 1
        elif self.call.knows(agent.served_since) and self.world.consul.leader and not met_a_fault:
            raise broken(invariant, f"{host} was {how}, and Consul still sends it requests")

    def work_ended(self, fix, subject, phase, report):
        """A roll answers for its changes however it ends, and a drain when it is cancelled.

        A roll may name the host instead, and a drain the command that ends the maintenance. A host that AWS has
        taken is put back by the event of its start, which may still be waiting, so `all_is_back` judges that.
        """
        was_to_put_back = phase == "cancelled" and not names(report, "AWS has taken the host")
        for agent in self._in_our_maintenance():
            host = agent.host
            if agent.maintenance.by != fix or subject not in ("", host.id):
                continue
            if names(report, "maint") if subject else names(report, repr(host), host.id, host.address):
                self.excused.add(host)
            elif fix == ROLL or was_to_put_back:
                raise broken("put back", f"{fix} ended {phase} and left {host} in maintenance, but says: {report}")

    def all_is_back(self):
        """Once all work has ended."""
        for agent in self._in_our_maintenance():
            host, fix = agent.host, agent.maintenance.by
            if host not in self.excused:
                raise broken("put back", f"{host} is in service, and still in {fix}'s maintenance")

    def _in_our_maintenance(self):
        agents = [agent for agent in self.world.agents.of.values() if agent.up and not agent.host.leaving]
        return [agent for agent in agents if agent.maintenance and agent.maintenance.by != OPERATOR]
