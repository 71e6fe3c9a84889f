"""A Consul datacenter in memory, behind the adapter's `call`: `Datacenter(monkeypatch, *servers(3), client("web"))`."""

from dataclasses import dataclass, field
from types import SimpleNamespace
from urllib.parse import urlsplit

from fleetmend.core.config import Config
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.fixes.consul import leaving, withdrawal
from fleetmend.fixes.consul.participant import build
from fleetmend.fixes.shared import reach
from fleetmend.fixes.shared.participant import inability
from fleetmend.systems.consul import Consul
from lab.simulation.context import context_over
from lab.simulation.hosts.run import MemoryStore
from tests.unit.builders import NOW

HOST = "i-0000000000000000a"
OTHER_HOST = "i-0000000000000000b"
ADDRESS = "10.0.0.1"
"""That of `HOST`."""
_STATUSES = {"alive": 1, "leaving": 2, "left": 3, "failed": 4}


@dataclass
class Node:
    """An agent. Its id is made from its name."""

    name: str
    address: str = ADDRESS
    status: str = "alive"
    is_server: bool = False
    seat: str = ""
    """`leader`, `voter` or `non-voter`."""
    autopilot: dict = field(default_factory=dict)
    """Where its report differs from a healthy voter's."""
    meta: dict = field(default_factory=dict)
    in_the_catalog: bool = True
    maintenance: str | None = None
    """The reason."""
    catalog_checks: dict = field(default_factory=dict)
    answers: bool = True

    @property
    def id(self):
        return f"id-{self.name}"

    def agent_checks(self):
        if self.maintenance is None:
            return []
        return [{"Node": self.name, "CheckID": "_node_maintenance", "Status": "critical", "Notes": self.maintenance}]


def client(name="web", **changes):
    return Node(name, **changes)


def server(name="s1", **changes):
    return Node(name, **{"is_server": True, "seat": "voter"} | changes)


def other_servers(count=2, *, leading=True):
    """s2, s3 and so on, at 10.0.0.2 and so on. The first leads."""
    found = [server(f"s{number}", address=f"10.0.0.{number}") for number in range(2, count + 2)]
    found[0].seat = "leader" if leading else "voter"
    return found


def host_of(node):
    return HOST if node.address == ADDRESS else f"i-{node.address.rpartition('.')[2]:0>17}"


class Datacenter:
    """It also plays the workflow's part, by default for `HOST`."""

    def __init__(self, monkeypatch, *nodes, **settings):
        self.nodes = {node.name: node for node in nodes}
        self.now = NOW
        self.calls = []
        """Each as its method, its path, and the address that it went to."""
        self.instead = {}
        """By path: an error to raise, or a function that gives the answer."""
        self.proxied = {}
        """By address: the node that answers there in place of the right one."""
        self.terminated = set()
        self.unable = set()
        self.instance = Instance(HOST, "running", ADDRESS)
        monkeypatch.setattr(Consul, "call", lambda consul, *given, **query: self._call(consul, *given, **query))
        for module in (leaving, withdrawal):
            monkeypatch.setattr(module, "settle", lambda read, _: read())
        monkeypatch.setattr(reach, "settle", lambda read, *_: read())
        self.context = context_over(
            Config(consul=[{"name": "dc1", "address": "http://consul:8500"} | settings]),
            MemoryStore(),
            clock=lambda: self.now,
            provider=SimpleNamespace(by_id=lambda ids: [Instance(i, "terminated") for i in self.terminated & set(ids)]),
            references=SimpleNamespace(secret=lambda *_: ""),
        )
        (self.participant,) = build(self.context)
        self.departures = self.participant.reader.departures

    def look(self, *, leaving=(HOST,), shared=(), others=()):
        instances = [self.instance, *(Instance(host_of(node), "running", node.address) for node in others)]
        return self.participant.look(instances, leaving=leaving, shared=shared)

    def services(self):
        return self.look().services_of(HOST, unable=self.unable)

    def exit(self):
        return self.look().exit_of(HOST, unable=self.unable)

    def cannot(self, *kinds):
        self.unable |= {inability(self.participant.key, kind) for kind in kinds}

    def take(self, step):
        """The step goes through an action, as in the engine."""
        return self.participant.take(type(step).of(step.action()))

    @property
    def writes(self):
        return [path for method, path, _ in self.calls if method != "get" and path != "internal/acl/authorize"]

    def _call(self, consul, method, path, body=None, allow=(), **query):
        address = urlsplit(consul.config.address).hostname
        self.calls.append((method, path, address))
        if isinstance(self.instead.get(path), Exception):
            raise self.instead[path]
        if path in self.instead:
            return self.instead[path]()
        node = None
        if address != "consul":
            there = (node for node in self.nodes.values() if node.address == address and node.status == "alive")
            node = self.proxied.get(address) or next(there, None)
            if not (node and node.answers):
                raise RemoteError("connection refused", code="unreachable")
        if path in ("agent/self", "agent/checks", "agent/maintenance", "agent/leave"):
            return self._at_an_agent(node, path, query)
        return self._read(path) if method == "get" else self._write(path, body, query)

    def _at_an_agent(self, node, path, query):
        match path:
            case "agent/self":
                return {"Config": {"NodeID": node.id}}
            case "agent/checks":
                return {check["CheckID"]: check for check in node.agent_checks()}
            case "agent/maintenance":
                node.maintenance = query["reason"] if query["enable"] == "true" else None
            case "agent/leave":
                node.status = "left"
                node.seat = ""
        return None

    def _write(self, path, body, query):
        match path:
            case "internal/acl/authorize":
                return [{"Allow": True}]
            case "operator/raft/transfer-leader":
                for node in self._seated():
                    node.seat = "leader" if node.id == query["id"] else node.seat.replace("leader", "voter")
                return {"Success": True}
        (operation,) = body
        check = operation["Check"]["Check"]
        checks = self.nodes[check["Node"]].catalog_checks
        if operation["Check"]["Verb"] == "set":
            checks[check["CheckID"]] = check
        else:
            del checks[check["CheckID"]]
        return {}

    def _read(self, path):
        seated = self._seated()
        match path.split("/"):
            case ["status", "leader"]:
                return next((f"{node.address}:8300" for node in seated if node.seat == "leader"), "")
            case ["status", "peers"]:
                return [f"{node.address}:8300" for node in seated]
            case ["agent", "members"]:
                return [_member(node) for node in self.nodes.values()]
            case ["operator", "raft", "configuration"]:
                return {"Servers": [_peer(node) for node in seated]}
            case ["operator", "autopilot", "health"]:
                level = {"Healthy": True, "LastTerm": 2, "LastIndex": 1000}
                return {"Servers": [_peer(node) | level | node.autopilot for node in seated]}
            case ["catalog", "node", name]:
                node = self.nodes[name]
                entry = {"Node": name, "ID": node.id, "Address": node.address, "Meta": node.meta}
                return {"Node": entry, "Services": {}} if node.in_the_catalog else None
            case ["health", "node", name]:
                node = self.nodes[name]
                status = "passing" if node.status == "alive" else "critical"
                serf_health = {"Node": name, "CheckID": "serfHealth", "Status": status}
                return [serf_health, *node.agent_checks(), *node.catalog_checks.values()]
        raise AssertionError(f"this Consul has no {path}")

    def _seated(self):
        return [node for node in self.nodes.values() if node.seat]


def _member(node):
    tags = {"id": node.id, "role": "consul" if node.is_server else "node"}
    return {"Name": node.name, "Addr": node.address, "Status": _STATUSES[node.status], "Tags": tags}


def _peer(node):
    return {
        "ID": node.id,
        "Address": f"{node.address}:8300",
        "Voter": node.seat != "non-voter",
        "Leader": node.seat == "leader",
    }
