"""Drives the world at random, and holds the invariants: nothing alive goes, no quorum is lost, all the dead go."""

import random
from collections import Counter
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

from fleetmend.app.runner import run_pass
from fleetmend.core.config import Config
from fleetmend.core.errors import FleetmendError, RemoteError, StoreError
from fleetmend.core.model import Request, new_run
from fleetmend.systems import calls
from fleetmend.systems.consul import Consul
from fleetmend.systems.nomad import Nomad
from fleetmend.systems.references import References
from lab.simulation.context import context_over
from lab.simulation.hosts.world import Violation, World
from lab.simulation.patches import patched

KINDS = ("consul-server", "consul-client", "nomad-server", "nomad-client")
SWEEPS = ("consul-hosts", "nomad-clients", "nomad-servers")
CONFIG = Config(consul=[{"address": "consul"}], nomad=[{"address": "nomad"}])


class Crash(BaseException):
    pass


class MemoryStore:
    def __init__(self):
        self.spaces = {}

    def get(self, space, key):
        return self.spaces.get(space, {}).get(key)

    def scan(self, space, start=""):
        return iter(sorted(item for item in self.spaces.get(space, {}).items() if item[0] >= start))

    def put(self, space, key, value, expires=None):
        self.spaces.setdefault(space, {})[key] = value

    def swap(self, space, key, old, new, expires=None):
        if self.get(space, key) != old:
            return False
        self.put(space, key, new)
        if new is None:
            del self.spaces[space][key]
        return True


class Simulation:
    def __init__(self, seed):
        self.random, self.world, self.store = random.Random(seed), World(1.8e9), MemoryStore()
        self.events, self.tally, self._addresses = [], Counter(), count(1)
        self.faults, self._crashed, self._nested = 0.02, False, False
        self.between = lambda path: None
        """Called before each call to a cluster, for a test that needs one exact interleaving."""
        for kind in KINDS * 3:
            self.launch(kind, reuse=False)

    def __enter__(self):
        def consul(_, method, path, body=None, allow=(), **query):
            return self._cluster(self.world.consul, method, path, body, query)

        def nomad(_, method, *path, body=None, via="", **query):
            return self._cluster(self.world.nomad, method, "/".join(path), body, query)

        clock = SimpleNamespace(monotonic=lambda: self.world.now, sleep=self.elapse)
        self._patches = patched((Consul, "call", consul), (Nomad, "call", nomad), (calls, "time", clock))
        return self

    def __exit__(self, *_):
        self._patches.close()

    def _cluster(self, api, method, path, body, query):
        self.between(path)
        return self._faulty(lambda: api(method, path, body, query), RemoteError)

    def _faulty(self, call, error):
        """Any call may fail before or after its effect, be the invocation's last, or find that the world has moved."""
        if self._crashed:
            raise Crash
        fault = self.random.random() < self.faults and self.random.choice(("before", "after", "crash", "move", "move"))
        self.tally[f"fault: {fault}"] += bool(fault)
        if fault == "move":
            self.random.choice((self.die, self.launch, self.cut_off, self.heal, self.gossip, self.overlap))()
        if fault == "crash":
            self._crashed = True
            raise Crash
        answer = None if fault == "before" else call()
        if fault in ("before", "after"):
            raise error("injected")
        return answer

    def _guarded(self, target, error, names):
        return SimpleNamespace(
            **{n: lambda *a, n=n: self._faulty(lambda: getattr(target, n)(*a), error) for n in names}
        )

    def invoke(self, fix, mode="apply", **fields):
        """The report, or None after a crash."""
        store = self._guarded(self.store, StoreError, ("get", "scan", "put", "swap"))
        ec2 = self._guarded(self.world, RemoteError, ("by_id", "by_address", "subnets", "interfaces"))
        context = context_over(CONFIG, store, provider=ec2, references=References(None), clock=lambda: self.world.now)
        now = self.world.now
        outer = self.world.up_when_invoked
        self.world.up_when_invoked = {host for host in self.alive("consul-server", "nomad-server") if host.up}
        try:
            with suppress(Crash, FleetmendError):
                report = run_pass(context, [fix], Request(mode=mode, **fields), new_run(now), now + 180)
                if bug := next((result.message for result in report.results if "unexpected" in result.message), None):
                    raise Violation(bug)
                self.tally.update(
                    f"{a.action}{' (weak)' * a.weak}: {a.outcome}" for r in report.results for a in r.actions
                )
                self.tally.update(f"{fix}: {result.status}" for result in report.results)
                return report
        finally:
            self._crashed, self.world.up_when_invoked = False, outer
        return None

    def alive(self, *kinds):
        return [host for host in self.world.hosts if host.state != "terminated" and host.kind in (kinds or KINDS)]

    def announce(self, host, *fixes, **fields):
        """An event may be lost, or sent twice."""
        for fix in fixes if host.instance else ():
            self.events += [(fix, host, fields)] * self.random.choice((0, 1, 1, 1, 2))

    def launch(self, kind=None, reuse=True):
        kind = kind or self.random.choice(KINDS)
        if len(self.alive(kind)) >= 6 and reuse:
            return None
        high, low = divmod(next(self._addresses), 250)
        outside = kind.endswith("client") and reuse and self.random.random() < 0.1
        address = f"{'192.168' if outside else '10.0'}.{high}.{low + 1}"
        name, held = f"{kind}-{address}", {part for host in self.alive() for part in (host.address, host.name)}
        gone = [host for host in self.world.hosts[-30:] if host.state == "terminated" and host.instance]
        if reuse and gone and not outside:
            other = self.random.choice(gone)
            if other.address not in held and self.random.random() < 0.4:
                address = other.address
            if other.kind == kind and other.name not in held and self.random.random() < 0.4:
                name = other.name
        host = self.world.launch(kind, address, name, carries=not outside and self.random.random() < 0.3)
        self.announce(host, "ledger")
        return host

    def spare(self, host):
        """Whether the cluster keeps a majority without this host, even if the others that are away never return."""
        peers = self.world.raft(host.kind).peers
        return host not in peers or sum(p.up and not p.leaving for p in peers if p is not host) > len(peers) // 2

    def terminate(self, host):
        host.state, host.ended = "terminated", self.world.now
        self.announce(host, *SWEEPS)

    def die(self):
        host = self.random.choice(self.alive())
        if host.instance and self.spare(host):
            self.terminate(host)

    def stop(self):
        if (host := self.random.choice(self.alive())).instance and not host.leaving:
            host.state = "stopped"

    def cut_off(self):
        self.random.choice(self.alive()).cut_off = True

    def heal(self, share=0.6):
        for host in self.alive():
            if self.random.random() < share:
                host.state, host.cut_off = "running", False

    def gossip(self):
        self.world.notice(lambda entry: self.random.random() < 0.7)

    def elapse(self, seconds=None):
        seconds = seconds or self.random.choice((1, 5, 30, 30, 300, 4000))
        if seconds > 60:  # No cluster takes longer than this to notice.
            self.world.notice()
        self.world.now += seconds

    def scale_in(self):
        """It may pick more servers than the quorum can spare. Only nomad-drain's release lets one go."""
        servers = [host for host in self.alive("nomad-server") if not host.leaving]
        if len(servers) > 1 and (host := self.random.choice(servers)).up:
            host.leaving = True
            self.events.append(("nomad-drain", host, {"notice": "leaving"}))

    def false_event(self):
        self.announce(self.random.choice(self.alive()), *SWEEPS)

    def deliver(self):
        for _ in range(min(3, len(self.events))):
            if not self.events:  # An overlapping delivery has taken the rest.
                return
            fix, host, fields = event = self.events.pop(self.random.randrange(len(self.events)))
            report = self.invoke(fix, instance_ids=[host.instance], **fields)
            if fix == "nomad-drain" and host not in self.world.nomad_raft.peers:
                self.terminate(host) if host.state != "terminated" else None
            elif fix == "nomad-drain" or ((report is None or report.retry_after) and len(self.events) < 20):
                self.events += [event] * (host.state != "terminated" or fix != "nomad-drain")

    def sweep(self):
        self.world.wrong_account = self.random.random() < 0.1
        self.invoke(self.random.choice(SWEEPS), self.random.choice(("plan", "apply", "apply")))
        self.world.wrong_account = False

    def overlap(self):
        """Another invocation, in the middle of this one."""
        if not self._nested and not self.world.wrong_account:
            self._nested = True
            self.random.choice((self.deliver, self.sweep))()
            self._nested = False

    def play(self, steps):
        weights = {self.launch: 4, self.die: 3, self.stop: 1, self.cut_off: 1, self.heal: 3, self.gossip: 3}
        weights |= {self.elapse: 4, self.scale_in: 0.7, self.false_event: 1, self.deliver: 5, self.sweep: 3}
        for _ in range(steps):
            self.random.choices(list(weights), list(weights.values()))[0]()

    def calm(self):
        """With no more faults, sweeps and approvals must clear every dead host.

        A leftover whose address went to another instance before anything saw it die is kept while that instance
        lives. So such instances are replaced first.
        """
        self.faults = 0
        self.heal(1)
        self.clear()
        for host in self.alive():
            if any(other is not host and other.address == host.address for other in self.world.listed()):
                for _ in range(20):
                    if self.spare(host):
                        break
                    self.launch(host.kind, reuse=False)
                self.terminate(host)
        for kind in KINDS:
            self.launch(kind, reuse=False)
        self.clear()
        if left := [host for host in self.world.listed() if host.state == "terminated"]:
            raise Violation(f"still listed: {left}")

    def clear(self):
        for _ in range(3):
            self.elapse(4000)
            for fix in SWEEPS:
                if (report := self.invoke(fix)).status == "refused":
                    self.invoke(fix, approve=report.run)


def play_out(simulation, steps, label):
    """Plays any of the simulations, and lets it calm down. Returns its tally, or raises with the label."""
    try:
        simulation.play(steps)
        simulation.calm()
    except Violation as violation:
        raise AssertionError(f"{label}: {violation}") from violation
    return simulation.tally


def simulate(seeds, steps):
    tally = Counter()
    for seed in seeds:
        with Simulation(seed) as simulation:
            tally += play_out(simulation, steps, f"seed {seed}")
    return tally
