"""The real fix and engine on the model, with no faults of their own. Tests and the simulation drive it."""

from collections import Counter
from functools import cache, partial
from itertools import count
from types import SimpleNamespace

from fleetmend.app.runner import run_pass
from fleetmend.core.config import Config
from fleetmend.core.errors import RemoteError, StoreError
from fleetmend.core.model import Request, new_run
from fleetmend.core.state import Cell, Pause
from fleetmend.core.work import Key, read_work
from fleetmend.fixes.etcd import fix
from fleetmend.systems import certificates
from lab.simulation.context import context_over
from lab.simulation.etcd.invariants import Invariants
from lab.simulation.etcd.pki import Leaf, files
from lab.simulation.etcd.script import Script
from lab.simulation.etcd.ssm import Ssm
from lab.simulation.etcd.world import World
from lab.simulation.hosts.run import MemoryStore
from lab.simulation.hosts.world import Violation
from lab.simulation.patches import patched

KEY = Key("etcd-restart", "default", "")
_issued = cache(certificates._issued)


class Rig:
    """One cluster, its store and its config. Use it in a `with`, which puts the model in the place of SSM."""

    def __init__(self, size=3, dependant=False, **settings):
        self.world = World(size, now=1.8e9)
        self.store = MemoryStore()
        self.tally = Counter()
        dependants = [{"unit": "api", "instances": self.world.dependant.id}] if dependant else []
        usual = {"files": {"cert": "/c", "key": "/k", "ca": "/a"}, "puppet": "/puppet", "dependants": dependants}
        self.config = Config(etcd=[usual | settings])
        (cluster,) = self.config.etcd
        self.invariants = Invariants(self.world, coordinated=cluster.coordinated_restart)
        self.script = Script(self.world, self.invariants, has_source=bool(cluster.puppet))
        self.ssm = Ssm(self.world, self.script, self.invariants, self.faulty)
        self.pause = Pause(self.store)
        self.skew = 0
        """Seconds by which the caller's clock is ahead."""
        self._passes = Counter()
        self._runs = count()

    def __enter__(self):
        self._patches = patched((fix, "Etcd", lambda config, ssm: self.ssm), (certificates, "_issued", _issued))
        return self

    def __exit__(self, *_):
        self._patches.close()

    def faulty(self, call, error):
        """Every call to the store, EC2 or SSM goes through here."""
        return call()

    def clock(self):
        return self.world.now + self.skew

    @property
    def work(self):
        stored = Cell(self.store, "work", str(KEY)).read()
        return stored and read_work(KEY, stored, fix.State)

    def new_run(self):
        return f"{new_run(self.clock())[:-8]}{next(self._runs):08x}"

    def issue(self, issuer, serial=0, *, hosts=None, allowed=True):
        """Puppet's directory gets a new certificate, and its CA."""
        for host in hosts or self.world.members:
            host.source = files(Leaf(issuer, host.slot, serial, allowed))

    def rewrite(self, host, **changes):
        """Somebody else writes live files."""
        self.world.write(host, changes)
        self.world.meddle()

    def one_pass(self, run, request):
        def call(method, error, *arguments):
            return self.faulty(lambda: method(*arguments), error)

        def through(target, error, *names):
            calls = {name: partial(call, getattr(target, name), error) for name in names}
            return SimpleNamespace(**calls)

        store = through(self.store, StoreError, "get", "scan", "put", "swap")
        provider = through(self.world, RemoteError, "select", "own")
        context = context_over(self.config, store, provider=provider, clock=self.clock)
        self.begin_pass()
        try:
            (result,) = run_pass(context, [] if request.cancel else [KEY.fix], request, run, self.clock() + 180).results
        finally:
            self._check(request)
        if "unexpected" in result.message:
            raise Violation(result.message)
        self.tally.update(f"{action.action}: {action.outcome}" for action in result.actions)
        return result

    def begin_pass(self):
        self.ssm.pass_began = next(self.world.ticks)

    def _check(self, request):
        if not (work := self.work) or work.state.roll in self.invariants.ended:
            return
        if work.ended:
            self.tally[f"ended: {work.state.phase}"] += 1
            self.invariants.ending(work)
        elif request.mode == "apply" and not self.pause.reason():
            self.tally[f"phase: {work.state.phase}"] += 1
            self._passes[work.run] += 1
            self.invariants.passing(work, self._passes[work.run])

    def run(self, until=lambda: False, **request):
        """Passes of one run, until it ends or `until` holds. Returns the last result, with the actions of all."""
        run = self.new_run()
        request = Request(**{"mode": "apply"} | request)
        actions = []
        for _ in range(5000):
            result = self.one_pass(run, request)
            actions += result.actions
            if until() or not result.retry_after:
                result.actions = actions
                return result
            self.world.elapse(result.retry_after)
        raise Violation(f"the run does not end: {result.message}")

    def cancel(self):
        return self.run(cancel=self.work.run)
