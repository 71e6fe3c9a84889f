"""Nomad's API and EC2 in memory, for whole passes of the Nomad clean-ups. As the real one does, it obeys any write."""

from copy import deepcopy
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

from fleetmend.app.runner import run_pass
from fleetmend.core.config import Config
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.model import Request, new_run
from fleetmend.systems import calls
from fleetmend.systems.nomad import Nomad
from lab.simulation.context import context_over
from lab.simulation.hosts.run import MemoryStore
from tests.unit.builders import NOW

REGION = "east"


class Ec2:
    """Its instances are in no configured subnet, so their absence is no evidence."""

    def __init__(self):
        self.instances = {}

    def by_id(self, ids):
        return [instance for instance in self.instances.values() if instance.id in ids]

    def by_address(self, addresses):
        return [instance for instance in self.instances.values() if instance.address in addresses]

    def subnets(self):
        return []

    def change(self, name, **fields):
        self.instances[f"i-{name}"] = replace(self.instances[f"i-{name}"], **fields)

    def terminate(self, name):
        self.change(name, state="terminated", address="")


class Cluster:
    """One region with a healthy leader. A node's id is its name, unless a test gives it another name."""

    def __init__(self, monkeypatch, version="1.9.7"):
        self.version = version
        self.now = NOW
        self.store = MemoryStore()
        self.ec2 = Ec2()
        self.nodes = {}
        self.members = {}
        self.allocations = {}
        self.volumes = {}
        self.registrations = {}
        self.peers = ["leader"]
        self.calls = []
        self._numbers = count(1)
        self.config = {"nomad": [{"address": "nomad"}]}
        self.errors = {}
        """The HTTP status to fail with, by call, such as `get volumes`."""
        self.hidden = set()
        """Allocations in a namespace that the token may not read."""
        self.other_entries = {}
        """The region that answers for each other entry of the config. One that is missing is out of reach."""
        self.gateway = None
        """What a gateway answers to every write, which it does not pass on."""
        self.after_the_plan = lambda: None
        monkeypatch.setattr(Nomad, "call", lambda *arguments, **query: self._call(*arguments, **query))
        monkeypatch.setattr(calls, "time", SimpleNamespace(monotonic=lambda: self.now, sleep=self.elapse))
        self.server("leader")

    def elapse(self, seconds):
        self.now += seconds

    def run(self, fix, mode="apply", **request):
        context = context_over(Config(**self.config), self.store, provider=self.ec2, clock=lambda: self.now)
        context.without_aws = self.ec2 is None
        context.progress = lambda text: self.after_the_plan() if ": 0 of " in text else None
        self.run_id = new_run(self.now)
        request = Request(mode=mode, cluster="default", **request)
        (result,) = run_pass(context, [fix], request, self.run_id, self.now + 180).results
        return result

    def launch(self, name):
        address = f"10.0.0.{next(self._numbers)}"
        self.ec2.instances[f"i-{name}"] = Instance(f"i-{name}", "running", address)
        return address

    def client(self, identity, address=None, **fields):
        address = address or self.launch(identity)
        self.nodes[identity] = {
            "ID": identity,
            "Name": identity,
            "Address": address,
            "HTTPAddr": f"{address}:4646",
            "Status": "ready",
            "StatusUpdatedAt": self.now,
            "CreateIndex": next(self._numbers),
            "Attributes": {"nomad.version": self.version},
        } | fields
        return self.nodes[identity]

    def lose(self, node, status="down"):
        self.nodes[node] |= {"Status": status, "StatusUpdatedAt": self.now}

    def server(self, name, region=REGION):
        tags = {"region": region, "id": name, "build": self.version}
        self.members[name] = {"Name": name, "Addr": self.launch(name), "Status": "alive", "Tags": tags}

    def allocation(self, identity, node, status="running", volumes=None):
        job = {"TaskGroups": [{"Name": "work", "Volumes": volumes}]}
        self.allocations[identity] = {"ID": identity, "NodeID": node, "ClientStatus": status}
        self.allocations[identity] |= {"TaskGroup": "work", "Job": job}

    def volume(self, identity, *, writers=(), readers=(), plugin="ebs", namespace="default"):
        self.volumes[identity] = {"ID": identity, "Namespace": namespace, "PluginID": plugin}
        self.volumes[identity] |= {"WriteAllocs": dict.fromkeys(writers), "ReadAllocs": dict.fromkeys(readers)}

    def registration(self, identity, allocation, node, **fields):
        self.registrations[identity] = {
            "ID": identity,
            "ServiceName": "web",
            "Namespace": "default",
            "AllocID": allocation,
            "NodeID": node,
            "ModifyIndex": 1,
        } | fields

    def _call(self, nomad, method, *path, body=None, via="", **query):
        if nomad.config.name != "default":
            if nomad.config.name not in self.other_entries:
                raise RemoteError("connection refused", code="unreachable")
            return {"ServerRegion": self.other_entries[nomad.config.name], "Members": []}
        call = f"{method} {'/'.join(path)}"
        self.calls.append(call)
        if status := self.errors.get(call):
            raise RemoteError(f"{call}: HTTP {status}", status=status)
        if method == "get":
            return deepcopy(self._read(path, query))
        return self._write(path, query) if self.gateway is None else self.gateway

    def _read(self, path, query):
        visible = [found for found in self.allocations.values() if found["ID"] not in self.hidden]
        match path:
            case ("status", "leader"):
                return f"{self.members['leader']['Addr']}:4647"
            case ("agent", "members"):
                return {"ServerRegion": REGION, "Members": list(self.members.values())}
            case ("operator", *_):
                seats = ({"ID": peer, "Leader": peer == "leader", "Healthy": peer == "leader"} for peer in self.peers)
                return {"Servers": [seat | {"Address": "10.0.0.1:4647", "Voter": seat["Leader"]} for seat in seats]}
            case ("nodes",):
                return list(self.nodes.values())
            case ("node", node):
                return {key: value for key, value in _found(self.nodes, node, "node").items() if key != "Address"}
            case ("node", node, "allocations"):
                return [found for found in visible if found["NodeID"] == node]
            case ("allocations",):
                return visible
            case ("allocation", allocation) if allocation in self.hidden:
                raise RemoteError(f'Unknown allocation "{allocation}"', status=404)
            case ("allocation", allocation):
                return _found(self.allocations, allocation, "alloc")
            case ("namespaces",):
                return [{"Name": name} for name in {volume["Namespace"] for volume in self.volumes.values()}]
            case ("volumes",) if query["type"] == "csi":
                everywhere = query["namespace"] == "*" and not self.version.startswith("1.0.")
                return [
                    volume | {"CurrentReaders": len(volume["ReadAllocs"]), "CurrentWriters": len(volume["WriteAllocs"])}
                    for volume in self.volumes.values()
                    if everywhere or volume["Namespace"] == query["namespace"]
                ]
            case ("volume", "csi", identity):
                volume = _found(self.volumes, identity, "volume")
                claimants = volume["ReadAllocs"] | volume["WriteAllocs"]
                return volume | {"Allocations": [a for a in self.allocations.values() if a["ID"] in claimants]}
            case ("services",):
                names = {(found["Namespace"], found["ServiceName"]) for found in self.registrations.values()}
                return [{"Namespace": space, "Services": [{"ServiceName": name}]} for space, name in sorted(names)]
            case ("service", name):
                wanted = (query["namespace"], name)
                return [r for r in self.registrations.values() if (r["Namespace"], r["ServiceName"]) == wanted]
        raise AssertionError(path)

    def _write(self, path, query):
        match path:
            case ("node", node, "purge"):
                del self.nodes[node]
            case ("service", _, identity) if self.registrations[identity]["Namespace"] == query["namespace"]:
                del self.registrations[identity]
            case ("agent", "force-leave") if "prune" in query:
                del self.members[query["node"]]
            case ("agent", "force-leave"):
                self.members[query["node"]]["Status"] = "left"
            case ("operator", "raft", "peer"):
                self.peers.remove(query["id"])
            case _:
                raise AssertionError(path)


def _found(table, key, kind):
    if key not in table:
        raise RemoteError(f"{kind} not found", status=404)
    return table[key]
