"""Stands in for `systems.etcd.Etcd` and its SSM, which may deliver a command late, twice or never."""

from fleetmend.core.errors import RemoteError
from fleetmend.systems.etcd import OutcomeUnknown
from fleetmend.systems.etcd.report import without_early_refusals
from fleetmend.systems.remote.ssm import DELIVERY


class Ssm:
    """It has the methods of `Etcd`, and is its own `ssm`."""

    def __init__(self, world, script, invariants, faulty):
        self.world = world
        self.script = script
        self.invariants = invariants
        self._faulty = faulty
        self.ssm = self
        self.in_flight = []
        """The host, the deadline and the effect of each command that may be delivered, or delivered again."""
        self.sent = []
        """The host and the operation of each command but the inspections."""
        self.pass_began = self.look_ended = 0
        self.garble = lambda member: member
        """What a bad moment makes of an inspection."""
        self.before = lambda host, operation: None
        """Called while a command waits in SSM. If it returns False, the command stays there."""

    def unreachable(self, ids):
        offline = self._faulty(lambda: [name for name in ids if not self.world.hosts[name].online], RemoteError)
        return {name: f"the SSM agent of {name} is not online" for name in offline}

    def inspect(self, instances, roll, *, check_source=True):
        def inspect_one(instance):
            self._reach(instance, self.pass_began, RemoteError)
            peers = [other.id for other in instances if other is not instance]
            return self.garble(self.script.inspect(instance, roll, peers, check_source))

        members = [self._faulty(lambda one=instance: inspect_one(one), RemoteError) for instance in instances]
        self.look_ended = next(self.world.ticks)
        return [without_early_refusals(member, members) for member in members]

    def change(self, instance, roll, change):
        planned = self.pass_began
        self._send(instance, "change", lambda host: self.script.change(host, roll, change, planned))

    def restore(self, instance, roll, *, epoch):
        planned = self.pass_began
        return self._send(instance, "restore", lambda host: self.script.restore(host, roll, epoch, planned))

    def restage(self, instance, roll, *, source_digest):
        self._send(instance, "restage", lambda host: self.script.restage(host, roll, source_digest))

    def restart_dependant(self, instance, roll, *, unit, marker, new_ca):
        return self._send(instance, "dependant", lambda host: self.script.restart_dependant(host, roll, marker))

    def clean_up(self, instance, roll):
        self._send(instance, "clean", lambda host: self.script.clean_up(host, roll))

    def deliver(self, number):
        """Nobody hears how it ends."""
        host, deadline, effect = self.in_flight.pop(number)
        if self.world.now > deadline or host.terminated:
            return "void"
        try:
            effect(host)
        except RemoteError:
            return "refused"
        return "run"

    def _reach(self, instance, knowable, error):
        host = self.world.hosts[instance.id]
        self.invariants.sending(host, knowable)
        if host.terminated or not host.online:
            raise error(f"{host.id} cannot be reached")
        return host

    def _send(self, instance, operation, effect):
        host = self._reach(instance, self.look_ended, OutcomeUnknown)
        self.sent.append((host, operation))
        command = (host, self.world.now + DELIVERY, effect)
        self.in_flight = [*self.in_flight[-4:], command]

        def run():
            if self.before(host, operation) is False or host.terminated:
                raise OutcomeUnknown(f"{host.id} did not finish the command in time")
            try:
                return effect(host)
            except RemoteError:
                # SSM has reported this command's end. Only one that it has lost track of can still have an effect.
                self.in_flight = [other for other in self.in_flight if other is not command]
                raise

        return self._faulty(run, OutcomeUnknown)
