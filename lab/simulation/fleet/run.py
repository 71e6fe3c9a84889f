"""Drives a fleet at random, and then lets it calm down, by when every workflow must have ended."""

import random
from collections import Counter
from dataclasses import replace

from fleetmend.fixes.shared.raft import Departures, released_in
from lab.simulation.fleet.calls import ROLL
from lab.simulation.fleet.edges import Edges
from lab.simulation.fleet.events import WEIGHTS, Events
from lab.simulation.fleet.invariants import Judge
from lab.simulation.fleet.rules import rules_for
from lab.simulation.fleet.setup import Setup
from lab.simulation.fleet.stack import Stack
from lab.simulation.fleet.themes import THEMES
from lab.simulation.fleet.world import CLIENTS, SERVERS, TICK, World
from lab.simulation.hosts.run import play_out
from lab.simulation.peers.setup import FIXES
from lab.simulation.story import broken

ENDS_WITHIN = 3 * 3600
REPAIRED_AFTER = 900
"""Seconds after which an operator sees to what keeps a host held for good reason."""
IDLE_EVENT_RATE = 0.6
THEME_WEIGHT = 12


class Simulation:
    """A context manager. With a `setup`, nothing goes wrong until a test says so."""

    def __init__(self, seed, setup=None, *, peers=""):
        self.random = random.Random(seed)
        self.tally = Counter()
        theme = THEMES[seed % len(THEMES)]
        self.world = World(setup or replace(Setup.draw(self.random, theme.setup), peers=peers), self.random, self.tally)
        self.rules = rules_for(self.world.setup.systems)
        self.story = self.world.story
        self.judge = Judge(self.world)
        self.edges = Edges(self.world, self.judge, self.tally)
        self.stack = Stack(self.world, self.judge, self.edges, self.tally)
        self.events = Events(self.world, self.stack, self.judge)
        self.world.on_event = self._route
        self.world.on_lapse = lambda hold: self.judge.hooks.lapsed(hold, is_excused=self.stack.is_late_for(hold))
        self.world.before_stop = self.judge.quorums.stops
        self.world.on_dead_peer = self._clean_up_after
        self.edges.move = self._move
        self.world.meanwhile = self._meanwhile
        self.bus_fails = False
        self.event_rate = 0
        self.weights = WEIGHTS
        if setup is None:
            self._draw_weather(theme)

    def _draw_weather(self, theme):
        """Each seed leaves out some kinds of event, so that the rest meet more often and a roll can get far."""
        self.bus_fails = True
        self.event_rate = self.random.choice((0.05, 0.12, 0.25))
        self.edges.fault_rate = self.random.choice((0, 0.0005, 0.002, 0.005))
        self.stack.pace = self.random.choice((2, 5, 10, 10))
        self.events.focus = self.random.choice((None, SERVERS, SERVERS if self.world.setup.peers else CLIENTS))
        kept = {"heal", "resume", "scale_out"}
        self.weights = {name: w for name, w in WEIGHTS.items() if name in kept or self.random.random() < 0.65}
        self.weights |= {name: WEIGHTS[name] + THEME_WEIGHT for name in theme.events}
        self.tally[f"layout: {self.world.setup.layout}"] += 1
        self.tally["a group for each zone"] += self.world.setup.group_for_each_zone

    def __enter__(self):
        self.edges.__enter__()
        return self

    def __exit__(self, *_):
        self.edges.__exit__()

    def _route(self, event, hold):
        """An event may be lost, late or sent twice."""
        functions = self.rules.functions_for(event)
        if hold:
            self.judge.hooks.routed(hold, functions)
        copies = self.random.choice((0, 1, 1, 1, 1, 1, 1, 1, 2, 2)) if self.bus_fails else 1
        self.tally[f"event sent {copies} times"] += 1
        if event["detail"].get("state") == "running":
            self.judge.started(event["detail"]["instance-id"], announced=copies > 0)
        for function in functions * copies:
            after = self.random.choice((0, 0, 1, 3, 20, 150)) if self.bus_fails else 0
            self.stack.deliver(function, event, after=after, hold=hold)

    def _clean_up_after(self, host):
        """Its event comes before the cluster has noticed, and is put back."""
        for after in (1, 12, 40):
            self.stack.command(FIXES[self.world.setup.peers], after=after, instance_ids=[host.id], trigger="event")

    def _move(self):
        """In the middle of an invocation: an event, some seconds, or another invocation."""
        kind = self.random.choice(("event", "event", "time", "overlap", "overlap"))
        if kind == "event":
            self.happen()
        elif kind == "time":
            self.world.elapse(self.random.choice((1, 5)))
        elif len(self.judge.calls) == 1 and (caller := self.stack.next_due()) and caller.due < self.story.now + TICK:
            self.world.elapse(caller.due - self.story.now)
            self.tally["overlap"] += 1
            self.stack.call(self.stack.next_due())

    def _meanwhile(self, seconds):
        """While a slow call is under way, the other invocations go on."""
        until = self.story.now + seconds
        while len(self.judge.calls) == 1 and (caller := self.stack.next_due()) and caller.due < until:
            self.world.elapse(caller.due - self.story.now)
            self.tally["overlap with a leave"] += 1
            self.stack.call(self.stack.next_due())
        self.world.elapse(until - self.story.now)

    def happen(self):
        (name,) = self.random.choices(list(self.weights), list(self.weights.values()))
        before = self.story.moment
        getattr(self.events, name)()
        if self.story.moment > before:
            self.tally[f"event: {name}"] += 1

    def advance(self):
        """The next invocation, or some seconds towards it."""
        caller = self.stack.next_due()
        self.world.elapse(min(caller.due - self.story.now, 2 * TICK) if caller else 4 * TICK)
        if (caller := self.stack.next_due()) and caller.due <= self.story.now:
            self.stack.call(caller)

    def play(self, steps):
        for _ in range(steps):
            rate = self.event_rate if self.stack.callers else IDLE_EVENT_RATE
            if self.random.random() < rate:
                self.happen()
            else:
                self.advance()

    def settle(self):
        """Until nothing is left that would call a function."""
        give_up = self.story.now + ENDS_WITHIN
        repaired = self.story.now
        while self.stack.callers:
            self.advance()
            if self.story.now > repaired + REPAIRED_AFTER:
                repaired = self.story.now
                self.events.repair()
            self.judge.quorums.written_off = self._written_off_during_a_roll()
            self.judge.watch_holds()
            if self.story.now > give_up:
                raise broken("ends", f"still going after {ENDS_WITHIN} s: {list(self.stack.running.values())}")

    def _written_off_during_a_roll(self):
        """A roll whose command is interrupted may have a voter count as dead, until somebody takes that roll up."""
        rolls = [work for work in self.stack.running.values() if work.fix == ROLL]
        if not any((ROLL, roll.subject) in self.stack.given_up for roll in rolls):
            return set()
        clusters = (("consul", "dc1"), ("nomad", "default"), ("vault", "default"), ("etcd", "default"))
        records = (Departures(self.edges.store, lambda: self.story.now, *cluster) for cluster in clusters)
        return {server for record in records for server in released_in(record.read())}

    def _disown_orphaned_roll(self):
        """A roll takes a Nomad whose servers have all been replaced for another. Its refusal gives this way out."""
        rolls = [work for work in self.stack.running.values() if work.fix == ROLL]
        config = self.edges.config
        if not (rolls and config.nomad and self.judge.quorums.has_only_new_voters(self.world.nomad)):
            return
        self.edges.config = config.model_copy(update={"nomad": (config.nomad[0].model_copy(update={"name": "new"}),)})
        self.stack.command(rolls[0].began_as, cancel=rolls[0].run, cluster="default")
        self.stack.call(self.stack.callers[-1])
        self.edges.config = config

    def calm(self):
        """Work may be left without a caller only after a failure or a refusal, which a person sees and now takes up."""
        self.edges.fault_rate = 0
        self.bus_fails = False
        self.stack.pace = 12
        self.events.mend_everything()
        self.settle()
        for work in list(self.stack.running.values()):
            if (work.fix, work.subject) not in self.stack.given_up:
                raise broken("ends", f"nothing carries on {work}")
            if work.fix == ROLL and self.random.random() < 0.5:
                self.stack.command(work.began_as, groups=self.events.last_roll)
        for _ in range(2):
            self.settle()
            for work in self.stack.running.values():
                self.events.cancel(work)
            self.settle()
            self._disown_orphaned_roll()
            self.world.elapse(self.world.setup.heartbeat_timeout + 60 if self.world.scaling.holds else 0)
        self.settle()
        if self.stack.running:
            raise broken("ends", f"not even a cancel ends {list(self.stack.running.values())}")
        self.judge.services.all_is_back()


def simulate(seeds, steps, peers=""):
    """The tally of what happened. If an invariant breaks, it raises with the seed and the end of the story."""
    tally = Counter()
    for seed in seeds:
        with Simulation(seed, peers=peers) as simulation, simulation.story.shown_on_failure(simulation.world.setup):
            tally += play_out(simulation, steps, f"seed {seed}")
    return tally


def simulate_with_peers(seeds, steps):
    """The servers run Vault or etcd too. Each of the two gets every theme in turn."""
    systems = list(FIXES)
    return sum((simulate([seed], steps, systems[seed // len(THEMES) % len(systems)]) for seed in seeds), Counter())
