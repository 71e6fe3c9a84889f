"""Drives minions, masters and their witnesses at random, and holds salt-wake to its invariants.

No key of a minion that is alive and reachable is deleted, nor one that has answered from the live host that it is on.
No minion that is connected to some master is restarted. Nothing is restarted or deleted during a pause, nor after a
cancel until somebody asks again. No name is freed for a denied key on weak evidence. Every workflow ends, whatever
fails. Once things are calm, every dead key goes, unless a denied key waits for its name.
"""

import copy
import itertools
import random
from collections import Counter
from types import SimpleNamespace

from fleetmend.core.config import Config
from fleetmend.core.errors import StoreError
from fleetmend.core.model import Request
from fleetmend.core.state import Pause
from lab.simulation.hosts.run import Crash, play_out
from lab.simulation.hosts.world import Violation
from lab.simulation.minions.world import LAG, Ec2, World

NAMES = ("minion-{number}", "minion-{{id}}", "{{ip}}")
MASTER_FAULTS = ("offline", "down", "hangs", "refuses pings")
LAYOUTS = ("one master", "by tags", "listed", "separate entries")
GRACE = 1800
SKEWS = (-3600, -300, 0, 300, 3600)
MOST_MISSES = 2
"""How many pings in a row a connected minion misses at most. One that misses them all is not reachable."""


class Simulation(World):
    """A world in which things happen by chance, and which objects to what breaks an invariant."""

    def __init__(self, seed, skews=SKEWS):
        self.layout = LAYOUTS[seed % len(LAYOUTS)]
        super().__init__(masters=1 if self.layout == "one master" else 2)
        self.seed = seed
        self.random = random.Random(seed)
        self.tally = Counter()
        self.runs = []
        """The runs that have not ended: the id, the request and the start of each."""
        self.store_faults = 0.002
        self.asked_at = 0
        """When the run began that is taking a pass. A minion that connected since may have had no ping yet."""
        self.once_on_premises = set()
        """The minions that have answered from there, in any pass."""
        self.heard = set()
        """Each minion and machine whose answer reached a pass that the store did not fail."""
        self.skews = list(skews)
        """How far the callers' clocks are off, in turn."""
        self.asked = set()
        """Each run and master of which it has asked a wake-up."""
        self.cancelled = set()
        """The masters that nobody has asked since a cancel."""
        self.cancels_in_a_pass = 0
        """The chance of a cancel while a master lists its keys."""
        self.config = self.configured()
        for _ in range(4):
            self.join()
        self.wake(self.config)

    def configured(self, opt_ins=True, **settings):
        ids = [master.machine.id for master in self.masters]
        entries = {
            "listed": [{"instances": ids}],
            "separate entries": [{"name": f"salt-{number}", "instances": one} for number, one in enumerate(ids)],
        }.get(self.layout, [{}])
        usual = {"delete_keys": opt_ins, "restart_minions": opt_ins, "deadline": 15, "timeout": 3, "rate": 1e9}
        return Config(salt=[usual | entry for entry in entries], grace=GRACE, **settings)

    # ---- The invariants

    def reachable(self, minion):
        return minion.connected and minion.connected_at <= self.asked_at

    def check_that_it_may_act(self, what):
        if self.at_work in self.cancelled:
            raise Violation(f"{what} after the work on {self.at_work} was cancelled")
        if Pause(self.store).reason():
            raise Violation(f"{what} during a pause")

    def check_that_the_work_has_ended(self, masters):
        for row in self.under_way():
            if row["cluster"] in masters:
                raise Violation(f"the run has ended, and its work on {row['cluster']} is still {row['phase']}")

    def delete(self, master, name):
        self.check_that_it_may_act(f"the key of {name} was deleted")
        for minion in self.living():
            if (minion.name, minion.key) != (name, master.keys[name]):
                continue
            if self.reachable(minion):
                raise Violation(f"the key of {name} was deleted, and it is reachable")
            if (minion, minion.machine) in self.heard:
                raise Violation(f"the key of {name} was deleted, and it has answered from its live host")
        super().delete(master, name)

    def restart(self, instance):
        self.check_that_it_may_act(f"the minion on {instance} was restarted")
        for minion in (minion for minion in self.minions if minion.machine.id == instance):
            if self.reachable(minion):
                raise Violation(f"{minion.name} was restarted, and it is connected")
            self.connect(minion)
        super().restart(instance)

    def ping(self, master, names, timeout):
        if any(minion.misses and minion.master is master and minion.name in names for minion in self.living()):
            self.tally["a missed ping"] += 1
        answers = super().ping(master, names, timeout)
        self.once_on_premises |= {minion for minion, machine in self.answered if not machine.on_ec2}
        return answers

    # ---- What happens to minions

    def living(self):
        return [minion for minion in self.minions if minion.machine.state != "terminated"]

    def some_minion(self):
        return self.random.choice(self.living() or [self.join()])

    def connect(self, minion):
        accepting = [master for master in self.masters if master.keys.get(minion.name) == minion.key]
        minion.master = self.random.choice(accepting) if accepting else None
        minion.connected_at = self.now + 0.001

    def some_address(self):
        """A new one, one on premises, or one that a terminated machine had."""
        held = {machine.address for machine in self.machines if machine.state != "terminated"}
        free = [m.address for m in self.machines if m.address not in held and self.now - m.ended > LAG]
        kind = self.random.choice(("new", "new", "reused", "reused", "on premises"))
        if kind == "reused" and free:
            self.tally["a reused address"] += 1
            return self.random.choice(free)
        return f"192.168.0.{len(self.machines)}" if kind == "on premises" else None

    def join(self):
        """It may take a dead minion's name, and then its key takes the place of that one's."""
        machine = self.launch(self.some_address())
        in_use = {minion.name for minion in self.living()}
        free = [minion.name for minion in self.minions if minion.name not in in_use]
        name = self.random.choice(NAMES if machine.on_ec2 else NAMES[:1]).format(number=len(self.minions))
        if free and self.random.random() < 0.4:
            name = self.random.choice(free)
            self.tally["a reused name"] += 1
        elif name == "{ip}" and any(used.endswith(machine.address.replace(".", "-")) for used in in_use):
            name = "minion-{id}"
        minion = self.add(name, machine)
        self.connect(minion)
        return minion

    def die(self):
        if (machine := self.some_minion().machine).on_ec2:
            self.terminate(machine)

    def move_key(self):
        """The key of a minion, live or long dead, starts on a new host."""
        minion = self.random.choice(self.minions)
        if all(master.keys.get(minion.name) == minion.key for master in self.masters):
            same = minion in self.living() and self.random.random() < 0.3
            self.move(minion, minion.machine.address if same else self.some_address())
            self.connect(minion)
            minion.misses = self.random.randint(0, MOST_MISSES)
            self.tally["a moved key"] += 1

    def rebuild_or_clone(self):
        self.offer_another_key(self.random.choice(self.minions).name)
        self.tally["a denied key"] += 1

    def crash_minion(self):
        self.some_minion().master = None

    def stop(self):
        if (machine := self.some_minion().machine).on_ec2:
            machine.state = "stopped"

    def reconnect(self):
        """A failover, or the return of a minion or its host."""
        minion = self.some_minion()
        minion.machine.state = "running"
        self.connect(minion)

    def change(self):
        changes = (self.join, self.die, self.move_key, self.move_key, self.crash_minion, self.stop, self.reconnect)
        self.random.choice(changes)()
        if self.random.random() < 0.15:
            self.rebuild_or_clone()

    def elapse(self):
        self.now += self.random.choice((5, 60, 400, GRACE, 4000))

    # ---- What happens to witnesses

    def witness_faults(self):
        faults = [("EC2", fault) for fault in Ec2.FAULTS]
        for number in range(len(self.masters)):
            faults += [(number, fault) for fault in (*MASTER_FAULTS, "empty key files")]
        return faults

    def break_witness(self, witness, fault):
        if witness == "EC2":
            self.ec2.fault = fault
        elif fault == "empty key files":
            self.masters[witness].empty_files = set(sorted(self.masters[witness].keys)[::2])
        else:
            self.masters[witness].fault = fault
        self.tally[f"fault: {fault}"] += 1

    def mend_witnesses(self):
        self.ec2.fault = ""
        for master in self.masters:
            master.fault, master.empty_files = "", set()

    def _faulty_store(self, failures):
        """A call may fail, or be the invocation's last. Never within a sheet, whose order no seed decides."""
        places = [None]

        def call(method, *arguments):
            places.append((arguments[0], method == "scan"))
            if "crash" not in failures and places[-1] != places[-2] and self.random.random() < self.store_faults:
                failures.append(self.random.choice(("store", "crash")))
                self.tally[f"fault: {failures[-1]}"] += 1
                if failures[-1] == "store":
                    raise StoreError("injected")
            if "crash" in failures:
                raise Crash
            return getattr(self.store, method)(*arguments)

        methods = ("get", "scan", "put", "swap")
        return SimpleNamespace(**{name: lambda *arguments, name=name: call(name, *arguments) for name in methods})

    # ---- What operators do

    def cancel_something(self, master=None, *, in_a_pass=False):
        """If a pass holds the lease, the operator does not ask again: the runs at the work must end it."""
        if rows := [row for row in self.under_way() if master in (None, row["cluster"])]:
            row = self.random.choice(rows)
            self.cancel(self.config, row)
            self.cancelled.add(row["cluster"])
            self.tally[f"a cancel while {row['phase']}"] += 1
            if in_a_pass:
                self.tally["a cancel in the middle of a pass"] += 1

    def while_listing(self):
        if self.cancels_in_a_pass and self.random.random() < self.cancels_in_a_pass:
            self.cancel_something(self.at_work, in_a_pass=True)

    def pause_for_a_while(self):
        """Runs may take passes meanwhile, and work may be cancelled."""
        self.pause()
        self.tally["a pause"] += 1
        for _ in range(self.random.randint(0, 3)):
            self.random.choice((self.take_a_pass, self.take_a_pass, self.elapse, self.cancel_something))()
        self.resume()

    # ---- Runs

    def start_run(self):
        """A sweep, an event that names one master, or a termination. Earlier runs may still be going."""
        self.now += 2
        event = {"trigger": "event", "instance_ids": [self.random.choice(self.masters).machine.id]}
        kinds = [{"trigger": "schedule"}, event] * 2
        if ended := [machine.id for machine in self.machines if machine.state == "terminated"]:
            kinds.append({"trigger": "event", "extra": {"terminated": ended[-1]}})
        request = Request(mode="apply", **self.random.choice(kinds))
        self.caller_skew = self.skews[self.tally["a run"] % len(self.skews)]
        self.tally["a run"] += 1
        self.runs = [*self.runs[-1:], (self.new_run(), request, self.now)]
        if len(self.runs) > 1:
            return  # With more misses, a minion could miss all the pings of the wake-up that is under way.
        for minion in self.living():
            if self.random.random() < 0.2:
                minion.misses = self.random.randint(1, MOST_MISSES)

    def take_a_pass(self):
        if not self.runs:
            return
        run, request, self.asked_at = entry = self.random.choice(self.runs)
        failures = []
        self.answered = []
        self.cancels_in_a_pass = 0.005
        try:
            report = self.one_pass(self.config, request, run, self._faulty_store(failures))
        except (Crash, StoreError):  # The state machine tries a step again that has raised.
            self.now += 180
            return
        finally:
            self.cancels_in_a_pass = 0
            if failures:  # Its request may have reached the store all the same.
                self.cancelled = {master for master in self.cancelled if (run, master) in self.asked}
        if not failures:
            self.heard |= set(self.answered)
            self.note_requests(report)
        self.count(report)
        self.now += report.retry_after
        if not report.retry_after:
            self.runs.remove(entry)

    def note_requests(self, report):
        masters = {result.cluster for result in report.results}
        self.cancelled -= {master for master in masters if (report.run, master) not in self.asked}
        self.asked |= {(report.run, master) for master in masters}
        if not report.retry_after:
            self.check_that_the_work_has_ended(masters)

    def count(self, report):
        for result in report.results:
            for action in result.actions:
                kind = f"{action.action} (weak)" if action.weak else action.action
                self.tally[f"{kind}: {action.outcome}"] += 1
                if action.data.get("denied"):
                    self.tally[f"{kind} with a denied key"] += 1
                    if action.weak:
                        raise Violation(f"the name {action.target} is to be freed for a denied key on weak evidence")
            if "a wake-up follows" in result.message and not result.cluster:
                self.tally["a wake-up for a termination"] += 1
            self.tally.update(group for group, names in result.groups.items() if names)
            if any("may be connected" in skip.reason for skip in result.skipped):
                self.tally["kept for a master's sake"] += 1

    def play(self, runs):
        for number in range(runs):
            for _ in range(self.random.randint(1, 3)):
                self.change()
            self.elapse()
            self.mend_witnesses()
            if number == 1:  # The seeds take the faults in turn, so that chance leaves none out.
                faults = self.witness_faults()
                self.break_witness(*faults[self.seed % len(faults)])
            elif self.random.random() < 0.4:
                self.break_witness(*self.random.choice(self.witness_faults()))
            self.start_run()
            for _ in range(40):
                if not self.runs:
                    break
                self.take_a_pass()
                self.interfere()

    def interfere(self):
        chance = self.random.random()
        if chance < 0.04:
            self.change()
        elif chance < 0.06:
            self.break_witness(*self.random.choice(self.witness_faults()))
        elif chance < 0.09:
            self.mend_witnesses()
        elif chance < 0.10:
            self.elapse()
        elif chance < 0.11:
            self.start_run()
        elif chance < 0.13:
            self.pause_for_a_while()
        elif chance < 0.135 or (chance < 0.2 and any(row["phase"] != "pinging" for row in self.under_way())):
            self.cancel_something()  # The other phases are short, so they get a greater chance.
        elif chance < 0.4 and (rare := [row for row in self.under_way() if row["phase"] in ("acting", "unreachable")]):
            self.cancel_something(rare[0]["cluster"])  # These two are the rarest.

    def finish_the_runs(self):
        """With the witnesses as broken as they are."""
        self.store_faults = 0
        for _ in range(500):
            self.take_a_pass()
        if self.runs:
            raise Violation(f"a run does not end: {self.under_way()}")

    def sweep(self, between=lambda report: None, **request):
        self.asked_at = self.now
        self.cancelled = set()
        reports = self.wake(self.config, between, **request)
        for report in reports:
            self.count(report)
        return reports

    def sweep_with_fault(self, fault, first_pass, passes):
        """The witness fails for a number of passes."""
        numbers = itertools.count()

        def before_a_pass(report=None):
            self.mend_witnesses()
            if fault and first_pass <= next(numbers) < first_pass + passes:
                self.break_witness(*fault)

        before_a_pass()
        self.sweep(before_a_pass)

    def calm(self):
        """With no more faults, sweeps and approvals must clear every dead key.

        A dead key whose address went to another instance is kept while that lives and is silent, so such instances
        are replaced first. EC2 cannot speak for a key that ever answered from premises, or
        that never answered and has a plain name.
        """
        self.finish_the_runs()
        self.mend_witnesses()
        for minion in self.living():
            address = minion.machine.address
            if minion.machine.on_ec2 and any(m.address == address for m in self.machines if m.state == "terminated"):
                self.terminate(minion.machine)
        vouching = [self.add(f"vouches-for-{master.machine.id[-4:]}", master=master) for master in self.masters]
        for _ in range(2):
            self.now += GRACE
            reports = self.sweep()
        if any(report.status == "refused" for report in reports):
            self.sweep(approve=reports[0].run)
        self.check_that_the_work_has_ended({result.cluster for result in reports[-1].results})
        heard_from = {minion: [m for who, m in self.heard if who is minion] for minion in self.minions}
        for minion, machines in heard_from.items():
            on_ec2 = machines and all(machine.on_ec2 for machine in (*machines, minion.machine))
            left = [master for master in self.masters if master.keys.get(minion.name) == minion.key]
            left = [master for master in left if minion.name not in master.denied]
            if minion.machine.state == "terminated" and on_ec2 and left and minion not in self.once_on_premises:
                raise Violation(f"the dead key of {minion.name} is still accepted")
        if not all(minion.connected for minion in vouching):
            raise Violation("a live key went")


def simulate(seeds, runs, skews=SKEWS):
    tally = Counter()
    for seed in seeds:
        tally += play_out(Simulation(seed, skews), runs, f"seed {seed}")
    return tally


def harm_by_fault(seed, runs):
    """From one world and store: the deletions and restarts with no fault (under None), and with each.

    The cap is lifted, because it refuses a long list whole and lets a part of it pass.
    """
    start = Simulation(seed)
    start.play(runs)
    start.mend_witnesses()
    # An EC2 that lags can still place an old answer on a host that has just died, and so know more than one that does
    # not. This sweep places those answers first.
    start.config = start.configured(opt_ins=False)
    start.sweep()
    start.now += 2 * GRACE
    for _ in range(4):
        start.change()
    start.now += start.random.choice((5, 2 * LAG))
    start.config = start.configured(limits={"count": 1000})
    for record in (start.deleted, start.restarted, start.pings):
        record.clear()
    harm = {}
    for fault in (None, *start.witness_faults()):
        world = copy.deepcopy(start)
        first_pass = start.random.choice((0, 0, 1, 4, 8))
        passes = start.random.choice((1, 4, 1000, 1000))
        try:
            world.sweep_with_fault(fault, first_pass, passes)
            if not fault:  # A fault can change which master restarts a minion, and so which has a second wake-up.
                world.sweep()
        except Violation as violation:
            raise AssertionError(f"seed {seed}, with {fault}: {violation}") from violation
        harm[fault] = {("delete", *deleted) for deleted in world.deleted} | {("restart", i) for i in world.restarted}
    return harm
