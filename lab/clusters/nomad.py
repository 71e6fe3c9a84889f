"""A real Nomad cluster with short heartbeats, ACLs and mTLS. Its only task driver runs no process."""

import json
import shutil
from contextlib import suppress

from lab import ROOT, LabError
from lab.clusters.api import Certificates, new_session, request
from lab.process import until
from lab.programs import program

REGION = "us-east-1"
SAMPLE_POLICY = ROOT / "samplecfg/nomad-policy.hcl"
_FINGERPRINTS = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"


class NomadCluster:
    """One region. `federate` joins it to another."""

    def __init__(self, lab, servers=1, binary="nomad", region=REGION, **server_settings):
        self.region = region
        self._session = lab.closing.enter_context(new_session())
        self.lab, self._expect, self._binary, self._server_settings = lab, servers, binary, server_settings
        self.certificates = Certificates(lab.on_premises().directory, f"server.{region}.nomad")
        self.root_token = ""
        self.servers = [lab.launch() for _ in range(servers)]
        for host in self.servers:
            self._start(host, True)
        self.root_token = until(lambda: self.api("POST", "acl/bootstrap"), "a Nomad leader")["SecretID"]
        self.token = self.token_for(SAMPLE_POLICY.read_text())
        # A client that registers before there is a key tries again only after 15 to 30 s. An old Nomad has no keyring.
        until(lambda: self.api("GET", "operator/keyring/keys", allow=(404,)) != [], "Nomad's keyring")

    @property
    def live_servers(self):
        return [host for host in self.servers if "nomad" in host.processes and host.processes["nomad"].running]

    def seated(self):
        """The leader if there is one: a server that has left raft no longer answers."""
        for host in self.live_servers:
            with suppress(OSError, LabError):
                if self.api("GET", "status/leader?stale", on=host).startswith(f"{host.address}:"):
                    return host
        return self.live_servers[0]

    def settings(self, on=None, **changes):
        address = f"https://{(on or self.live_servers[0]).address}:4646"
        tokens = {"token": self.token, "management_token": self.root_token}
        return {"name": "lab", "address": address} | tokens | self.certificates.settings() | changes

    def api(self, method, path, body=None, on=None, **arguments):
        url = f"https://{(on or self.seated()).address}:4646/v1/{path}"
        headers = {"X-Nomad-Token": self.root_token}
        arguments |= {"certificates": self.certificates, "session": self._session}
        return request(method, url, json=body, headers=headers, **arguments)

    def token_for(self, rules, name="fleetmend"):
        self.api("POST", f"acl/policy/{name}", {"Name": name, "Rules": rules})
        return self.api("POST", "acl/token", {"Type": "client", "Policies": [name]})["SecretID"]

    def add(self, host=None, server=False, wait=True, **options):
        host = host or self.lab.launch()
        self._start(host, server, **options)
        if server:
            self.servers.append(host)
        if wait:
            self.settle() if server else self.joined(host)
        return host

    def rejoin(self, host):
        """The client loses its state and starts again, under a new id. Returns the old one."""
        old = self.node_id(host)
        host.kill()
        shutil.rmtree(host.folder("nomad") / "data")
        self.add(host)
        return old

    def federate(self, other):
        self.api("PUT", f"agent/join?address={other.live_servers[0].address}")
        until(lambda: {other.member(host) for host in other.live_servers} <= self.members().keys(), "the federation")

    def member(self, host):
        return f"{host.nomad_name}.{self.region}"

    def joined(self, *clients):
        for host in clients:
            until(lambda host=host: self.status(host) == "ready", f"{host.nomad_name} to be ready")

    def settle(self):
        wanted = {self.member(host) for host in self.live_servers}
        until(lambda: wanted <= self.healthy_voters(), "Nomad's voters")

    def noticed(self, *hosts):
        """Every server must have noticed: each has its own member list, and a client agent asks any of them."""

        def lost(host):
            if host not in self.servers:
                return self.status(host) == "down"
            name = self.member(host)
            views = (self.members(on=server).get(name) for server in self.live_servers if server not in hosts)
            return all(view in ("failed", "left", None) for view in views) and name not in self.healthy_voters()

        until(lambda: all(map(lost, hosts)), "Nomad to notice", seconds=240, pause=0.25)

    def autopilot(self, cleanup):
        settings = self.api("GET", "operator/autopilot/configuration") | {"CleanupDeadServers": cleanup}
        self.api("PUT", "operator/autopilot/configuration", settings)

    def node_id(self, host):
        return self._id_file(host, host in self.servers).read_text().strip()

    def node_secret(self, host):
        return self._id_file(host, server=False).with_name("secret-id").read_text().strip()

    def node(self, host):
        return self.api("GET", f"node/{self.node_id(host)}")

    def eligible(self):
        return {node["Name"] for node in self.api("GET", "nodes") if node["SchedulingEligibility"] == "eligible"}

    def set_eligibility(self, host, eligibility):
        self.api("PUT", f"node/{self.node_id(host)}/eligibility", {"Eligibility": eligibility})

    def status(self, host):
        return (self.api("GET", f"node/{self.node_id(host)}", allow=(404,)) or {}).get("Status")

    def drain(self, host, seconds=0):
        self.api("PUT", f"node/{self.node_id(host)}/drain", {"DrainSpec": {"Deadline": seconds * 10**9}})

    def nodes(self):
        return {node["Name"]: node["Status"] for node in self.api("GET", "nodes")}

    def members(self, on=None):
        return {member["Name"]: member["Status"] for member in self.api("GET", "agent/members", on=on)["Members"]}

    def peers(self):
        return {server["Node"] for server in self.api("GET", "operator/raft/configuration")["Servers"]}

    def leader(self):
        address = self.api("GET", "status/leader").partition(":")[0]
        return next(host for host in self.live_servers if host.address == address)

    def healthy_voters(self):
        servers = self.api("GET", "operator/autopilot/health", unhealthy=True)["Servers"] or ()
        return {server["Name"] for server in servers if server["Voter"] and server["Healthy"]}

    def run_job(self, name, count=1, namespace="default", **group):
        task = {"Name": "work", "Driver": "mock_driver", "Config": {"run_for": "1h"}}
        task["Resources"] = {"CPU": 20, "MemoryMB": 16}
        timing = {
            "MaxParallel": 1,
            "HealthCheck": "task_states",
            "MinHealthyTime": 10**9,
            "HealthyDeadline": 6 * 10**10,
        }
        groups = [{"Name": "work", "Count": count, "Tasks": [task], "Migrate": timing, "Update": timing} | group]
        job = {"ID": name, "Namespace": namespace, "Type": "service", "Datacenters": ["dc1"], "TaskGroups": groups}
        self.api("POST", "jobs", {"Job": job})
        until(lambda: len(self.running(name, namespace)) == count, f"job {name}")
        return self.running(name, namespace)

    def running(self, job, namespace="default"):
        allocations = self.api("GET", f"job/{job}/allocations?namespace={namespace}")
        return [found for found in allocations if found["ClientStatus"] == "running"]

    def registrations(self, service):
        return self.api("GET", f"service/{service}")

    def _id_file(self, host, server):
        return host.folder("nomad") / ("data/server/node-id" if server else "data/client/client-id")

    def _start(self, host, server, name=None, meta=None, node_id=None):
        host.nomad_name = name or f"nomad-{'server' if server else 'client'}-{host.address.replace('.', '-')}"
        folder = host.folder("nomad")
        if node_id:
            self._id_file(host, server).parent.mkdir(parents=True)
            self._id_file(host, server).write_text(node_id)
        seeds = [other.address for other in self.servers if not other.terminated]
        config = {
            "name": host.nomad_name,
            "region": self.region,
            "data_dir": str(folder / "data"),
            "bind_addr": host.address,
            "advertise": dict.fromkeys(("http", "rpc", "serf"), host.address),
            "disable_update_check": True,
            "leave_on_interrupt": True,
            "acl": {"enabled": True},
            "consul": {
                "address": f"{host.address}:1",
                **dict.fromkeys(("auto_advertise", "server_auto_join", "client_auto_join"), False),
            },
            "tls": {
                "http": True,
                "verify_https_client": True,
                "ca_file": str(self.certificates.ca),
                "cert_file": str(self.certificates.cert),
                "key_file": str(self.certificates.key),
            },
        }
        if server:
            config["autopilot"] = {"server_stabilization_time": "1s", "last_contact_threshold": "1s"}
            config["server"] = {
                "enabled": True,
                "bootstrap_expect": self._expect if host in self.servers else 0,
                "min_heartbeat_ttl": "1s",
                "heartbeat_grace": "2s",
                "num_schedulers": 1,
                "server_join": {"retry_join": seeds, "retry_interval": "1s"},
            } | self._server_settings
        else:
            config["client"] = {
                "enabled": True,
                "servers": seeds,
                "network_interface": "lo",
                "cpu_total_compute": 1000,
                "memory_total_mb": 1000,
                "meta": meta or {},
                "options": {"fingerprint.denylist": _FINGERPRINTS, "driver.allowlist": "mock_driver"},
            }
        (folder / "config.json").write_text(json.dumps(config))
        host.run("nomad", [program(self._binary), "agent", "-config", folder / "config.json"])
