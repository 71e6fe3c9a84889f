"""Where the product ends and the simulation begins. Any call may fail or crash, or find that the world has moved."""

from types import SimpleNamespace

from fleetmend.core.errors import RemoteError, StoreError
from fleetmend.systems import calls
from fleetmend.systems.references import References
from lab.simulation.context import context_over
from lab.simulation.hosts.run import Crash, MemoryStore
from lab.simulation.patches import patched
from lab.simulation.peers.ec2 import Ec2
from lab.simulation.peers.wire import patches_for

FAULTS = ("error before", "error after", "crash before", "crash after", "move")
WRITES_FAIL_MORE = 10


class Edges:
    """A context manager."""

    def __init__(self, world, judge):
        self.world = world
        self.judge = judge
        self.store = MemoryStore()
        self.config = world.setup.config()
        self.fault_rate = 0
        self.move = lambda: None
        self.before_a_removal = lambda: None
        """Called between a plan and each of its actions."""
        world.raft.before_a_removal = judge.remove

    def __enter__(self):
        clock = SimpleNamespace(monotonic=lambda: self.world.story.now, sleep=self.world.elapse)
        self._patches = patched((calls, "time", clock), *patches_for(self.world, self._cross_to_the_cluster))
        return self

    def __exit__(self, *_):
        self._patches.close()

    def context(self, run):
        ec2 = Ec2(self.world, self.judge)
        return context_over(
            self.config,
            self._faulty(self.store, StoreError, "get", "scan", "put", "swap"),
            provider=self._faulty(ec2, RemoteError, "by_id", "by_address", "select", "subnets", "interfaces"),
            references=References(None),
            clock=lambda: self.world.story.now,
            progress=self._progress,
            run_id=run,
        )

    def _progress(self, line):
        if line.endswith(" done"):
            self.before_a_removal()
            self.judge.turns_to_a_removal()

    def _faulty(self, target, error, *names):
        def crossing(name):
            return lambda *given: self._cross(name, 1, error, lambda: getattr(target, name)(*given))

        return SimpleNamespace(**{name: crossing(name) for name in names})

    def _cross_to_the_cluster(self, what, effect, *, writes=False):
        def answer():
            self.judge.is_asked()
            return effect()

        return self._cross(what, WRITES_FAIL_MORE if writes else 2, RemoteError, answer)

    def _cross(self, what, weight, error, effect):
        call = self.judge.call
        if call.crashed:
            raise Crash
        if self.world.random.random() >= self.fault_rate * weight:
            return effect()
        fault = self.world.random.choice((*FAULTS, "move"))
        self.world.tally[f"fault: {fault}"] += 1
        self.world.story.tell(f"fault: {fault} {what}")
        call.troubled = True
        if fault == "move":
            self.move()
            return effect()
        if fault.endswith("after"):
            effect()
        if fault.startswith("crash"):
            call.crashed = True
            raise Crash
        raise error(f"{what}: injected")
