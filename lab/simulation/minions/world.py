"""Machines, EC2, SSM, Salt masters and minions. Like the real ones, they delete and restart whatever they are told to.

The real engine, `salt-wake` and adapters run on top, through `World.one_pass`.
"""

import base64
import hashlib
import json
import zlib
from dataclasses import dataclass, field
from ipaddress import IPv4Network

from fleetmend.app.runner import run_pass
from fleetmend.app.unfinished import running
from fleetmend.core.config import Config
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance, Interface, Subnet
from fleetmend.core.model import MAX_FAILURES, Request, new_run
from fleetmend.core.state import Pause
from fleetmend.core.values import stamp
from lab.simulation.context import context_over
from lab.simulation.hosts.run import MemoryStore
from lab.simulation.hosts.world import Violation

LEASE = 180
LAG = 120
"""How many seconds a lagging EC2 is behind."""
SSM_PATIENCE = 25
MASTER_TAGS = {"fleetmend:salt": "master"}


@dataclass(eq=False)
class Machine:
    """An instance, or a host on premises if its address is outside 10.0.0.0/16."""

    id: str
    address: str
    since: float
    tags: dict = field(default_factory=dict)
    state: str = "running"
    ended: float = 0

    @property
    def on_ec2(self):
        return self.address.startswith("10.0.")


@dataclass(eq=False)
class Master:
    """A Salt master, and the keys that it accepts by name."""

    machine: Machine
    keys: dict = field(default_factory=dict)
    denied: dict = field(default_factory=dict)
    """The other key that it was last offered under a name."""
    empty_files: set = field(default_factory=set)
    fault: str = ""
    """`offline` for its SSM agent, `down` for Salt, `hangs` for every command, `refuses pings`, or `deaf`."""

    def fingerprint(self, key):
        """It differs between masters, as it does between versions of Salt."""
        return _hash(f"{self.machine.id} {key}")

    def readable(self):
        return {name: key for name, key in self.keys.items() if name not in self.empty_files}


@dataclass(eq=False)
class Minion:
    """A key on a machine. It is connected to one master, or to none."""

    name: str
    key: str
    machine: Machine
    master: Master | None
    connected_at: float
    misses: int = 0
    """How many of the next pings it does not answer."""
    grain: list | None = None
    """The addresses that it reports, unless they are its machine's."""

    @property
    def connected(self):
        return bool(self.master and self.machine.state == "running" and self.master.keys.get(self.name) == self.key)


def _hash(text):
    return hashlib.sha256(text.encode()).hexdigest()[:8]


class Ec2:
    """What EC2 says of the world's machines."""

    FAULTS = ("fails", "lags", "wrong account", "part by id", "part by address", "part of interfaces", "part by tag")

    def __init__(self, world):
        self.world = world
        self.fault = ""

    def _instances(self, cut_short_by=None, *, own=False):
        """A terminated instance has no address and no tags, and vanishes after an hour."""
        if self.fault == "fails":
            raise RemoteError("EC2 is failing")
        then = self.world.now - (LAG if self.fault == "lags" else 0)
        machines = [] if self.fault == "wrong account" and not own else self.world.machines
        if self.fault == cut_short_by:
            machines = machines[::2]
        for machine in machines:
            if not machine.on_ec2 or machine.since > then:
                continue
            if machine.state != "terminated" or machine.ended > then:
                state = "stopped" if machine.state == "stopped" else "running"
                yield Instance(machine.id, state, machine.address, machine.since, machine.tags)
            elif self.world.now - machine.ended < 3600:
                yield Instance(machine.id, "terminated")

    def by_id(self, ids):
        return [found for found in self._instances("part by id") if found.id in ids] if ids else []

    def own(self, ids):
        """It does not go by the configured accounts, so it cannot ask the wrong one."""
        return [found for found in self._instances("part by id", own=True) if found.id in ids] if ids else []

    def by_address(self, addresses):
        listed = self._instances("part by address") if addresses else ()
        return [found for found in listed if found.address and found.address in addresses]

    def select(self, ids, tags):
        if found := [found for found in self._instances("part by tag") if tags.items() <= found.tags.items()]:
            return found
        raise RemoteError(f"no instance has the tags {tags}")

    def subnets(self):
        return [Subnet(IPv4Network("10.0.0.0/16"), "vpc", "account")]

    def interfaces(self):
        held = [found for found in self._instances("part of interfaces") if found.address]
        return {found.address: [Interface(f"eni-{found.id}", "vpc", "account", found.since)] for found in held}


class Ssm:
    """Stands in for the AWS client, and answers as the template's two Salt documents do."""

    def __init__(self, world):
        self.world = world
        self._output = {}

    def pages(self, service, operation, key, Filters):
        offline = {master.machine.id for master in self.world.masters if master.fault == "offline"}
        online = {machine.id for machine in self.world.machines if machine.state == "running"} - offline
        return [{"InstanceId": wanted, "PingStatus": "Online"} for wanted in Filters[0]["Values"] if wanted in online]

    def call(self, service, operation, **arguments):
        if operation == "get_command_invocation":
            return {"Status": "Success", "StandardOutputContent": self._output.pop(arguments["InstanceId"])}
        (instance,) = arguments["InstanceIds"]
        given = arguments["Parameters"]
        if arguments["DocumentName"].endswith("-minion"):
            self.world.restart(instance)
            self._output[instance] = ""
        else:
            argument = json.loads(zlib.decompress(base64.b64decode(given["Argument"][0])))
            answer = self._script(instance, given["Operation"][0], argument)
            text = base64.b64encode(zlib.compress(json.dumps(answer).encode())).decode()
            self._output[instance] = f"{len(text)}\n{text}"
        return {"Command": {"CommandId": "command"}}

    def _script(self, instance, operation, argument):
        master = next(master for master in self.world.masters if master.machine.id == instance)
        self.world.now += SSM_PATIENCE if master.fault == "hangs" else 0.5
        if master.fault in ("offline", "hangs") or (master.fault in ("down", "refuses pings") and operation == "ping"):
            raise RemoteError(f"{instance}: {master.fault}")
        if operation == "ping":
            return self.world.ping(master, argument["ids"], argument["timeout"])
        if operation == "keys":
            self.world.while_listing()
        keys = master.readable()
        if operation == "delete":
            for name in sorted(argument.keys() & keys.keys()):
                fingerprint, denied = argument[name] if isinstance(argument[name], list) else (argument[name], None)
                if fingerprint == master.fingerprint(keys[name]):
                    self.world.delete(master, name)
                    if name in master.denied and denied == _hash(master.denied[name]):
                        del master.denied[name]
            return {name: master.fingerprint(key) for name, key in master.keys.items() if name in argument}
        fingerprints = {name: master.fingerprint(key) for name, key in keys.items()}
        listing = {"keys": fingerprints, "rotating": False, "running": master.fault != "down", "version": "3008"}
        details = {
            "bad_keys": [[name, "accepted", "it is empty"] for name in sorted(master.empty_files & master.keys.keys())],
            "digests": [_hash(keys[name]) for name in sorted(keys)],
            "denied": {name: _hash(key) for name, key in master.denied.items()},
        }
        return listing | details if argument else listing


class World:
    """The truth, the store and the clock, and a record of what was done to the minions."""

    def __init__(self, masters=1):
        self.now = 1.8e9
        self.store = MemoryStore()
        self.machines = []
        self.minions = []
        self.ec2 = Ec2(self)
        self.ssm = Ssm(self)
        self.masters = [Master(self.launch(tags=dict(MASTER_TAGS))) for _ in range(masters)]
        self.now += 2 * LAG
        self.deleted = []
        """Each deletion's master and name."""
        self.restarted = []
        """Each restart's instance."""
        self.pings = []
        """Each ping's master, names and end."""
        self.answered = []
        """Each minion that answered, with the machine that it was on."""
        self.caller_skew = 0
        """How far ahead the clock is that dates the run ids."""
        self.at_work = ""
        """The master whose wake-up the engine has last turned to."""

    def launch(self, address=None, tags=None):
        number = len(self.machines) + 1
        address = address or f"10.0.{number // 250}.{number % 250 + 1}"
        self.machines.append(Machine(f"i-{number:017x}", address, self.now, tags or {}))
        return self.machines[-1]

    def terminate(self, machine):
        machine.state, machine.ended = "terminated", self.now

    def add(self, name, machine=None, master=None, accepted_by=None):
        """`{id}` and `{ip}` in the name stand for its machine's. By default, every master accepts its key."""
        machine = machine or self.launch()
        name = name.format(id=machine.id, ip=f"ip-{machine.address.replace('.', '-')}")
        minion = Minion(
            name=name,
            key=f"key-{len(self.minions)}",
            machine=machine,
            master=master or self.masters[0],
            connected_at=self.now,
        )
        for accepting in accepted_by or self.masters:
            accepting.keys[name] = minion.key
        self.minions.append(minion)
        return minion

    def offer_another_key(self, name):
        """As a rebuilt host or a clone does. Its minion is denied, and exits."""
        for master in self.masters:
            if name in master.keys:
                master.denied[name] = f"denied-{self.now}"

    def move(self, minion, address=None):
        """Its machine is terminated, and a new one starts with its name and key."""
        if minion.machine.state != "terminated":
            self.terminate(minion.machine)
        self.now += 1
        minion.machine, minion.connected_at = self.launch(address), self.now

    def ping(self, master, names, timeout):
        answers = {}
        wanted = set() if master.fault == "deaf" else set(names)
        for minion in self.minions:
            if minion.name in wanted and minion.master is master and minion.connected:
                if minion.misses:
                    minion.misses -= 1
                    continue
                answers[minion.name] = ["127.0.0.1", minion.machine.address] if minion.grain is None else minion.grain
                self.answered.append((minion, minion.machine))
        if len(answers) < len(names):
            self.now += timeout
        self.pings.append((master, names, self.now))
        return answers

    def delete(self, master, name):
        del master.keys[name]
        self.deleted.append((master.machine.id, name))

    def restart(self, instance):
        self.restarted.append(instance)

    def while_listing(self):
        """What happens in the middle of a pass, while a master lists its keys."""

    def pause(self):
        Pause(self.store).set("by an operator", stamp(self.now))

    def resume(self):
        Pause(self.store).clear()

    def under_way(self):
        """What `fleetmend status` lists as running."""
        return running(self.store)

    def cancel(self, config, row):
        """One pass of `fleetmend cancel`, for a row of `under_way`."""
        at_work = self.at_work
        request = Request(mode="apply", cancel=row["run"], cluster=row["cluster"])
        report = self.one_pass(config, request, self.new_run())
        self.at_work = at_work
        return report

    def new_run(self):
        return new_run(self.now + self.caller_skew)

    def _note_progress(self, message):
        self.at_work = message.removeprefix("salt-wake/").partition(":")[0]

    def one_pass(self, config, request, run, store=None):
        context = context_over(
            config,
            store or self.store,
            aws=self.ssm,
            provider=self.ec2,
            clock=lambda: self.now,
            progress=self._note_progress,
        )
        lease_ends = self.now + LEASE
        report = run_pass(context, ["salt-wake"], request, run, lease_ends)
        if self.now > lease_ends:
            raise Violation(f"a pass outlived its lease by {self.now - lease_ends} s")
        if bug := next((result.message for result in report.results if "unexpected" in result.message), None):
            raise Violation(bug)
        return report

    def wake(self, config: Config, between=lambda report: None, **request):
        """A whole run, driven as the state machine drives it. Returns each pass's report."""
        self.now += 2
        return self.go_on(config, Request(**{"mode": "apply"} | request), self.new_run(), between)

    def go_on(self, config, asked, run, between=lambda report: None):
        """The rest of a run."""
        reports = []
        failures = 0
        while len(reports) < 500:
            reports.append(report := self.one_pass(config, asked, run))
            failures = failures + 1 if all(r.status == "failed" for r in report.results if r.retry_after) else 0
            if not report.retry_after or failures > MAX_FAILURES:
                return reports
            self.now += report.retry_after
            between(report)
        raise Violation(f"the run does not end: {report.why}")
