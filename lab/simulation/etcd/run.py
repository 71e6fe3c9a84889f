"""Drives the model at random: renewals, pauses, cancels, other people's changes, and a fault at any call."""

import random
from collections import Counter
from dataclasses import dataclass, replace

from fleetmend.core.errors import FleetmendError
from fleetmend.core.model import MAX_FAILURES, Request
from fleetmend.systems.etcd import Handshake, OutcomeUnknown
from lab.simulation.etcd.pki import Leaf, files
from lab.simulation.etcd.rig import Rig
from lab.simulation.hosts.run import Crash, play_out
from lab.simulation.hosts.world import Violation

ISSUERS = ("old", "new", "newer")


class _Broken(BaseException):
    """Carries a violation past the engine, which catches every `Exception`."""


@dataclass
class _Run:
    """A run that has not ended."""

    id: str
    request: Request
    failures: int = 0
    """Passes that have failed in a row."""


class Simulation(Rig):
    """One seed's cluster, and all that happens to it."""

    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        super().__init__(
            size=5 if seed % 5 == 4 else 3,
            dependant=seed % 2 == 0,
            coordinated_restart=seed % 4 == 3,
            restart="always" if seed % 7 == 6 else "stale",
            timeout=20,
            settle=5,
        )
        self.faults = 0.004
        """The chance of a fault at each call."""
        self.runs = []
        self._crashed = False
        self._depth = 0
        """How many passes are under way, one inside the other."""
        self.script.stops = lambda: self._happens("a script dies part-way", 8)
        self.ssm.garble = self._garbled
        self._mishaps = {self.kill: 2, self.terminate: 1, self.exempt: 1, self.lose_agent: 1, self.fill_disk: 2}
        self._mishaps |= {self.puppet: 4, self.operator_restarts: 1, self.break_a_start: 3, self.certificates: 1}
        self._mishaps |= {self.ask_to_cancel: 4, self.set_pause: 1}
        self._issuer = chance.choice(ISSUERS)

    def _happens(self, what, weight=1):
        happens = self.random.random() < self.faults * weight
        if happens:
            self.tally[f"fault: {what}"] += 1
        return happens

    def faulty(self, call, error):
        """Any call may fail before or after its effect, be the invocation's last, or find that the world has moved."""
        if self._crashed:
            raise Crash
        often = 1 if error is not OutcomeUnknown else 25  # Commands are few among the calls.
        kinds = ("before", "after", "crash before", "crash after", "move")
        fault = None
        if self.random.random() < self.faults * often:
            fault = self.random.choice(kinds)
            self.tally[f"fault: {fault}"] += 1
        try:
            if fault == "move":
                self.mishap()
            answer = None if fault in ("before", "crash before") else call()
        except Violation as violation:
            raise _Broken(violation) from violation
        if fault in ("crash before", "crash after"):
            self._crashed = True
            raise Crash
        if fault in ("before", "after"):
            raise error("injected")
        return answer

    def _garbled(self, member):
        if self._happens("a slow probe"):
            return replace(member, healthy=False, status={}, roster=[], admissions={})
        if self._happens("a passing alert"):
            sides = {name: replace(side, handshake=Handshake.REFUSED) for name, side in member.sides.items()}
            return replace(member, sides=sides, admissions={})
        return member

    def begin_pass(self):
        if self._depth <= 1:
            super().begin_pass()

    def one_pass(self, run, request):
        try:
            return super().one_pass(run, request)
        except _Broken as broken:
            raise broken.args[0] from None

    def invoke(self, run, request):
        """The result, or None if the invocation died."""
        self._depth += 1
        try:
            return self.one_pass(run, request)
        except (Crash, FleetmendError):
            return None
        finally:
            self._depth -= 1
            self._crashed = False

    def ask(self, **request):
        self.runs = [*self.runs[-2:], _Run(self.new_run(), Request(mode="apply", **request))]

    def go_on(self):
        """One pass of a run, which then waits as long as it was told to."""
        if not self.runs and self.random.random() < 0.3:
            self.rescue()
            self.news()
        if not self.runs:
            self.ask(trigger=self.random.choice(("schedule", "schedule", "person")))
        run = self.random.choice(self.runs)
        result = self.invoke(run.id, run.request)
        run.failures = run.failures + 1 if not result or result.status == "failed" else 0
        if run in self.runs and (run.failures > MAX_FAILURES or (result and not result.retry_after)):
            self.runs.remove(run)
        stuck = not result or "holds the lease" in result.message
        self.world.elapse(self.random.choice((1, 5, 200)) if stuck else result.retry_after + self.random.randrange(3))

    def preview(self):
        sent, stored = len(self.ssm.sent), self.work
        faults, self.faults = self.faults, 0
        self.invoke(self.new_run(), Request())
        self.faults = faults
        if len(self.ssm.sent) != sent or self.work != stored:
            raise Violation("a plan changed something")

    def _any(self):
        return self.random.choice(self.world.members)

    def certificates(self):
        """A renewal or a new CA. Puppet may reach only some hosts at first, and the peers may refuse the new names."""
        if self.random.random() < 0.7:
            self._issuer = self.random.choice(ISSUERS)
        hosts = self.world.members[: self.random.choice((1, 9, 9, 9, 9))]
        self.issue(self._issuer, self.random.randrange(3), hosts=hosts, allowed=self.random.random() > 0.1)
        self.ask(trigger="event")

    def news(self):
        if not (work := self.work) or work.ended:
            self.certificates()

    def puppet(self):
        """It writes some of its files in place, or puts back an earlier CA file."""
        host = self._any()
        leaf = {part: host.source[part] for part in ("cert", "key")}
        choices = (host.source, leaf, {"ca": host.source["ca"]}, {"ca": (host.files["cert"].issuer,)})
        if host.source["cert"].allowed:
            self.rewrite(host, **self.random.choice(choices))

    def operator_restarts(self):
        host = self._any()
        self.world.start(host)
        host.stopped_by_us = False
        self.world.meddle()

    def kill(self):
        self.world.stop(self._any())
        self.world.meddle()

    def terminate(self):
        if len(self.world.members) > 1:
            self.world.terminate(self._any())

    def exempt(self):
        host = self.random.choice([*self.world.members, self.world.dependant])
        host.exempt_since = host.exempt_since or next(self.world.ticks)

    def lose_agent(self):
        self._any().online = False

    def fill_disk(self):
        self._any().disk_full = True

    def break_a_start(self):
        self.random.choice([*self.world.members, self.world.dependant]).broken = True

    def set_pause(self):
        self.pause.set("audit", "now")

    def ask_to_cancel(self):
        if (work := self.work) and not work.ended:
            self.ask(cancel=work.run)
            if self._depth == 1:  # In the middle of another run's pass.
                faults, self.faults = self.faults, 0
                self.invoke(self.runs[-1].id, self.runs[-1].request)
                self.faults = faults

    def mishap(self):
        (chosen,) = self.random.choices(list(self._mishaps), list(self._mishaps.values()))
        self.tally[chosen.__name__] += 1
        chosen()

    def deliver_late(self):
        if self.ssm.in_flight:
            self.tally[f"delivered late: {self.ssm.deliver(self.random.randrange(len(self.ssm.in_flight)))}"] += 1

    def idle(self):
        self.world.elapse(self.random.choice((10, 60, 4000)))

    def mend(self):
        """An operator frees disks, lifts exemptions and pauses, replaces dead members and starts stopped ones."""
        world = self.world
        self.pause.clear()
        for host in (*world.members, world.dependant):
            host.online = True
            host.disk_full = False
            host.exempt_since = None
        world.dependant.broken = False
        for dead in [host for host in world.voters if host.terminated]:
            like = world.members[0]
            live, source = (
                files(made["cert"]._replace(owner=dead.slot), *made["ca"]) for made in (like.files, like.source)
            )
            world.voters.remove(dead)
            world.launch(dead.slot, live, source)
            self.tally["a member replaced"] += 1
            world.meddle()
        for host in (host for host in world.members if not host.process):
            host.stopped_by_us = False
            world.start(host)
            world.meddle()

    def rescue(self):
        """Between rolls, an operator untangles members that distrust each other, and has Puppet issue sound files."""
        self.mend()
        world = self.world
        if (work := self.work) and not work.ended:
            return
        issuers = {host.files["cert"].issuer for host in world.members}
        for host in world.members:
            sound = host.process and host.files["cert"] == host.files["key"] and host.files["cert"].allowed
            if not sound or not issuers <= set(host.process.trusts) & set(host.files["ca"]):
                world.write(host, files(host.files["cert"]._replace(allowed=True), *sorted(issuers)))
                host.broken = host.stopped_by_us = False
                world.start(host)
                world.meddle()
            if host.source["cert"].issuer != self._issuer or not host.source["cert"].allowed:
                host.source = files(Leaf(self._issuer, host.slot))

    def play(self, steps):
        weights = {self.go_on: 80, self.news: 6, self.mishap: 3, self.deliver_late: 5, self.mend: 3, self.rescue: 3}
        weights |= {self.preview: 1, self.idle: 0.5}
        for _ in range(steps):
            self.random.choices(list(weights), list(weights.values()))[0]()

    def calm(self):
        """With no more faults the work ends as things are. Once they are mended, an apply gets everything loaded."""
        self.faults = 0
        self.pause.clear()
        self.world.elapse(200)
        self.run(trigger="schedule")
        if (work := self.work) and not work.ended:
            raise Violation(f"the work does not end: {work.state.phase}")
        self.rescue()
        for host in self.world.members:
            host.broken = False
        self.world.elapse(200)
        result = self.run()
        for host in self.world.members:
            if host.files != host.source or host.process.trusts != host.source["ca"] or not self.world.healthy(host):
                raise Violation(f"{host.id} has not loaded its certificates: {result.message}")


def simulate(seeds, steps):
    tally = Counter()
    for seed in seeds:
        with Simulation(seed) as simulation:
            tally += play_out(simulation, steps, f"seed {seed}")
    return tally
