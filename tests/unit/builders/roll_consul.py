"""The Consul of a roll's `World`. Each host runs an agent, which is a server in the group `servers`."""

from fleetmend.core.errors import RemoteError
from fleetmend.fixes.consul import leaving, withdrawal
from fleetmend.fixes.shared import dead_members, reach
from fleetmend.systems.consul import Consul
from tests.unit.builders.consul_api import Datacenter, Node

OLD_BUILD = "1.7.3:8b4a3d95"
NEW_BUILD = "1.20.0:cddc6181"


class RolledDatacenter(Datacenter):
    """`world.consul["s1"]` is that host's agent."""

    def __init__(self, monkeypatch, build=OLD_BUILD):
        self.nodes, self.calls, self.instead, self.proxied = {}, [], {}, {}
        self.build = build
        self.answers = True
        self.services = {}
        """By node, also for one that has yet to join: the status of each service's check."""
        self.leaders = []
        """Each that has taken over."""
        self.favourite = None
        """The voter that wins an election. If it has no vote, the one that has run longest wins."""
        monkeypatch.setattr(Consul, "call", lambda consul, *given, **query: self._call(consul, *given, **query))
        for module in (leaving, withdrawal, dead_members, reach):
            monkeypatch.setattr(module, "settle", lambda read, *_, **__: read())

    def __getitem__(self, name):
        return self.nodes[name]

    def join(self, name, *, is_server):
        seat = "voter" if self._seated() else "leader"
        self.nodes[name] = Node(name, address=name, is_server=is_server, seat=seat if is_server else "")

    def lead(self, name):
        for node in self._seated():
            node.seat = "leader" if node.name == name else "voter"

    def kill(self, name):
        node = self.nodes.get(name)
        if node and node.status == "alive":
            node.status = "failed"
            node.seat = node.seat.replace("leader", "voter")
            node.autopilot = {"Healthy": False}
            self._elect()

    def deny(self, *paths):
        self.instead |= dict.fromkeys(paths, RemoteError("Permission denied", status=403))

    @property
    def voters(self):
        return [node.name for node in self._seated() if node.status == "alive" and node.seat != "non-voter"]

    @property
    def withdrawn(self):
        return [node.name for node in self.nodes.values() if node.maintenance or node.catalog_checks]

    def _elect(self):
        if all(node.seat != "leader" for node in self._seated()):
            winner = self.favourite if self.favourite in self.voters else self.voters[0]
            self.lead(winner)
            self.leaders.append(winner)

    def _call(self, consul, method, path, body=None, allow=(), **query):
        if not self.answers:
            raise RemoteError("consul default: connection refused", code="unreachable")
        answer = super()._call(consul, method, path, body, allow, **query)
        self._elect()
        return answer

    def _write(self, path, body, query):
        if path.startswith("agent/force-leave/"):
            node = self[path.rpartition("/")[2]]
            node.status, node.seat = "left", ""
            if "prune" in query:
                del self.nodes[node.name]
            return None
        if path == "operator/raft/transfer-leader":
            if self.build == OLD_BUILD:
                raise RemoteError("Invalid URL path", status=404)
            self.leaders.append(query["id"].removeprefix("id-"))
        return super()._write(path, body, query)

    def _read(self, path):
        match path.split("/"):
            case ["agent", "members"]:
                return [found | {"Tags": found["Tags"] | {"build": self.build}} for found in super()._read(path)]
            case ["catalog", "nodes"]:
                return [self._read(f"catalog/node/{name}")["Node"] for name in self.nodes]
            case ["health", "state", state]:
                checks = [check for name in self.nodes for check in self._read(f"health/node/{name}")]
                return [check for check in checks if state in ("any", check["Status"])]
            case ["catalog", "node-services", name]:
                services = [{"ID": service, "Service": service} for service in self.services.get(name, ())]
                return {"Node": {"Node": name}, "Services": services}
            case ["health", "service", service]:
                return [self._entry(name, service) for name in self.nodes if service in self.services.get(name, ())]
            case [_, "node", name] if name not in self.nodes:
                return None
        return super()._read(path)

    def _entry(self, name, service):
        own = {"CheckID": f"service:{service}", "Status": self.services[name][service]}
        return {"Node": {"Node": name}, "Checks": [own, *self._read(f"health/node/{name}")]}
