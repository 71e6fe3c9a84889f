"""Drives a cluster at random, and then lets it calm down, by when every seat that is proven dead must be gone."""

import random
from collections import Counter
from contextlib import contextmanager, suppress

from fleetmend.app.runner import fixes_for, run_pass
from fleetmend.core.errors import FleetmendError
from fleetmend.core.model import Request, new_run
from lab.simulation.hosts.run import Crash, play_out
from lab.simulation.peers.edges import Edges
from lab.simulation.peers.events import WEIGHTS, Events
from lab.simulation.peers.invariants import Judge
from lab.simulation.peers.setup import FIXES, GRACE, Setup
from lab.simulation.peers.world import World
from lab.simulation.story import broken

LEDGER = "ledger"
CALLS = {"deliver": 6, "sweep": 3, "approve": 1.5, "lie": 1}
"""The weights of the ways in which the product is called, beside those of the events."""
FUNCTION_TIMEOUT = 180
MOST_WAITING = 12


class Simulation:
    """A context manager. With a `setup`, nothing goes wrong and nothing is called until a test says so."""

    def __init__(self, seed, setup=None):
        self.random = random.Random(seed)
        self.tally = Counter()
        system = list(FIXES)[seed % len(FIXES)]
        self.world = World(setup or Setup.draw(self.random, system), self.random, self.tally)
        self.fix = self.world.setup.fix
        self.story = self.world.story
        self.events = Events(self.world)
        self.judge = Judge(self.world)
        self.edges = Edges(self.world, self.judge)
        self.waiting = []
        """The events that are still to be delivered, each as a fix and a host."""
        self.reviewed = {}
        """For each run that asked for an approval, the names of the seats that it listed."""
        self.weights = WEIGHTS | CALLS
        if setup is None:
            self._draw_weather()

    def _draw_weather(self):
        """Where calls are rare, much happens that the ledger never sees."""
        self.edges.fault_rate = self.random.choice((0, 0.003, 0.01))
        self.edges.move = self._move
        self.edges.before_a_removal = self._between_plan_and_removal
        self.world.on_change = self._announce
        share = self.random.choice((0.15, 0.5, 1))
        self.weights = WEIGHTS | {name: weight * share for name, weight in CALLS.items()}
        self.tally[f"{self.world.setup.system} {self.world.setup.naming}"] += 1
        self.tally["out of reach"] += not self.world.setup.in_reach

    def __enter__(self):
        self.edges.__enter__()
        return self

    def __exit__(self, *_):
        self.edges.__exit__()

    def _announce(self, host):
        """An event may be lost, or sent twice."""
        copies = self.random.choice((0, 1, 1, 2))
        self.tally[f"event sent {copies} times"] += 1
        self.waiting += [(self.fix if host.state == "terminated" else LEDGER, host)] * copies

    def _move(self):
        """In the middle of an invocation: an event, some seconds, or another invocation."""
        kind = self.random.choice(("event", "event", "time", "overlap"))
        if kind == "event":
            getattr(self.events, self.random.choice([name for name in WEIGHTS if name != "wait"]))()
        elif kind == "time":
            self.world.elapse(self.random.choice((1, 5)))
        elif len(self.judge.calls) == 1:
            self.tally["overlap"] += 1
            self.random.choice((self.deliver, self.sweep))()

    def _between_plan_and_removal(self):
        if self.edges.fault_rate and self.random.random() < 0.4:
            self.tally["a change between plan and removal"] += 1
            self.judge.call.troubled = True
            self._move()

    def invoke(self, fix=None, mode="apply", **fields):
        """The one cluster's result, or None after a crash."""
        fix, now = fix or self.fix, self.story.now
        run = new_run(now)
        self.story.tell(f"{fix} is called to {mode}, with {fields}")
        self.judge.begin(approved=self.reviewed.get(fields.get("approve"), set()))
        result = None
        with suppress(Crash, FleetmendError):
            report = run_pass(self.edges.context(run), [fix], Request(mode=mode, **fields), run, now + FUNCTION_TIMEOUT)
            (result,) = report.results
            self._read(run, result)
        self.judge.call.troubled |= result is None or result.status == "failed"
        self.judge.end()
        return result

    @contextmanager
    def adapter(self):
        """The real one, for a test that calls it past the engine. That counts as one invocation."""
        context = self.edges.context(new_run(self.story.now))
        (fix,) = fixes_for(context, [self.fix], Request())[1]
        self.judge.begin(approved=set())
        yield fix.raft
        self.judge.calls.pop()

    def _read(self, run, result):
        if "unexpected" in result.message:
            raise broken("unexpected", result.message)
        self.story.tell(f"  {result.status}: {result.message} {[skip.reason for skip in result.skipped]}")
        self.tally.update(f"{action.action}{' (weak)' * action.weak}: {action.outcome}" for action in result.actions)
        if any(action.awaits_approval for action in result.actions):
            self.reviewed[run] = {action.target for action in result.actions}

    def deliver(self):
        """Late, and in any order. A run that must wait puts its event back."""
        if self.waiting:
            fix, host = event = self.waiting.pop(self.random.randrange(len(self.waiting)))
            result = self.invoke(fix, instance_ids=[host.id], trigger="event")
            if (result is None or result.retry_after) and len(self.waiting) < MOST_WAITING:
                self.waiting.append(event)

    def sweep(self):
        self.invoke(mode=self.random.choice(("plan", "apply", "apply")), trigger="schedule")

    def approve(self):
        """Perhaps an old run, whose seats have changed hands since."""
        if self.reviewed:
            self.invoke(approve=self.random.choice(list(self.reviewed)[-3:]))

    def lie(self):
        """An event about the termination of a host that is still there."""
        self.tally["an event lies"] += 1
        self.invoke(instance_ids=[self.random.choice(self.world.raft.nodes).host.id], trigger="event")

    def play(self, steps):
        """Most clusters have had a sweep before anything happens."""
        if self.random.random() < 0.8:
            self.sweep()
        for name in self.random.choices(list(self.weights), list(self.weights.values()), k=steps):
            if not self.world.raft.has_majority and self.random.random() < 0.4:
                self.events.heal()
                self.world.elapse(20)
            before = self.story.moment
            getattr(self if name in CALLS else self.events, name)()
            self.tally[f"event: {name}"] += self.story.moment > before or name == "wait"

    def calm(self):
        self.edges.fault_rate = 0
        while self.events.strangers:
            self.events.stranger_goes()
        for _ in range(2):
            self._mend()
            self.invoke(trigger="schedule")
        self._mend()
        if self.judge.can_be_asked():
            self.judge.refuse_silence(self.invoke(trigger="schedule"))
            self.judge.refuse_proven_leftovers()

    def _mend(self):
        for seconds in (4 * GRACE, 60, 60):
            self.events.heal(share=1)
            self.world.elapse(seconds)


def simulate(seeds, steps):
    """Even seeds are Vault's, and odd ones etcd's. If an invariant breaks, it raises with the end of the story."""
    tally = Counter()
    for seed in seeds:
        with Simulation(seed) as simulation, simulation.story.shown_on_failure(simulation.world.setup):
            tally += play_out(simulation, steps, f"seed {seed}")
    return tally
