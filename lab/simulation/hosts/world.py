"""Hosts, EC2, and what Consul and Nomad believe. Like the real ones, their APIs remove whatever they are told to."""

from dataclasses import dataclass, field
from ipaddress import IPv4Network
from itertools import count

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance, Interface, Subnet


class Violation(BaseException):
    """A broken invariant. No handler in the product catches it."""


@dataclass(eq=False)
class Host:
    number: int
    kind: str
    """consul-server, consul-client, nomad-server or nomad-client."""
    name: str
    address: str
    since: float
    carries: bool = False
    state: str = "running"
    ended: float = 0
    cut_off: bool = False
    leaving: bool = False
    """Auto Scaling has announced its end, so nomad-drain may take it out while it lives."""

    @property
    def instance(self):
        return f"i-{self.number:017x}" if self.address.startswith("10.0.") else ""

    @property
    def node(self):
        return f"node-{self.number}"

    @property
    def up(self):
        return self.state == "running" and not self.cut_off


@dataclass
class Entry:
    """A cluster's belief about a host, which lags behind the truth."""

    host: Host
    status: str = "alive"
    changed: float = 0


@dataclass
class Raft:
    world: "World"
    members: dict = field(default_factory=dict)
    peers: list = field(default_factory=list)

    @property
    def leader(self):
        up = [host for host in self.peers if host.up]
        return up[0] if len(up) > len(self.peers) // 2 else None

    def force_leave(self, name, prune):
        if (entry := self.members.get(name)) is None:
            return
        if prune:
            self.world.removing(entry.host, "pruned")
            del self.members[name]
            self.unseat(entry.host)
        elif not entry.host.up:
            self.world.removing(entry.host, "told to leave")
            entry.status = "left"

    def unseat(self, host):
        if host in self.peers and self.leader:
            self.world.removing(host, "taken out of raft")
            self.peers.remove(host)
            # No API removes a peer on a condition, so a voter that fails during the invocation is not held against it.
            counted_on = [peer for peer in self.peers if peer.up or peer in self.world.up_when_invoked]
            if len(counted_on) <= len(self.peers) // 2:
                raise Violation(f"taking {host} out of raft cost the quorum")

    def operator(self, method, path, query):
        if path == "status/leader":
            return f"{self.leader.address}:1" if self.leader else ""
        if path == "status/peers":
            return [f"{host.address}:1" for host in self.peers]
        if not self.leader:
            raise RemoteError("No cluster leader", status=500)
        if path == "operator/raft/peer":
            return [self.unseat(host) for host in list(self.peers) if host.node == query["id"]]
        if path == "operator/raft/transfer-leadership":
            return self.peers.sort(key=lambda host: host.node != query["id"])
        assert method == "get" and path in ("operator/raft/configuration", "operator/autopilot/health"), path
        same = {"Voter": True}
        return {
            "Servers": [
                same
                | {"ID": host.node, "Address": f"{host.address}:1", "Leader": host is self.leader, "Healthy": host.up}
                for host in self.peers
            ]
        }


class World:
    def __init__(self, now):
        self.now, self.hosts, self._numbers = now, [], count(1)
        self.consul_raft, self.nomad_raft = Raft(self), Raft(self)
        self.catalog, self.clients = {}, {}
        self.wrong_account, self.removed, self.up_when_invoked = False, 0, set()

    def removing(self, host, how):
        if host.state != "terminated" and not host.leaving:
            raise Violation(f"{host} was {how}")
        self.removed += 1

    def raft(self, kind):
        return self.consul_raft if kind.startswith("consul") else self.nomad_raft

    def launch(self, kind, address, name, carries=False):
        host = Host(next(self._numbers), kind, name, address, self.now, carries)
        self.hosts.append(host)
        if kind == "nomad-client":
            self.clients[host.node] = Entry(host)
            return host
        self.raft(kind).members[name] = Entry(host)
        if kind.startswith("consul"):
            self.catalog[name] = Entry(host)
        if kind.endswith("server"):
            self.raft(kind).peers.append(host)
        return host

    def entries(self):
        tables = (self.consul_raft.members, self.nomad_raft.members, self.catalog, self.clients)
        return [entry for table in tables for entry in table.values()]

    def listed(self):
        return {entry.host for entry in self.entries()} | {*self.consul_raft.peers, *self.nomad_raft.peers}

    def notice(self, which=lambda entry: True):
        for entry in self.entries():
            if (entry.status == "alive") != entry.host.up and which(entry):
                entry.status, entry.changed = "alive" if entry.host.up else "failed", self.now

    def consul(self, method, path, body, query):
        def node(entry):
            host = entry.host
            meta = {"instance-id": host.instance} if host.carries else {}
            return {
                "Node": host.name,
                "ID": host.node,
                "Address": host.address,
                "Meta": meta,
                "ModifyIndex": host.number,
            }

        def serf(entry):
            status = "passing" if entry.status == "alive" else "critical"
            return {"Node": entry.host.name, "CheckID": "serfHealth", "Status": status, "ModifyIndex": entry.changed}

        route, _, name = path.rpartition("/")
        entry = self.catalog.get(name)
        if path == "agent/members":
            codes = {"alive": 1, "left": 3, "failed": 4}
            members = self.consul_raft.members.items()
            return [
                {"Name": n, "Addr": e.host.address, "Status": codes[e.status], "Tags": {"id": e.host.node}}
                for n, e in members
            ]
        if route == "agent/force-leave":
            return self.consul_raft.force_leave(name, "prune" in query)
        if path == "internal/acl/authorize":
            return [{"Allow": True}]
        if route == "status" or route.startswith("operator") or not self.consul_raft.leader:
            return self.consul_raft.operator(method, path, query)
        if path == "txn":
            wanted = body[-1]["Node"]["Node"]
            if (entry := self.catalog.get(wanted["Node"])) is None or entry.host.number != wanted["ModifyIndex"]:
                return {"Errors": [{"OpIndex": 0, "What": "stale"}]}
            self.removing(self.catalog.pop(wanted["Node"]).host, "deleted from the catalog")
            return {}
        return {
            "catalog/nodes": lambda: list(map(node, self.catalog.values())),
            "health/state/critical": lambda: [serf(e) for e in self.catalog.values() if e.status != "alive"],
            f"catalog/node/{name}": lambda: entry and {"Node": node(entry), "Services": {}},
            f"health/node/{name}": lambda: [serf(entry)] if entry else [],
        }[path]()

    def nomad(self, method, path, body, query):
        def node(entry):
            host = entry.host
            return {
                "ID": host.node,
                "Name": host.name,
                "Address": host.address,
                "Status": "ready" if entry.status == "alive" else "down",
                "StatusUpdatedAt": entry.changed,
                "Attributes": {"unique.platform.aws.instance-id": host.instance} if host.carries else {},
            }

        if path == "agent/members":
            tags = {"region": "r", "build": "1.9.0"}
            members = [
                {"Name": name, "Addr": e.host.address, "Status": e.status, "Tags": tags | {"id": e.host.node}}
                for name, e in self.nomad_raft.members.items()
            ]
            return {"ServerRegion": "r", "Members": members}
        if path == "agent/force-leave":
            return self.nomad_raft.force_leave(query["node"], "prune" in query)
        if path.rpartition("/")[2] in ("services", "volumes", "allocations"):
            return []
        if not path.startswith("node") or not self.nomad_raft.leader:
            answer = self.nomad_raft.operator(method, path, query)
            return None if method == "delete" else answer
        if path == "nodes":
            return list(map(node, self.clients.values()))
        _, identity, *purge = path.split("/")
        if identity not in self.clients:
            raise RemoteError("node not found", status=500 if purge else 404)
        return self.removing(self.clients.pop(identity).host, "purged") if purge else node(self.clients[identity])

    def _instances(self):
        """A terminated instance has no address, and vanishes after an hour."""
        for host in () if self.wrong_account else self.hosts:
            if host.instance and not (host.state == "terminated" and self.now - host.ended > 3600):
                yield Instance(
                    host.instance, host.state, "" if host.state == "terminated" else host.address, host.since
                )

    def by_id(self, ids):
        return [instance for instance in self._instances() if instance.id in ids]

    def by_address(self, addresses):
        return [instance for instance in self._instances() if instance.address and instance.address in addresses]

    def subnets(self):
        return [Subnet(IPv4Network("10.0.0.0/16"), "vpc", "account")]

    def interfaces(self):
        return {
            i.address: [Interface(f"eni-{i.id}", "vpc", "account", i.since)] for i in self._instances() if i.address
        }
