"""Plans the next step of a Nomad roll.

A group has a surplus while it is larger than the roll found it. Going forward, the surplus replaces the old hosts.
After a failure, the same steps shed the surplus itself.

In the state, `sizes` is what the roll found, `marked` the nodes that it made ineligible, `batch` the hosts that are
leaving, with the `jobs` that they ran, and `gone` those that it has terminated and not yet cleaned up after.
`retired` has the names and ids of the servers that it took out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fleetmend.core.config import RollSettings
from fleetmend.core.model import Action, Json, Plan
from fleetmend.core.values import chunks
from fleetmend.fixes.nomad_leaving import Cluster, Host, drain, eligibility, shortfall
from fleetmend.systems.autoscaling import Group
from fleetmend.systems.gossip import nodes_of


@dataclass
class Seen:
    now: float
    state: Json
    groups: Sequence[Group]
    cluster: Cluster
    running: dict[str, tuple[int, int]] = field(default_factory=dict)
    nodes: dict[str, Json | None] = field(default_factory=dict)
    """The nodes of `gone`, and after a failure those of `marked`."""
    lingering: Sequence[str] = ()
    """Instances of `gone` that EC2 does not yet call terminated."""

    def hosts(self, ids: Sequence[str]) -> list[Host]:
        return [self.cluster.hosts[instance] for instance in ids if instance in self.cluster.hosts]

    def old(self, group: Group) -> list[Host]:
        hosts = [host for host in self.hosts(group.stale) if not host.exempt]
        return sorted(hosts, key=self.cluster.leads)

    def server_groups(self) -> list[Group]:
        """The leader's comes last."""
        groups = [group for group in self.groups if self.state["sizes"][group.name]["servers"]]
        return sorted(groups, key=lambda group: any(map(self.cluster.leads, self.old(group))))


def begin(seen: Seen) -> Json:
    sizes = {
        group.name: {
            "desired": group.desired,
            "maximum": group.maximum,
            "instances": group.instances,
            "servers": any(host.server for host in seen.hosts(group.instances)),
            "clients": any(host.node for host in seen.hosts(group.instances)),
        }
        for group in seen.groups
    }
    return {"sizes": sizes, "marked": [], "batch": [], "gone": {}, "retired": {}, "replaced": 0}


def preview(seen: Seen, settings: RollSettings) -> Iterator[Action]:
    servers = seen.server_groups()
    for group in servers:
        for host in seen.old(group):
            role = "the leader, so it hands over first" if seen.cluster.leads(host) else "a follower"
            yield Action("replace-server", host.name, f"{role}; {group.name} grows by one first", host=host.instance.id)
    clients = [(group, host) for group in seen.groups if group not in servers for host in seen.old(group)]
    for number, batch in enumerate(chunks(clients, settings.batch), 1):
        for group, host in batch:
            why = f"batch {number}; {group.name} grows by {len(seen.old(group))} first"
            yield Action("replace-client", host.name, why, host=host.instance.id)


class Steps:
    def __init__(self, seen: Seen, settings: RollSettings) -> None:
        self.seen, self.settings, self.state, self.cluster = seen, settings, seen.state, seen.cluster

    def next(self) -> Plan | None:
        """None when nothing remains."""
        plan = self._terminate_again() or self._restore() or self._clean_up() or self._leave() or self._groups()
        if plan is None and self.state["gone"]:
            return Plan(state=self.state).wait(2, "waiting for Nomad to notice the terminated hosts")
        return plan or self._prune_again()

    def _prune_again(self) -> Plan | None:
        """A server that joins before gossip has noticed a death learns of the dead one, though the rest pruned it."""
        for name, server in self.state["retired"].items() if self.cluster.prunes else ():
            member = self.cluster.members.get(name)
            if member and member.id != server:
                continue
            if member and any(member is host.server for host in self.cluster.hosts.values()):
                continue  # The roll stopped before it terminated this one.
            if member and member.alive:
                return Plan(state=self.state).wait(2, f"waiting for Nomad to notice that {name} is gone")
            voter = server if server in self.cluster.quorum.voters else ""
            return self._do([Action("prune-server", name, "a newer server may still list it", voter=voter)])
        return None

    def _do(self, actions: list[Action], **changes: object) -> Plan:
        plan = Plan(actions, quorum=self.cluster.quorum, state=self.state | changes)
        return plan.wait(1, f"{actions[0].action} {actions[0].target}" if actions else "choosing the next step")

    def _wait(self, why: str, limit: float, failure: str, progress: object = None) -> Plan:
        """The time starts again whenever the reason or the progress changes."""
        sign, timer = f"{why} {progress} {self.state['replaced']}", self.state.get("timer") or {}
        if timer.get("sign") != sign:
            return Plan(state=self.state | {"timer": {"sign": sign, "since": self.seen.now}}).wait(2, why)
        if self.seen.now - timer["since"] < limit:
            return Plan().wait(2, why)
        # A failure while backing out leaves the surplus where it is.
        outcome = {"stuck": failure} if self.state.get("failure") else {"failure": failure}
        return self._do([], **outcome, undo=True, batch=[], jobs=None, timer=None)

    def _terminate_again(self) -> Plan | None:
        """The intent to terminate is stored first, so a crash can leave it undone."""
        left = [i for group in self.seen.groups for i in group.instances if i in self.state["gone"]]
        return self._do([_terminate(host) for host in self.seen.hosts(left)]) if left else None

    def _restore(self) -> Plan | None:
        if not self.state.get("undo"):
            return None
        nodes = filter(None, (self.seen.nodes[node] for node in self.state["marked"]))
        actions = [
            eligibility(node, True, "the roll has stopped")
            for node in nodes
            if node["SchedulingEligibility"] != "eligible"
        ]
        return self._do(actions) if actions else self._do([], undo=False, marked=[])

    def _clean_up(self) -> Plan | None:
        """Both witnesses still speak first. A server is waited for; a client is not."""
        gone, actions, pending = dict(self.state["gone"]), list[Action](), ""
        servers = {node.id: node for node in nodes_of(self.cluster.members, self.cluster.peers)}
        for instance, was in self.state["gone"].items():
            node, server = self.seen.nodes.get(was["node"]), servers.get(was["server"])
            if server and not self.cluster.prunes and server.status == "left" and "peer" not in server.data:
                server = None
            ended, why = instance not in self.seen.lingering, f"the roll terminated {instance}"
            if not node and not server and ended:
                del gone[instance]
            elif server and ended and not server.alive:
                voter = server.id if server.voter else ""
                return self._do(
                    [Action("remove-server", server.name, why, voter=voter, host=instance, data=server.data)]
                )
            elif server:
                pending = server.name
            elif node and ended and node["Status"] in ("down", "disconnected"):
                actions.append(Action("purge-node", node["Name"], why, host=instance, data={"node": node}))
        if actions:
            return self._do(actions)
        self.state = self.state | {"gone": gone}
        return (
            Plan(state=self.state).wait(2, f"waiting for Nomad to notice that {pending} is gone") if pending else None
        )

    def _leave(self) -> Plan | None:
        """The hosts of the batch are drained, then retired, then terminated."""
        hosts, state = self.seen.hosts(self.state["batch"]), self.state
        if not hosts:
            return None
        if state.get("jobs") is None:
            self.state = state = state | {"jobs": {job: running for job, (running, _) in self.seen.running.items()}}
        loaded = [host for host in hosts if host.ready and host.allocations]
        if fresh := [host for host in loaded if host.node and not host.node["Drain"]]:
            return self._do([drain(host, "it is being replaced", 0) for host in fresh])
        count, short = sum(len(host.allocations) for host in loaded), shortfall(state["jobs"], self.seen.running)
        if short:
            failure = f"work cannot be placed: {', '.join(short[:3])} stays below its count"
            return self._wait(f"waiting for {short[0]} to run elsewhere", self.settings.place_timeout, failure, count)
        if loaded:
            failure = f"{loaded[0].name} did not drain"
            return self._wait(f"{count} allocations have yet to move", self.settings.drain_timeout, failure)
        if waiting := self._busy(self.seen.groups):
            return waiting
        old = [host.server.id for group in self.seen.groups for host in self.seen.old(group) if host.server]
        for host in hosts:
            if action := self.cluster.retirement(host, old, not state.get("no_transfer")):
                return self._do([action], retired=state["retired"] | {action.target: action.voter})
            if self.cluster.seats(host):
                why = f"{host.name} is silent in gossip but has a seat in raft"
                return self._wait(why, self.settings.join_timeout, why)
        gone = {h.instance.id: {"node": (h.node or {}).get("ID"), "server": h.server and h.server.id} for h in hosts}
        changes = {
            "gone": state["gone"] | gone,
            "replaced": state["replaced"] + len(hosts) * (not state.get("failure")),
        }
        return self._do([_terminate(host) for host in hosts], batch=[], jobs=None, **changes)

    def _groups(self) -> Plan | None:
        """Servers go group by group. Clients of all groups go together, so that no work moves to an old one."""
        servers = self.seen.server_groups()
        clients = [group for group in self.seen.groups if group not in servers]
        for stage in (*([group] for group in sorted(servers, key=lambda group: self._surplus(group) <= 0)), clients):
            forward = not self.state.get("failure") and any(map(self.seen.old, stage))
            if plan := self._replace(stage) if forward else self._shed(stage):
                return plan
        return None

    def _surplus(self, group: Group) -> int:
        return int(group.desired - self.state["sizes"][group.name]["desired"])

    def _busy(self, groups: Sequence[Group]) -> Plan | None:
        return next((Plan(state=self.state).wait(2, f"{g.name} is busy: {g.busy}") for g in groups if g.busy), None)

    def _joined(self, group: Group, host: Host | None) -> bool:
        kinds = self.state["sizes"][group.name]
        voting = host and host.server and self.cluster.quorum.voters.get(host.server.id)
        return bool(host and (voting or not kinds["servers"]) and (host.ready or not kinds["clients"]))

    def _replace(self, stage: Sequence[Group]) -> Plan:
        for group in stage:
            size, old = self.state["sizes"][group.name], self.seen.old(group)
            wanted = size["desired"] + (min(len(old), 1) if size["servers"] else len(old))
            if group.desired < wanted:
                return self._busy([group]) or self._do(
                    [_resize(group, wanted, max(group.maximum, wanted), "room for replacements")]
                )
        for group in stage:
            new = [instance for instance in group.instances if instance not in group.stale]
            absent = [instance for instance in new if not self._joined(group, self.cluster.hosts.get(instance))]
            if absent or len(group.instances) < group.desired:
                who = absent[0] if absent else f"a new instance of {group.name}"
                return self._wait(f"waiting for {who} to join", self.settings.join_timeout, f"{who} never joined")
        old = [host for group in stage for host in self.seen.old(group)]
        count = 1 if any(host.server for host in old) else self.settings.batch
        return self._busy(stage) or self._choose(old, old[:count], "it is on an old launch template")

    def _shed(self, stage: Sequence[Group]) -> Plan | None:
        for group in stage:
            size, surplus = self.state["sizes"][group.name], self._surplus(group)
            added = [host for host in self.seen.hosts(group.instances) if host.instance.id not in size["instances"]]
            unlaunched = min(surplus, group.desired - len(group.instances))
            if unlaunched > 0:
                return self._do([_resize(group, group.desired - unlaunched, group.maximum, "they were never launched")])
            if surplus > 0 and added and not self.state.get("stuck"):
                added.sort(key=lambda host: (self._joined(group, host), self.cluster.leads(host), -host.instance.since))
                going = added[: 1 if size["servers"] else min(surplus, self.settings.batch)]
                return self._busy([group]) or self._choose(going, going, "the roll added it, and it is not needed")
            if group.maximum != (maximum := max(size["maximum"], group.desired)):
                return self._do([_resize(group, group.desired, maximum, "as the roll found it")])
        return None

    def _choose(self, closing: Sequence[Host], batch: Sequence[Host], why: str) -> Plan:
        open_ = [
            (host, host.node) for host in closing if host.node and host.node["SchedulingEligibility"] == "eligible"
        ]
        if open_:
            marked = sorted({*self.state["marked"], *(node["ID"] for _, node in open_)})
            return self._do([eligibility(node, False, why, host.instance.id) for host, node in open_], marked=marked)
        return self._do([], batch=[host.instance.id for host in batch], jobs=None)


def _resize(group: Group, desired: int, maximum: int, why: str) -> Action:
    data = {"desired": desired, "maximum": maximum}
    return Action("resize-group", group.name, f"to {desired}, of {maximum} at most: {why}", data=data)


def _terminate(host: Host) -> Action:
    return Action("terminate-instance", host.instance.id, "it holds no work and no vote", host=host.instance.id)
