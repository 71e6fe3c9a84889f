"""Drives the world at random, runs consul-zombies in it, and holds it to the invariants."""

import json
import pickle
import random
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlsplit

from fleetmend.app.runner import run_pass
from fleetmend.core.errors import FleetmendError, RemoteError, StoreError
from fleetmend.core.journal import Journal
from fleetmend.core.model import Request, new_run
from fleetmend.fixes.consul.pods.witness import SECOND_LOOK
from fleetmend.fixes.consul.zombies import agent_witness, through_agent
from fleetmend.systems import calls, http, kubernetes
from fleetmend.systems.consul import Consul
from fleetmend.systems.kubernetes.kubeconfig import Access
from fleetmend.systems.nomad import Nomad
from lab.simulation.context import context_over
from lab.simulation.hosts.run import Crash, MemoryStore, play_out
from lab.simulation.hosts.world import Violation
from lab.simulation.services.apis import WITNESS_FAULTS, ConsulApi, KubernetesApi, NomadApi, WitnessState, draw_fault
from lab.simulation.services.invariants import (
    UNEXPOSED_SWITCH,
    Removal,
    accepted_risk,
    blind_spots_now,
    mark_misread,
    proven_zombies,
    rests_on_more_knowledge,
    row_of,
)
from lab.simulation.services.setup import CONSUL, Setup
from lab.simulation.services.world import EVENTS, World

CALL_FAULTS = ("a call fails before its effect", "a call fails after its effect", "a crash", "the world moves")
FAULT_RATE = 0.015


class Simulation:
    """One world, one config and one store."""

    def __init__(self, seed, world=None, setup=None):
        self.seed = seed
        self.random = random.Random(seed)
        self.world = world or World.draw(self.random)
        self.setup = setup or Setup.draw(self.random, self.world)
        self.config = self.setup.config(self.world)
        self.store = MemoryStore()
        self.tally = Counter()
        self.witnesses = WitnessState(self.world, self.tally)
        self.fault_rate = FAULT_RATE
        self.removed = []
        """Every `Removal` so far."""
        self.reasons = {}
        """The recorded evidence for each entry that went."""
        self.between = lambda path: None
        """Called before each call to Consul, for a test that needs one exact interleaving."""
        self._crashed = False
        self._disturbed = False
        """A fault has struck in this pass."""
        self._blind_spots = {}
        self._just_changed = ()
        self._registered_in_this_pass = []
        self._shown_pods = set()

    # The product's only contacts with the world

    @contextmanager
    def _connected(self):
        consul, nomad = ConsulApi(self.witnesses, self._removing), NomadApi(self.witnesses)
        pods = KubernetesApi(self.witnesses)

        def call(client, method, path, body=None, allow=(), **query):
            self.between(path)
            address = client.config.address
            try:
                if address == CONSUL:
                    return self._faulty(lambda: consul.cluster(path, body, query), write=method == "put")
                return self._faulty(lambda: consul.agent(urlsplit(address).hostname, path), write=method == "put")
            except RemoteError as error:
                if error.status in allow:
                    return None
                raise

        def items(client, path, **query):
            return ((item, json.dumps(item)) for item in call(client, "get", path, **query))

        def list_pods(api, path, kind, query):
            page = self._faulty(lambda: pods.get(api._access.server, path, query))
            self._shown_pods.update(pod["metadata"]["uid"] for pod in page.get("items", ()) if "podIP" in pod["status"])
            return page

        clock = SimpleNamespace(monotonic=lambda: self.world.now)
        with ExitStack() as patches:
            for target, name, value in (
                (Consul, "call", call),
                (Consul, "items", items),
                (Nomad, "call", lambda _, method, *path, **query: self._faulty(lambda: nomad.get(path))),
                (kubernetes._Api, "_get", list_pods),
                (kubernetes, "_access", lambda cluster, _: Access(cluster.kubeconfig, None, "")),
                (http, "tls", lambda *_, **__: None),
                (http, "session", lambda *_: nullcontext()),
                (calls, "ThreadPoolExecutor", lambda _: SimpleNamespace(map=_in_turn, shutdown=lambda **_: None)),
                (agent_witness, "time", clock),
                (through_agent, "time", clock),
            ):
                patches.enter_context(mock.patch.object(target, name, value))
            yield

    def _faulty_store(self):
        def faulty(name):
            def call(space, key="", *rest):
                if key.isdigit():  # A sheet's shards are written in the order of a set, which no seed decides.
                    return getattr(self.store, name)(space, key, *rest)
                return self._faulty(lambda: getattr(self.store, name)(space, key, *rest), error=StoreError)

            return call

        return SimpleNamespace(**{name: faulty(name) for name in ("get", "scan", "put", "swap")})

    def _faulty(self, call, error=RemoteError, write=False):
        """Any call may fail before or after its effect, be the invocation's last, or find that the world has moved."""
        if self._crashed:
            raise Crash
        self._just_changed = ()
        if self.random.random() >= self.fault_rate * (8 if write else 1):
            return call()
        (fault,) = self.random.choices(CALL_FAULTS, (1, 1, 1, 6))
        self.tally[f"fault: {fault}"] += 1
        self._disturbed = True
        if fault == "the world moves":
            self._move_in_mid_pass()
            return call()
        if fault == "a crash":
            self._crashed = True
            raise Crash
        if fault == "a call fails after its effect":
            call()
        raise error("injected")

    def _move_in_mid_pass(self):
        mark_misread(self.world, self.witnesses.faults)
        before = {entry: entry.status for entry in self.world.catalog.entries.values()}
        for _ in range(3):
            if (event := self._draw_event()) is World.elapse:
                self.world.elapse(self.random.choice((1, 9, 11)))
            else:
                event(self.world)
        self._just_changed = [e for e in self.world.catalog.entries.values() if before.get(e) != e.status]
        self._registered_in_this_pass += [e for e in self._just_changed if e not in before]
        self._blind_spots |= blind_spots_now(self.world, self.setup, self.witnesses.faults)

    def _removing(self, entry, how):
        instance = next((other for other in entry.workload.entries if other.id == entry.parent), entry)
        removal = Removal(
            entry,
            how,
            current=self.world.is_current(entry),
            critical=instance.status == "critical",
            seen_to_pass=entry.check in ("ttl", "http") and entry.passing,
            listed=entry.workload.listed,
            just_changed=entry in self._just_changed,
            registered_in_this_pass=entry in self._registered_in_this_pass,
            pod_was_shown=entry.workload.uid in self._shown_pods,
        )
        self.removed.append(removal)
        entry.witnessed = False  # Should it return, fleetmend may have forgotten its workload.

    # One pass, and the first invariant

    def sweep(self, mode="apply"):
        """The result, or None after a crash. Raises if something alive went."""
        self._begin_a_pass()
        now = self.world.now
        earlier = len(self.removed)
        result = None
        run = new_run(now)
        references = SimpleNamespace(secret=lambda *_: "")
        context = context_over(self.config, self._faulty_store(), references=references, clock=lambda: self.world.now)
        with self._connected(), suppress(Crash):
            (result,) = run_pass(context, ["consul-zombies"], Request(mode=mode), run, now + 180).results
        mark_misread(self.world, self.witnesses.faults)
        if result and "unexpected" in result.message:
            raise Violation(result.message)
        if removals := self.removed[earlier:]:
            self._judge(removals, run)
        if result:
            self._note(result)
        return result

    def _begin_a_pass(self):
        self._crashed = False
        self._disturbed = bool(self.witnesses.faults)
        self._blind_spots = blind_spots_now(self.world, self.setup, self.witnesses.faults)
        self._registered_in_this_pass = []
        self._shown_pods = set()

    def _judge(self, removals, run):
        """The evidence comes from the audit record, which outlasts a crash."""
        journal = Journal(self.store)
        copies = {}
        with suppress(FleetmendError):
            copies = {copy["target"]: copy for head in journal.passes(run) for copy in journal.copies(head)}
        for removal in removals:
            entry = removal.entry
            names = (entry.target, f"{entry.parent} on {entry.node.name}", entry.node.name)
            copy = next((copies[name] for name in names if name in copies), None)
            if copy is None:
                raise Violation(f"{entry.target} went {removal.how}, and the audit record does not have it")
            row = row_of(copy["evidence"], removal.critical)
            self.reasons[entry] = why = f"row {row}, {'weak' if copy['weak'] else 'proof'}: {copy['evidence']}"
            if not removal.current:
                self.tally[f"row {row}: {'weak' if copy['weak'] else 'proof'}"] += 1
                self.tally[f"removed: {entry.workload.app.registrar}"] += 1
            elif risk := accepted_risk(removal, row, self.setup, self.world, self._blind_spots):
                self.tally[f"accepted: {risk}"] += 1
            else:
                raise Violation(
                    f"{entry.target} of {entry.workload} went {removal.how} by {why}; {self.witnesses.faults}"
                )

    def _note(self, result):
        kept = {skip.target: skip.reason for skip in result.skipped}
        for entry in self.world.catalog.entries.values():
            workload = entry.workload
            if entry.target in kept and self.world.is_current(entry):
                self.tally[f"kept alive: {workload.app.registrar}"] += 1
                if (row := row_of(kept[entry.target])) in (3, 5):
                    self.tally[f"row {row}: keep"] += 1
            listed = workload.listed == "running" and workload.address_listed_at <= self.world.now
            if listed and not self._disturbed and result.status != "failed" and not result.retry_after:
                entry.witnessed = True
        self.tally.update(f"{action.action}: {action.outcome}" for action in result.actions)

    # A run

    def _draw_event(self):
        (event,) = self.random.choices(list(EVENTS), list(EVENTS.values()))
        self.tally[f"event: {event.__name__}"] += 1
        return event

    def move(self, events):
        for _ in range(events):
            self._draw_event()(self.world)

    def play(self, steps):
        for _ in range(steps):
            (step,) = self.random.choices(("event", "sweep", "impair", "repair", "compare"), (28, 8, 1.2, 2, 0.5))
            match step:
                case "event":
                    self.move(1)
                case "sweep":
                    self.sweep(self.random.choice(("plan", "apply", "apply")))
                case "impair":
                    self.witnesses.faults |= draw_fault(self.random.choice(WITNESS_FAULTS), self.random, self.world)
                case "repair":
                    self.witnesses.faults = {}
                case "compare":
                    self.know_less(draw_fault(self.random.choice(WITNESS_FAULTS), self.random, self.world))

    def calm(self):
        """The second invariant: with no more faults, and no approval, sweeps clear every proven zombie."""
        self.fault_rate = 0
        self.witnesses.faults = {}
        self.world.settle()
        self.tally.update(f"due by row {row}" for row in proven_zombies(self.world, self.setup).values())
        for _ in range(4):
            self.sweep()
            self.world.elapse(SECOND_LOOK)
        if left := proven_zombies(self.world, self.setup):
            raise Violation(f"still there, by row: { {entry.target: row for entry, row in left.items()} }")

    def know_less(self, faults):
        """The third invariant: in a copy of this world and store, these faults of witnesses add no removal."""
        if UNEXPOSED_SWITCH in blind_spots_now(self.world, self.setup, faults).values():
            self.tally[f"not compared: {UNEXPOSED_SWITCH}"] += 1
            return
        # Some absences need a second look, and a namesake that awaits its address can put off the first.
        informed = self._removals_in_a_copy({}, passes=3)
        impaired = self._removals_in_a_copy(faults, passes=2)
        for target, (entry, why) in impaired.items():
            if target not in informed and not rests_on_more_knowledge(entry, row_of(why), faults, self.setup):
                raise Violation(f"only because of {faults}, {target} went by {why}")
        if len(impaired) < len(informed):
            self.tally["knowing less removed less"] += 1

    def _removals_in_a_copy(self, faults, passes):
        world, store = pickle.loads(pickle.dumps((self.world, self.store)))
        copy = Simulation(self.seed, world, self.setup)
        copy.store = store
        copy.fault_rate = 0
        copy.witnesses.faults = faults
        for _ in range(passes):
            copy.sweep()
            world.now += SECOND_LOOK
        return {gone.entry.target: (gone.entry, copy.reasons[gone.entry]) for gone in copy.removed}


def _in_turn(work, items):
    """Stands in for threads. Names are sorted, since they may come from a set, whose order no seed decides."""
    items = list(items)
    order = range(len(items))
    if all(isinstance(item, str) for item in items):
        order = sorted(order, key=items.__getitem__)
    done = {number: work(items[number]) for number in order}
    return [done[number] for number in range(len(items))]


def simulate(seeds, steps, setup=None):
    """The tally of what happened. Raises, and names the seed, if an invariant breaks."""
    tally = Counter()
    for seed in seeds:
        simulation = Simulation(seed, setup=setup)
        tally += play_out(simulation, steps, f"seed {seed}, {simulation.setup}")
    return tally
