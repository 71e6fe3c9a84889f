"""What must hold whatever happens. They judge by the model, and never by what the fix has seen or stored."""

from lab.simulation.hosts.world import Violation

MOST_PASSES = 1500
"""A roll takes about 30, and each wait up to 120 more."""


class Invariants:
    """`planned` is the tick of the look that a command was planned from. What others did later is not its fault."""

    def __init__(self, world, *, coordinated):
        self.world = world
        self.coordinated = coordinated
        self.ended = set()
        """The rolls that have ended."""

    def sending(self, host, knowable):
        if host.exempt_since is not None and host.exempt_since < knowable:
            raise Violation(f"an exempt host was touched: {host.id}")

    def touching(self, host, roll):
        if roll in self.ended:
            raise Violation(f"{host.id} was changed after its roll had ended")

    def restarting(self, host, roll, planned):
        self.touching(host, roll)
        world = self.world
        others = [other for other in world.voters if other is not host]
        if not self.coordinated:
            if down := [other.id for other in others if other.stopped_by_us]:
                raise Violation(f"two members are down by our doing: {host.id} and {down[0]}")
            if world.healthy(host) and (down := [other.id for other in others if not world.healthy(other)]):
                raise Violation(f"two members are down: {host.id} was restarted while {down[0]} was")
            if world.healthy(host) and world.meddled < planned:
                for other in others:
                    trusts_other = other.files["cert"].issuer in host.files["ca"]
                    if not trusts_other or not world.admits(other, host.files["cert"]):
                        raise Violation(f"{host.id} was restarted, and cannot rejoin {other.id}")
        host.stopped_by_us = True

    def writing(self, host, roll, part, content, *, planned, restoring):
        """A live file is damaged if a connection or a restart that would have worked then fails."""
        self.touching(host, roll)
        mending = host.files["cert"] != host.files["key"]
        if self.coordinated or self.world.meddled > planned or mending:
            return
        # A roll that cannot see a member still takes back the step that failed.
        members = [member for member in self.world.members if member.online and member.exempt_since is None]
        if part == "ca":
            lost = [m.id for m in members if m.files["cert"].issuer in set(host.files["ca"]) - set(content)]
            if lost:
                raise Violation(f"a live file is damaged: the CA file of {host.id} shuts out {lost[0]}")
        if part != "cert":
            return
        for member in members:
            if content.issuer not in member.files["ca"] or (member.process and not self.world.admits(member, content)):
                raise Violation(f"a live file is damaged: {member.id} refuses the certificate of {host.id}")
        by, trusted = self.world.dependant_trusts or (None, ())
        if restoring and by == roll and host.files["cert"].issuer in trusted and content.issuer not in trusted:
            raise Violation(f"a live file is damaged: the dependant refuses the certificate of {host.id}")

    def passing(self, work, passes):
        if passes > MOST_PASSES:
            raise Violation(f"the work does not end: {work.state.phase}, {work.state.wait}")

    def ending(self, work):
        """What the roll has changed is back or named, and a roll that is done has left nothing half written."""
        state = work.state
        self.ended.add(state.roll)
        finished = state.phase == "done" or "had finished" in work.ended.message
        staying = [warning.partition(" stays")[0] for warning in work.ended.warnings if " stays" in warning]
        for host in self.world.members:
            changed = {part for part, (roll, _) in host.ours.items() if roll == state.roll}
            named = [files for files in staying if host.id in files]
            for part in changed:
                kind = "CA file" if part == "ca" else "certificate"
                if not finished and not any(kind in files for files in named):
                    raise Violation(f"the {part} of {host.id} is neither back nor named: {work.ended}")
            if state.phase == "done" and changed and host.files["cert"] != host.files["key"]:
                raise Violation(f"a live file is damaged: the key of {host.id} does not match")
