"""A group and its clusters in memory, with the real engine: `Launch(old=[VOTER] * 3, new=CLIENT).step()`."""

from collections import Counter
from dataclasses import replace

from fleetmend.core.config import Config, RaftCluster
from fleetmend.core.engine import Engine
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Hook, Request, new_run
from fleetmend.fixes.lifecycle.join.fix import HostJoin
from fleetmend.fixes.shared.participant import Membership, Participant, View
from fleetmend.fixes.shared.raft import Raft, Seat
from lab.simulation.context import context_over
from lab.simulation.hosts.run import MemoryStore
from tests.unit.builders import NOW

GROUP, TIMEOUT = "web", 900
CLIENT = Membership(name="", is_client=True)
DEAD = Membership(name="", unready="its client is down")


def server(unready="", **seat):
    return Membership(name="", is_server=True, seat=Seat(id="", address="", **seat), unready=unready)


VOTER = server()
BOTH = replace(VOTER, is_client=True)


class Cluster(Participant, View):
    """It is its own view. Of its voters, the first leads unless another says that it does."""

    system, step_types = "nomad", ()

    def __init__(self, name):
        self.config = RaftCluster.model_construct(name=name)
        self.members, self.busy, self.silent = {}, set(), False

    def look(self, instances, *, leaving, shared):
        if self.silent:
            raise RemoteError("no leader")
        return self

    @property
    def raft(self):
        seated = {host: found.seat for host, found in self.members.items() if found.seat}
        seats = [replace(seat, id=host, address=f"address-{host}") for host, seat in seated.items()]
        if seats and not any(seat.leader for seat in seats):
            seats[0] = replace(seats[0], leader=True)
        return Raft(self.system, self.config.name, seats)

    def membership(self, instance):
        seat = self.raft.seat_at([f"address-{instance}"])
        return self.members.get(instance) and replace(self.members[instance], seat=seat)

    def runs_work(self, instance, view):
        return instance in self.busy

    def exit_of(self, instance, *, avoid=(), unable=()):
        raise AssertionError("a join takes no host out")

    def take(self, step):
        raise AssertionError("a join only reads")


class Cloud:
    """Auto Scaling and EC2 for one group."""

    name = "us-east-1"

    def __init__(self):
        self.states, self.tags, self.answers, self.calls = {}, {}, [], Counter()
        self.heartbeat_timeout, self.failing = 600, set()

    def add(self, state):
        host = f"i-{len(self.states):08x}"
        self.states[host], self.tags[host] = state, {"aws:autoscaling:groupName": GROUP}
        return host

    def _count(self, operation):
        self.calls[operation] += 1
        if operation in self.failing:
            raise RemoteError(f"{operation}: Throttling")

    def call(self, service, operation, /, **arguments):
        self._count(operation)
        if operation == "describe_auto_scaling_groups":
            instances = [{"InstanceId": host, "LifecycleState": state} for host, state in self.states.items()]
            return {"AutoScalingGroups": [{"Instances": instances}]}
        if operation == "describe_lifecycle_hooks":
            return {"LifecycleHooks": [{"LifecycleHookName": "join", "HeartbeatTimeout": self.heartbeat_timeout}]}
        host, result = arguments["LifecycleActionToken"].partition("/")[0], arguments["LifecycleActionResult"]
        if self.states[host] != "Pending:Wait":
            raise RemoteError("No active Lifecycle Action found", code="ValidationError")
        self.answers.append(result)
        self.states[host] = "InService" if result == "CONTINUE" else "Terminated"
        return {}

    def own(self, ids):
        self._count("describe_instances")
        return [Instance(host, "running", f"address-{host}", tags=self.tags[host]) for host in ids if host in self.tags]

    def by_address(self, addresses):
        self._count("by_address")
        return []


class Launch:
    """`old` and `new` are what the hosts are in the cluster `one`. The cluster `two` knows none of them."""

    def __init__(self, old=(CLIENT,), new=None, old_state="InService", abandon=False, **config):
        self.now, self.store, self.cloud = NOW, MemoryStore(), Cloud()
        self.config = Config(join={"timeout": TIMEOUT, "abandon": abandon}, **config)
        self.one, self.two = Cluster("one"), Cluster("two")
        self.old = [self.cloud.add(old_state) for _ in old]
        self.one.members = {host: membership for host, membership in zip(self.old, old, strict=True) if membership}
        self.launch()
        if new:
            self.one.members[self.host] = new

    def launch(self):
        """From now on, `step` is about this new host."""
        self.host, self.run = self.cloud.add("Pending:Wait"), new_run(self.now)
        hook = Hook(transition="launch", group=GROUP, name="join", token=self.host)
        event = {"hook": hook, "notice": "launching", "noticed": self.now, "trigger": "event"}
        self.request = Request(mode="apply", instance_ids=[self.host], **event)

    def step(self, after=0, run=None, **changes):
        """One pass, `after` seconds later. `changes` are to the event's request."""
        self.now += after
        run, request = run or self.run, self.request.model_copy(update=changes)
        context = context_over(
            self.config, self.store, clock=lambda: self.now, provider=self.cloud, aws=self.cloud, run_id=run
        )
        fix = HostJoin([self.one, self.two], request.instance_ids[0], context, request)
        (result,) = Engine(self.config, self.store, self.now + 180, context.clock).run(run, request, [fix]).results
        return result

    def by_hand(self, after=0, run=None, **changes):
        person = {"hook": None, "notice": None, "noticed": None, "trigger": "person"}
        return self.step(after, run or new_run(self.now), **person | changes)

    def until_overdue(self):
        self.step()
        return self.step(TIMEOUT)
