"""Consul's HTTP API, at the load balancer and at each agent, as far as the workflows need it."""

from urllib.parse import urlsplit

from fleetmend.core.errors import RemoteError
from lab.simulation.fleet.raft import EXITS_AFTER
from lab.simulation.fleet.servers_api import ServersApi, rejected
from lab.simulation.hosts.world import Violation

MAINTENANCE = "_node_maintenance"
_STATUSES = {"alive": 1, "left": 3, "failed": 4}


class ConsulApi(ServersApi):
    """One datacenter. The judge sees each write."""

    def __init__(self, world, judge):
        super().__init__(world, world.consul, 8300)
        self.judge = judge
        self.agents = world.agents

    def call(self, method, path, body, config, query):
        agent = self._agent_at(config.address)
        match method, *path.split("/"):
            case "get", "status", "leader":
                return self._leader_known_to(agent and agent.server)
            case "get", "status", "peers":
                return self._peers()
            case "get", "agent", "members":
                return [_member(each) for each in self.agents.of.values() if each.status]
            case "post", "internal", "acl", "authorize":
                return [{"Allow": body[0]["Resource"] != "agent" or self.world.setup.agent_write}]
            case "put", "agent", "force-leave", name:
                return self._force_leave(name, prune="prune" in query)
            case _, "agent", what if agent:
                return self._ask_agent(agent, method, what, config.timeout, query)
        self._need_leader()
        match method, *path.split("/"):
            case ("get", "operator", "raft", "configuration") | ("get", "operator", "autopilot", "health"):
                return self._seats()
            case "post", "operator", "raft", "transfer-leader":
                return self._transfer(query["id"])
            case "delete", "operator", "raft", "peer":
                return self._remove_peer(query["id"])
            case "get", "catalog", "nodes":
                return [_node(each) for each in self._catalog().values()]
            case "get", "catalog", "node", name:
                found = self._catalog().get(name)
                return found and {"Node": _node(found), "Services": _services(found)}
            case "get", "catalog", "node-services", name:
                found = self._catalog().get(name)
                return found and {"Node": _node(found), "Services": list(_services(found).values())}
            case "get", "health", "node", name:
                found = self._catalog().get(name)
                return _checks(found) if found else []
            case "get", "health", "service", name:
                serving = [each for each in self._catalog().values() if name in _services(each)]
                return [{"Node": _node(each), "Checks": _checks(each)} for each in serving]
            case "get", "health", "state", state:
                checks = [check for each in self._catalog().values() for check in _checks(each)]
                return [check for check in checks if state in ("any", check["Status"])]
            case "put", "txn" if "Node" in body[-1]:
                return self._deregister(body[-1]["Node"]["Node"]["Node"])
            case "put", "txn":
                return self._transact(*body)
        raise Violation(f"the simulated Consul has no {method} {path}")

    def _agent_at(self, url):
        """None for the load balancer."""
        address = urlsplit(url).hostname
        if self.world.is_out(self.raft.system):
            raise RemoteError("connection refused", code="unreachable")
        if address == "consul":
            return None
        agent = next((agent for agent in self.agents.of.values() if agent.host.address == address), None)
        if not (agent and agent.up and self.world.can_reach(agent)):
            raise RemoteError("timed out", code="unreachable")
        return agent

    def _catalog(self):
        return {agent.name: agent for agent in self.agents.of.values() if agent.status in ("alive", "failed")}

    def _ask_agent(self, agent, method, what, timeout, query):
        by = self.judge.call.fix
        if what in ("self", "leave") and not self.world.setup.agent_write:
            self.world.tally["the token lacks agent:write"] += 1
            raise rejected(403, "Permission denied")
        match method, what:
            case "get", "self":
                return {"Config": {"NodeID": agent.id, "NodeName": agent.name}}
            case "get", "checks":
                return {check["CheckID"]: check for check in _own_checks(agent)}
            case "put", "maintenance" if query["enable"] == "true":
                self.judge.withdraw(agent)
                self.agents.enable_maintenance(agent, by=by, reason=query["reason"])
            case "put", "maintenance":
                self.judge.services.restore(agent, agent.maintenance)
                self.agents.disable_maintenance(agent, by=by)
            case "put", "leave" if agent.server:
                self._leave(agent.server, timeout)
            case _:
                raise Violation(f"the simulated agent of {agent.host} has no {method} agent/{what}")
        return None

    def _leave(self, server, timeout):
        self.judge.unseat(self.raft, server, removes=True, lasting=True)
        self.world.story.tell(f"fleetmend tells Consul on {server.host} to leave")
        self.raft.leave(server)
        self.world.meanwhile(min(timeout, EXITS_AFTER))
        if timeout < EXITS_AFTER:
            raise RemoteError("timed out", code="unreachable")

    def _transfer(self, server_id):
        if self.world.setup.old_consul:
            raise rejected(404, "page not found")
        successor = next((voter for voter in self.raft.voters if voter.id == server_id and voter.up), None)
        if successor is None:
            raise rejected(500, "leadership transfer timeout")
        self.raft.hand_over(successor)
        return {"Success": True}

    def _force_leave(self, name, *, prune):
        for agent in [agent for agent in self.agents.of.values() if agent.name == name and agent.status]:
            self.judge.erase(agent)
            if agent.server:
                self.raft.force_leave(agent.server, prune=prune)
            elif not agent.up:
                agent.client_status = "" if prune else "left"

    def _remove_peer(self, server_id):
        server = next((server for server in self.raft.seated if server.id == server_id), None)
        if server is None:
            raise rejected(500, "that id was not found in the Raft configuration")
        self.judge.erase(self.agents.of[server.host])
        self.raft.seat(server, "")

    def _deregister(self, name):
        """Only gossip decides what the catalog lists here, so this has no effect."""
        if agent := self._catalog().get(name):
            self.judge.erase(agent)
        return {"Errors": None}

    def _transact(self, operation):
        verb, check = operation["Check"]["Verb"], operation["Check"]["Check"]
        by = self.judge.call.fix
        agent = self._catalog().get(check["Node"])
        if agent is None:
            return {"Errors": [{"OpIndex": 0, "What": "Missing node registration"}]}
        if verb == "set":
            self.judge.withdraw(agent)
            self.agents.register_check(agent, check, by=by)
        elif verb == "delete-cas" and (mark := agent.foreign_checks.get(check["CheckID"])):
            self.judge.services.restore(agent, mark)
            self.agents.deregister_check(agent, check["CheckID"], by=by)
        else:
            return {"Errors": [{"OpIndex": 0, "What": "index is stale"}]}
        return {"Errors": None}


def _member(agent):
    tags = {"id": agent.id, "role": "consul" if agent.server else "node"}
    return {"Name": agent.name, "Addr": agent.host.address, "Status": _STATUSES[agent.status], "Tags": tags}


def _node(agent):
    return {"ID": agent.id, "Node": agent.name, "Address": agent.host.address, "Meta": {}}


def _services(agent):
    return {"web": {"ID": "web", "Service": "web"}} if agent.has_services else {}


def _check(agent, check_id, status, notes="", index=1):
    names = {"Node": agent.name, "CheckID": check_id, "ServiceID": ""}
    return names | {"Status": status, "Notes": notes, "ModifyIndex": index}


def _own_checks(agent):
    checks = [_check(agent, "service:web", "passing") | {"ServiceID": "web"}] if agent.has_services else []
    if mark := agent.maintenance:
        checks.append(_check(agent, MAINTENANCE, "critical", mark.text, mark.moment))
    return checks


def _checks(agent):
    foreign = [_check(agent, name, "critical", mark.text, mark.moment) for name, mark in agent.foreign_checks.items()]
    serf = _check(agent, "serfHealth", "passing" if agent.status == "alive" else "critical")
    return [serf, *_own_checks(agent), *foreign]
