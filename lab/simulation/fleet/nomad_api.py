"""Nomad's HTTP API, as far as the workflows need it. The judge sees each write."""

from fleetmend.core.values import stamp
from lab.simulation.fleet.servers_api import ServersApi, rejected
from lab.simulation.hosts.world import Violation


class NomadApi(ServersApi):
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
            self.judge.unseat(self.raft, server, removes=prune or not server.up, lasting=prune)
            self.world.story.tell(f"fleetmend {'prunes' if prune else 'force-leaves'} {server.host}")
            self.raft.force_leave(server, prune=prune)

    def _raft(self, method, what, query):
        if what == "transfer-leadership" and self.world.setup.old_nomad:
            raise rejected(404, "page not found")
        if not self.world.setup.management_token:
            raise rejected(403, "Permission denied")
        if (method, what) == ("get", "configuration"):
            return self._seats()
        server = next((server for server in self.raft.seated if server.id == query["id"]), None)
        if server is None:
            raise rejected(500, "that id was not found in the Raft configuration")
        if (method, what) == ("delete", "peer"):
            self.judge.unseat(self.raft, server, removes=True, lasting=False)
            self.raft.seat(server, "")
        elif server.seat == "voter" and server.up:
            self.raft.hand_over(server)
        else:
            raise rejected(500, "leadership transfer timeout")
        return None

    def _about_node(self, method, node_id, rest, body):
        node = next((node for node in self.scheduler.nodes.values() if node.id == node_id), None)
        if node is None and rest != ["allocations"]:
            raise rejected(404 if method == "get" else 500, "node not found")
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
                    raise rejected(400, "can not set node's scheduling eligibility to eligible while it is draining")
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
