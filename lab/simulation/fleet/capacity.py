"""Judges what a roll does to a group besides its size: the suspension of AZRebalance, and the surge."""

from lab.simulation.fleet.calls import ROLL, Referee
from lab.simulation.fleet.hosts import OPERATOR
from lab.simulation.story import broken, names


class Capacity(Referee):
    """Auto Scaling does not say who suspended a process.

    So an operator's suspension is protected only if it is older than the roll.
    """

    def __init__(self, world, calls, ownership):
        super().__init__(world, calls)
        self.ownership = ownership
        self._changed_in_mid_roll = set()

    def operator_changes(self, group):
        if self.ownership.rolling or any(call.fix == ROLL for call in self.calls):
            self._changed_in_mid_roll.add(group)

    def resume(self, group):
        if group.suspended_by == OPERATOR and group not in self._changed_in_mid_roll:
            raise broken("theirs", f"{self.call.fix} resumed AZRebalance in {group.name}, which an operator suspended")
        self.tally["AZRebalance is put back"] += 1

    def grown(self, group):
        """An operator's change after the invocation began cannot be known."""
        surge = self.world.setup.surge
        extra = group.desired - self.ownership.most_size(group)
        if surge is None or group.server_of or not self.call.knows(group.moment):
            return
        if extra > surge:
            raise broken("surge", f"{group.name} has {extra} extra clients, and roll.surge is {surge}")
        self.tally["the surge is reached"] += extra == surge

    def terminate(self, group):
        if len(group.zones) > 1 and not group.suspended_by and group not in self._changed_in_mid_roll:
            raise broken("zones", f"{self.call.fix} shrinks {group.name} while AZRebalance is on")

    def roll_ended(self, phase, report):
        for group in self.world.groups.values():
            if group.exists and group.suspended_by == ROLL:
                if not (names(report, group.name) and names(report, "AZRebalance")):
                    raise broken("put back", f"a roll ended {phase} and left AZRebalance off in {group.name}: {report}")
                group.suspended_by = OPERATOR
        self._changed_in_mid_roll.clear()
