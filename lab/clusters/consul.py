"""A real Consul cluster with fast gossip, ACLs, and mTLS on its HTTPS port."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

from lab import ROOT
from lab.clusters.api import Certificates, new_session, request
from lab.process import repeating, until
from lab.programs import program

STATUS = {1: "alive", 2: "leaving", 3: "left", 4: "failed"}
_GOSSIP = {"probe_interval": "200ms", "probe_timeout": "100ms", "gossip_interval": "50ms", "suspicion_mult": 4}
DEFAULT_TIMINGS = {"gossip_lan": {}, "gossip_wan": {}, "performance": {}, "autopilot": {}}
"""The settings that undo the lab's haste."""


def restarting_crashed_agents(scaling):
    """A context in which the groups' hosts have `Restart=on-failure`. 1.7 sometimes crashes as it starts with ACLs."""

    def restart():
        with scaling.lock:
            for host in (host for group in scaling.groups.values() for host in group.hosts):
                if "consul" in host.processes and host.processes["consul"].crashed:
                    host.processes["consul"].start()

    return repeating(restart, 0.5)


class ConsulCluster:
    def __init__(self, lab, servers=1, hosts=None, **settings):
        """The servers run on `hosts`, or on new ones. `settings` replace those of every agent."""
        self.lab, self._settings = lab, settings
        self._session = lab.closing.enter_context(new_session())
        self.root_token = str(uuid.uuid4())
        self.certificates = Certificates(lab.on_premises().directory, "server.dc1.consul")
        self.servers = list(hosts or (lab.launch() for _ in range(servers)))
        self._expect = len(self.servers)
        for host in self.servers:
            self._start(host, True)
        self.settle()
        self._grant_sample_policy()

    def _grant_sample_policy(self):
        self.token = until(lambda: self.token_for((ROOT / "samplecfg/consul-policy.hcl").read_text()), "Consul's ACLs")

    @property
    def live_servers(self):
        return [host for host in self.servers if "consul" in host.processes and host.processes["consul"].running]

    def settings(self, **changes):
        address = f"https://{self.servers[0].address}:8501"
        return {"name": "lab", "address": address, "token": self.token} | self.certificates.settings() | changes

    def api(self, method, path, body=None, on=None, **arguments):
        on = on or (self.live_servers or self.servers)[0]
        url = f"http://{on.address}:8500/v1/{path}"
        headers = {"X-Consul-Token": self.root_token}
        return request(method, url, json=body, headers=headers, session=self._session, **arguments)

    def token_for(self, rules):
        policy = self.api("PUT", "acl/policy", {"Name": f"p{uuid.uuid4().hex}", "Rules": rules})
        token = self.api("PUT", "acl/token", {"Policies": [{"ID": policy["ID"]}]})
        # A server that is asked before it has the token remembers for 30 s that there is none.
        until(lambda: self.api("GET", f"acl/token/{token['AccessorID']}?stale"), "the token to replicate")
        return token["SecretID"]

    def add(self, host=None, server=False, wait=True, **options):
        host = host or self.lab.launch()
        self._start(host, server, **options)
        if server:
            self.servers.append(host)
        if wait:
            self.joined(host)
        return host

    def joined(self, *hosts):
        def registered(host):
            if not host.processes["consul"].running:  # 1.7 sometimes crashes as it starts with ACLs.
                host.processes["consul"].start()
            entry = (self.api("GET", f"catalog/node/{host.consul_name}") or {}).get("Node") or {}
            synced = entry.get("ID") == host.consul_id and host.consul_meta.items() <= (entry.get("Meta") or {}).items()
            return synced and self.serf_health(host.consul_name) == "passing"

        for host in hosts:
            until(lambda host=host: registered(host), f"{host.consul_name} to join Consul")

    def settle(self):
        live = self.live_servers
        self.joined(*live)

        def healthy():
            servers = self.api("GET", "operator/autopilot/health", unhealthy=True)["Servers"] or ()
            return {s["ID"] for s in servers if s["Voter"] and s["Healthy"]} == {host.consul_id for host in live}

        until(healthy, "Consul's voters")

    def noticed(self, *hosts):
        """Waits until gossip and the catalog both count these hosts as dead."""

        def lost(host):
            status = self.members().get(host.consul_name)
            if status == "left":
                return self._delisted(host)
            return status in ("failed", None) and self.serf_health(host.consul_name) != "passing"

        until(lambda: all(map(lost, hosts)), "Consul to notice")

    def _delisted(self, host):
        """Whether a host that left is out of the catalog.

        Its last sync can list it again, with no serfHealth. The leader would take a minute to undo that, so this does.
        """
        name = host.consul_name
        entry = (self.api("GET", f"catalog/node/{name}") or {}).get("Node")
        if entry and entry["ID"] == host.consul_id and self.serf_health(name) is None:
            self.api("PUT", "catalog/deregister", {"Node": name})
        return entry is None

    def reset(self, hosts):
        """Terminate these hosts and clear every trace of them, so that the next test finds a clean cluster."""
        # A test that failed can leave dead voters, and with those the terminations would cost the quorum.
        running = {host.consul_id for host in self.servers if host.processes["consul"].running}
        if any(host.consul_id in running for host in self.servers if host in hosts):
            for peer in self.peers() - running:
                self.api("DELETE", f"operator/raft/peer?id={peer}", allow=(500,))
        for host in hosts:
            host.terminate(forget=bool(host.id))
        self.servers = [host for host in self.servers if host not in hosts]
        known = [host for host in self.lab.hosts if not host.terminated and hasattr(host, "consul_name")]
        live = {host.consul_name for host in known}

        def force_leave(name, status):
            if name not in live and status != "alive":
                self.api("PUT", f"agent/force-leave/{name}{'?prune' if status == 'left' else ''}", allow=(500,))

        def clean():
            members = self.members()
            with ThreadPoolExecutor(8) as pool:  # Each call waits for its gossip, which can take seconds.
                list(pool.map(force_leave, members, members.values()))
            for name in self.catalog() - live - self.members().keys():
                self.api("PUT", "catalog/deregister", {"Node": name})
            for peer in self.peers() - {server.consul_id for server in self.servers}:
                self.api("DELETE", f"operator/raft/peer?id={peer}")
            return self.members().keys() == live == self.catalog() and len(self.peers()) == len(self.servers)

        until(clean, "a clean Consul")
        self.settle()

    def snapshot(self):
        return self.api("GET", "snapshot", raw=True)

    def restore(self, snapshot):
        """The catalog becomes the snapshot's, less the agents of its own cluster. The token is a new one."""
        self.api("PUT", "snapshot", data=snapshot)
        self._grant_sample_policy()
        for name in self.catalog() - self.members().keys():
            if self.serf_health(name):
                self.api("PUT", "catalog/deregister", {"Node": name})

    def services(self):
        """The ids of all instances, less the servers' own."""
        nodes = self.api("GET", "internal/ui/nodes")
        return {service["ID"] for node in nodes for service in node["Services"] or ()} - {"consul"}

    def served(self, service):
        """The addresses that Consul gives out as healthy."""
        return {entry["Node"]["Address"] for entry in self.api("GET", f"health/service/{service}?passing")}

    def register(self, instance, status, service="web", address="", node="k8s-1-virtual", meta=None, **fields):
        """An entry with no agent, as consul-k8s makes them."""
        check = {"CheckID": f"check {instance}", "Name": "ready", "Status": status, "ServiceID": instance}
        body = {"ID": instance, "Service": service, "Address": address, "Meta": meta} | fields
        where = {"Node": node, "Address": "127.0.0.1", "NodeMeta": {"synthetic-node": str("-virtual" in node).lower()}}
        self.api("PUT", "catalog/register", where | {"Service": body, "Check": check})

    def register_on(self, agent, instance, status, service="web", address="", meta=None, **fields):
        check = {"CheckID": f"check {instance}", "TTL": "1h", "Status": status}
        body = {"ID": instance, "Name": service, "Address": address, "Meta": meta, "Port": 80, "Check": check}
        self.api("PUT", "agent/service/register", body | fields, on=agent)

        def synced():
            checks = self.api("GET", f"health/node/{agent.consul_name}")
            return (check["CheckID"], status) in [(found["CheckID"], found["Status"]) for found in checks]

        until(synced, f"{instance} to reach the catalog")

    def autopilot(self, cleanup):
        settings = self.api("GET", "operator/autopilot/configuration") | {"CleanupDeadServers": cleanup}
        self.api("PUT", "operator/autopilot/configuration", settings)

    def serf_health(self, name):
        checks = self.api("GET", f"health/node/{name}")
        return next((check["Status"] for check in checks if check["CheckID"] == "serfHealth"), None)

    def members(self, on=None):
        """Each agent has a list of its own, and a prune is sure to reach only that of the agent that was asked."""
        return {member["Name"]: STATUS[member["Status"]] for member in self.api("GET", "agent/members", on=on)}

    def catalog(self):
        return {node["Node"] for node in self.api("GET", "catalog/nodes")}

    def peers(self):
        return {server["ID"] for server in self.api("GET", "operator/raft/configuration")["Servers"]}

    def _start(self, host, server, name=None, meta=None, node_id=None, ports=None, service=None):
        host.consul_name = name or f"consul-{'server' if server else 'client'}-{host.address.replace('.', '-')}"
        host.consul_id, host.consul_meta = node_id or str(uuid.uuid4()), meta or {}
        folder = host.folder("consul")
        config = {
            "node_name": host.consul_name,
            "node_id": host.consul_id,
            "node_meta": host.consul_meta,
            "server": server,
            "data_dir": str(folder / "data"),
            "bind_addr": host.address,
            "client_addr": host.address,
            "ports": {"dns": -1, "grpc": -1, "https": 8501} | (ports or {}),
            "retry_join": [other.address for other in self.servers if not other.terminated],
            "retry_interval": "200ms",
            "disable_update_check": True,
            "disable_coordinates": True,
            "performance": {"raft_multiplier": 1, "leave_drain_time": "100ms"},
            "gossip_lan": _GOSSIP,
            "gossip_wan": _GOSSIP,
            "autopilot": {"server_stabilization_time": "100ms"},
            "primary_datacenter": "dc1",
            "acl": {"enabled": True, "default_policy": "deny", "tokens": {"agent": self.root_token}},
            "ca_file": str(self.certificates.ca),
            "cert_file": str(self.certificates.cert),
            "key_file": str(self.certificates.key),
            "verify_incoming_https": True,
        } | self._settings
        if service:
            config["service"] = {"name": service, "port": 80, "token": self.root_token}
        if server:
            config["acl"]["tokens"]["master"] = self.root_token
            config["bootstrap_expect"] = self._expect if host in self.servers else 0
        (folder / "config.json").write_text(json.dumps(config))
        host.run("consul", [program("consul"), "agent", "-config-file", folder / "config.json"])
