"""Nomad's and Consul's HTTP APIs, as far as a drain or a roll needs them. The judge sees each write."""

from urllib.parse import urlsplit

from fleetmend.core.errors import RemoteError
from fleetmend.core.values import stamp
from lab.simulation.hosts.world import Violation

_CONSUL_STATUSES = {"alive": 1, "left": 3, "failed": 4}


def _rejected(status, text):
    return RemoteError(f"HTTP {status} {text}", status=status)


class _Servers:
    """What the two APIs share."""

    def __init__(self, world, raft, port):
        self.world = world
        self.raft = raft
        self.port = port

    def _address(self, server):
        return f"{server.host.address}:{self.port}" if server else ""

    def _reach(self, url):
        """The server at this address, or None for the load balancer."""
        address = urlsplit(url).hostname
        if self.world.is_out(self.raft.system):
            raise RemoteError("connection refused", code="unreachable")
        if address in (None, "nomad", "consul"):
            return None
        found = next((server for server in self.raft.servers.values() if server.host.address == address), None)
        if not (found and found.up and self.world.setup.servers_in_reach):
            raise RemoteError("timed out", code="unreachable")
        return found

    def _leader_known_to(self, server):
        return self._address(self.raft.leader) if server is None or server.seat else ""

    def _need_leader(self):
        if not self.raft.leader:
            raise _rejected(500, "No cluster leader")

    def _peers(self):
        return [self._address(server) for server in self.raft.seated]

    def _seats(self):
        leader = self.raft.leader
        return {
            "Servers": [
                {
                    "ID": server.id,
                    "Address": self._address(server),
                    "Voter": server.seat == "voter",
                    "Leader": server is leader,
                    "Healthy": self.raft.healthy(server),
                }
                for server in self.raft.seated
            ]
        }


class ConsulApi(_Servers):
    """Neither fix may write to it."""

    def __init__(self, world):
        super().__init__(world, world.consul, 8300)

    def call(self, method, path, url):
        server = self._reach(url)
        match method, path:
            case "get", "status/leader":
                return self._leader_known_to(server)
            case "get", "status/peers":
                return self._peers()
            case "get", "agent/members":
                return [
                    {"Name": s.name, "Addr": s.host.address, "Status": _CONSUL_STATUSES[s.status], "Tags": {"id": s.id}}
                    for s in self.raft.servers.values()
                    if s.status
                ]
            case "get", "operator/raft/configuration" | "operator/autopilot/health":
                self._need_leader()
                return self._seats()
        raise Violation(f"the simulated Consul has no {method} {path}")


class NomadApi(_Servers):
    """One region."""

    def __init__(self, world, judge):
        super().__init__(world, world.nomad, 4647)
        self.judge = judge
        self.scheduler = world.scheduler
        self.version = "1.3.14" if world.setup.old_nomad else "1.11.3"

    def call(self, method, path, body, via, query):
        server = self._reach(via)
        match method, *path:
            case "get", "status", "leader":
                return self._leader_known_to(server)
            case "get", "status", "peers":
                return self._peers()
            case "get", "agent", "members":
                members = [self._member(server) for server in self.raft.servers.values() if server.status]
                return {"ServerRegion": "global", "Members": members}
            case "put", "agent", "force-leave":
                return self._force_leave(query["node"], prune="prune" in query and not self.world.setup.old_nomad)
        self._need_leader()
        match method, *path:
            case "get", "operator", "autopilot", "health":
                return self._seats()
            case _, "operator", "raft", what:
                return self._raft(method, what, query)
            case "get", "nodes":
                return [self._node(node) for node in self.scheduler.nodes.values()]
            case _, "node", node, *rest:
                return self._about_node(method, node, rest, body)
            case "get", "job", name, *rest:
                return self._about_job(name, rest)
            case "get", "allocations" | "namespaces" | "volumes":
                return []
        raise Violation(f"the simulated Nomad has no {method} {'/'.join(path)}")

    def _member(self, server):
        tags = {"region": "global", "id": server.id, "build": self.version, "port": str(self.port)}
        return {"Name": server.name, "Addr": server.host.address, "Status": server.status, "Tags": tags}

    def _force_leave(self, name, *, prune):
        for server in [server for server in self.raft.servers.values() if server.name == name and server.status]:
            self.judge.unseat(server, removes=prune or not server.up, lasting=prune)
            self.world.story.tell(f"fleetmend {'prunes' if prune else 'force-leaves'} {server.host}")
            self.raft.force_leave(server, prune=prune)

    def _raft(self, method, what, query):
        if what == "transfer-leadership" and self.world.setup.old_nomad:
            raise _rejected(404, "page not found")
        if not self.world.setup.management_token:
            raise _rejected(403, "Permission denied")
        if (method, what) == ("get", "configuration"):
            return self._seats()
        server = next((server for server in self.raft.seated if server.id == query["id"]), None)
        if server is None:
            raise _rejected(500, "that id was not found in the Raft configuration")
        if (method, what) == ("delete", "peer"):
            self.judge.unseat(server, removes=True, lasting=False)
            self.raft.seat(server, "")
        elif server.seat == "voter" and server.up:
            self.raft.hand_over(server)
        else:
            raise _rejected(500, "leadership transfer timeout")
        return None

    def _about_node(self, method, node_id, rest, body):
        node = next((node for node in self.scheduler.nodes.values() if node.id == node_id), None)
        if node is None and rest != ["allocations"]:
            raise _rejected(404 if method == "get" else 500, "node not found")
        match method, *rest:
            case ["get"]:
                self.judge.ownership.read(node)
                return self._node(node)
            case "get", "allocations":
                return [self._allocation(node, allocation) for allocation in node.allocations] if node else []
            case "put", "purge":
                self.judge.purge(node)
                del self.scheduler.nodes[node.host]
                if node.host.booted:
                    self.scheduler.register(node.host)
            case "put", "eligibility":
                eligible = body["Eligibility"] == "eligible"
                if eligible and node.draining:
                    raise _rejected(400, "can not set node's scheduling eligibility to eligible while it is draining")
                self._set_eligible(node, eligible)
            case "put", "drain" if body["DrainSpec"]:
                seconds = body["DrainSpec"]["Deadline"] / 1e9
                self.judge.drain(node, seconds)
                self.scheduler.start_drain(node, by=self.judge.call.fix, seconds=seconds, meta=body.get("Meta"))
            case "put", "drain":
                self.judge.cancel_drain(node)
                self.scheduler.cancel_drain(node, by=self.judge.call.fix, meta=body.get("Meta"))
                if body.get("MarkEligible"):
                    self._set_eligible(node, True)
            case _:
                raise Violation(f"the simulated Nomad has no {method} node/ID/{'/'.join(rest)}")
        return {}

    def _set_eligible(self, node, eligible):
        self.judge.set_eligible(node, eligible)
        self.scheduler.set_eligible(node, eligible, by=self.judge.call.fix)

    def _node(self, node):
        drain = node.drain
        return {
            "ID": node.id,
            "Name": repr(node.host),
            "Address": node.host.address,
            "Status": node.status,
            "StatusUpdatedAt": int(node.status_at),
            "SchedulingEligibility": "eligible" if node.eligible else "ineligible",
            "Drain": node.draining,
            "DrainStrategy": _strategy(drain) if node.draining else None,
            "LastDrain": drain and _last_drain(drain),
            "Attributes": {"unique.platform.aws.instance-id": node.host.id, "nomad.version": self.version},
            "Meta": {} if node.meta_ignores is None else {"fleetmend": "ignore"},
        }

    def _allocation(self, node, allocation):
        return {
            "ID": f"allocation-{allocation.placed}",
            "NodeID": node.id,
            "Namespace": "default",
            "JobID": allocation.job.name,
            "Job": _job(allocation.job),
            "ClientStatus": self.scheduler.status_of(node, allocation),
            "DesiredStatus": "stop" if allocation.ends_at else "run",
        }

    def _about_job(self, name, rest):
        (job,) = (job for job in self.scheduler.jobs if job.name == name)
        return [self._allocation(*found) for found in self.scheduler.allocations_of(job)] if rest else _job(job)


def _job(job):
    return {"Stop": False, "Type": "service" if job.count else "system", "TaskGroups": [{"Count": job.count or 1}]}


def _strategy(drain):
    return {
        "Deadline": int((drain.force_at - drain.updated) * 1e9) if drain.force_at else 0,
        "ForceDeadline": stamp(drain.force_at) if drain.force_at else "0001-01-01T00:00:00Z",
        "IgnoreSystemJobs": False,
        "StartedAt": stamp(drain.started),
    }


def _last_drain(drain):
    times = {"StartedAt": stamp(drain.started), "UpdatedAt": stamp(drain.updated)}
    return times | {"Status": drain.status, "Meta": drain.meta}
