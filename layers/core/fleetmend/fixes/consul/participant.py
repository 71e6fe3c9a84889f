"""Consul's part in a drain, a roll or a join. `reading` looks, `view` decides, and `withdrawal` and `leaving` act."""

from collections.abc import Collection, Sequence

from fleetmend.core.config import ConsulCluster
from fleetmend.core.context import Context
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Outcome
from fleetmend.core.steps import Step
from fleetmend.fixes.consul import leaving, leftovers, serving, steps, withdrawal
from fleetmend.fixes.consul.reading import DatacenterReader
from fleetmend.fixes.consul.view import ConsulView as ConsulView
from fleetmend.fixes.shared.leftovers import Leftover, Trace
from fleetmend.fixes.shared.participant import Participant, Serving, View
from fleetmend.systems.consul import Consul, addressable


class ConsulParticipant(Participant):
    """One Consul datacenter."""

    system = "consul"
    step_types = steps.STEPS

    def __init__(self, config: ConsulCluster, context: Context) -> None:
        self.config = config
        self.consul = Consul(config, context.references)
        self.reader = DatacenterReader(self.consul, context)
        self._context = context

    def look(self, instances: Sequence[Instance], *, leaving: Collection[str], shared: Collection[str]) -> ConsulView:
        return self.reader.look(instances, leaving=leaving, shared=shared)

    def leftovers(self, traces: Sequence[Trace]) -> list[Leftover]:
        return leftovers.find(self.consul, traces, self._context)

    def runs_work(self, instance: str, view: View) -> bool:
        """Any service counts, however its checks stand, but for the one that every server has."""
        membership = view.membership(instance)
        if membership is None:
            return False
        if not addressable(membership.name):
            return True
        return bool(self.consul.node_services(membership.name).keys() - {"consul"}) or self.consul.hides_results()

    def serving(self, instance: str, others: Collection[str], view: View) -> Serving:
        membership = view.membership(instance)
        if membership is None:
            return Serving()
        by_node = {found.name: other for other in others if (found := view.membership(other))}
        return serving.read(self.consul, membership.name, by_node, allocations_move=bool(self._context.config.nomad))

    def raft_ids(self, view: View) -> set[str]:
        return super().raft_ids(view) or {peer.id for peer in self.consul.peers(health=False)}

    def take(self, step: Step) -> Outcome:
        match step:
            case steps.StartMaintenance():
                return withdrawal.withdraw_by_maintenance(self.consul, step)
            case steps.EndMaintenance():
                return withdrawal.restore_from_maintenance(self.consul, step)
            case steps.AddCriticalCheck():
                return withdrawal.withdraw_by_check(self.consul, step)
            case steps.RemoveCriticalCheck():
                return withdrawal.restore_from_check(self.consul, step)
            case steps.TransferLeader():
                return leaving.hand_over(self.consul, step)
            case steps.LeaveRaft():
                return leaving.leave(self.reader, step, self._context)
            case steps.RemoveDeadHost():
                return leftovers.remove(self.consul, step, self._context)
        raise TypeError(f"{step.name} is not one of Consul's steps")


def build(context: Context) -> list[ConsulParticipant]:
    return [ConsulParticipant(config, context) for config in context.config.consul]
