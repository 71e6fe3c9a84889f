"""A real Vault cluster with raft storage and a quick autopilot."""

import json
import socket
from contextlib import contextmanager, suppress
from unittest import mock

from lab import ROOT, LabError
from lab.aws.cloud import ACCOUNT, REGION
from lab.clusters.api import Certificates, new_session, request
from lab.clusters.balancer import balancer
from lab.process import until
from lab.programs import program

SAMPLE_POLICY = ROOT / "samplecfg/vault-policy.hcl"
PORT = 8200
CALLER = f"arn:aws:iam::{ACCOUNT}:user/moto"
"""Who the lab's own credentials are, to its STS."""
NAME = "localhost"
"""The only DNS name that a node can go by: the binary is static, so it knows no names but the machine's."""
_NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}
_AUTOPILOT = {"server_stabilization_time": "1s", "last_contact_threshold": "7s"}
"""Standbys report every 5 s, which no setting changes. Under a lower threshold, live ones keep turning unhealthy."""


@contextmanager
def name_leads_to(host):
    """Meanwhile this process finds that host under `NAME`. With None, it finds that there is no such name."""
    look_up = socket.getaddrinfo

    def answer(name, *arguments, **options):
        if name == NAME and host is None:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return look_up(host.address if name == NAME else name, *arguments, **options)

    with mock.patch.object(socket, "getaddrinfo", answer):
        yield


class VaultCluster:
    """`token` has the sample policy and no other.

    With `auto_unseal` its key is in the lab's KMS, and a new node joins by itself. Otherwise it has a Shamir seal.
    With another `storage` than raft it is one node.
    """

    def __init__(self, lab, servers=3, *, hosts=None, tls=False, auto_unseal=False, storage="raft", autopilot=None):
        self.lab, self._storage = lab, storage
        self._session = lab.closing.enter_context(new_session())
        self.certificates = Certificates(lab.on_premises().directory, "vault.lab") if tls else None
        self.scheme = "https" if tls else "http"
        self._kms_key = lab.cloud.client("kms").create_key()["KeyMetadata"]["KeyId"] if auto_unseal else None
        self.root_token, self.servers = "", []
        first, *others = hosts or [lab.launch() for _ in range(servers)]
        self._initialise(first)
        if storage == "raft":
            self.api("POST", "sys/storage/raft/autopilot/configuration", _AUTOPILOT | (autopilot or {}))
        self.token = self.token_for(SAMPLE_POLICY.read_text())
        for host in others:
            self.add(host, wait=False)
        for host in others:
            self.unseal(host)
        if storage == "raft":
            self.settle()
        self.address = f"{self.scheme}://{balancer(lab, lambda: (self.seated().address, PORT))}"

    @property
    def live_servers(self):
        return [host for host in self.servers if "vault" in host.processes and host.processes["vault"].running]

    def seated(self):
        """As a balancer's health check would have it: the active node, or else any."""
        with suppress(LabError):
            return self.leader()
        return self.live_servers[0]

    def url(self, host):
        return f"{self.scheme}://{host.address}:{PORT}"

    def settings(self, on=None, **changes):
        """Through a load balancer, unless it is `on` one host."""
        tls = self.certificates.settings() if self.certificates else {}
        return {"name": "lab", "address": self.url(on) if on else self.address, "token": self.token} | tls | changes

    def api(self, method, path, body=None, on=None, **arguments):
        url = f"{self.url(on or self.seated())}/v1/{path}"
        arguments |= {"certificates": self.certificates, "session": self._session}
        return request(method, url, json=body, headers={"X-Vault-Token": self.root_token}, **arguments)

    def token_for(self, rules, name="fleetmend", ttl="720h"):
        self.api("PUT", f"sys/policies/acl/{name}", {"policy": rules})
        wanted = {"policies": [name], "no_default_policy": True, "ttl": ttl}
        return self.api("POST", "auth/token/create", wanted)["auth"]["client_token"]

    def allow_aws_login(self, role, principal=CALLER, server_id=""):
        """Vault asks the lab's STS who has signed. `principal` is an ARN."""
        endpoints = dict.fromkeys(("endpoint", "iam_endpoint", "sts_endpoint"), self.lab.cloud.url)
        client = {"access_key": "lab", "secret_key": "lab", "sts_region": REGION} | endpoints
        if "aws/" not in self.api("GET", "sys/auth")["data"]:
            self.api("POST", "sys/auth/aws", {"type": "aws"})
        self.api("POST", "auth/aws/config/client", client | {"iam_server_id_header_value": server_id})
        bound = {"auth_type": "iam", "bound_iam_principal_arn": principal, "resolve_aws_unique_ids": False}
        grant = {"token_policies": "fleetmend", "token_no_default_policy": True, "token_ttl": "1h"}
        self.api("POST", f"auth/aws/role/{role}", bound | grant)

    def add(self, host=None, wait=True, **options):
        """Without `wait`, a node with a Shamir seal stays sealed.

        A replacement may take a dead node's `node_id`. Raft knows a `named` node by `NAME`. One that does not `join`
        stays uninitialised.
        """
        host = host or self.lab.launch()
        self._start(host, **options)
        if wait:
            self.unseal(host)
            self.settle()
        return host

    def unseal(self, host):
        """The key is sent once: a node that is unsealed twice misbehaves when it leads."""
        until(lambda: self.seal_status(host)["initialized"], f"{host.vault_id} to find its cluster")
        if not self._kms_key:
            self.api("PUT", "sys/unseal", {"key": self._unseal_key}, on=host)
        until(lambda: not self.seal_status(host)["sealed"], f"{host.vault_id} to be unsealed")

    def seal(self, host):
        """A restart, after which a node with a Shamir seal waits for its key."""
        host.processes["vault"].stop()
        host.processes["vault"].start()
        until(lambda: self.seal_status(host), f"{host.vault_id} to listen")

    def seal_status(self, host):
        return self.api("GET", "sys/seal-status", on=host)

    def settle(self):
        wanted = {host.vault_id for host in self.live_servers}
        until(lambda: wanted <= self.healthy_voters(), "Vault's voters")

    def noticed(self, *hosts):
        def is_missed(host):
            return self.reports().get(host.vault_id, {}).get("healthy") is not True

        until(lambda: all(map(is_missed, hosts)), "Vault to notice", pause=0.05)

    def peers(self):
        """Each seat's node id, and the host that raft has for it."""
        servers = self.api("GET", "sys/storage/raft/configuration")["data"]["config"]["servers"]
        return {server["node_id"]: server["address"].partition(":")[0] for server in servers}

    def reports(self):
        return self.api("GET", "sys/storage/raft/autopilot/state")["data"]["servers"]

    def healthy_voters(self):
        return {name for name, one in self.reports().items() if one["healthy"] and one["status"] != "non-voter"}

    def leader(self):
        """The last one is asked first, so that a frozen standby costs no time."""
        for host in sorted(self.live_servers, key=lambda host: host is not self._led_last):
            with suppress(OSError, LabError):
                self.api("GET", "sys/health", on=host, timeout=1)
                self._led_last = host
                return host
        raise LabError("Vault has no active node")

    def standbys(self):
        leader = self.leader()
        return [host for host in self.live_servers if host is not leader]

    def _initialise(self, host):
        self._led_last = host
        self._start(host)
        until(lambda: self.seal_status(host), "Vault to listen")
        kind = "recovery" if self._kms_key else "secret"
        made = self.api("PUT", "sys/init", {f"{kind}_shares": 1, f"{kind}_threshold": 1}, on=host)
        self.root_token, self._unseal_key = made["root_token"], next(iter(made["keys"]), None)
        self.unseal(host)
        until(self.leader, "an active node")

    def _start(self, host, node_id=None, join=True, named=False):
        host.vault_id = node_id or f"vault-{host.id or host.address}"
        folder = host.folder("vault")
        (folder / "data").mkdir(exist_ok=True)
        config = {
            "disable_mlock": True,
            "api_addr": self.url(host),
            "cluster_addr": f"https://{host.address}:{PORT + 1}",
            "listener": {"tcp": {"address": f"{host.address}:{PORT}"} | self._listener_tls()},
            "storage": {self._storage: {"path": str(folder / "data")}},
        }
        if named:
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            config["cluster_addr"] = f"https://{NAME}:{port}"
            config["listener"]["tcp"]["cluster_address"] = f"127.0.0.1:{port}"
        if self._storage == "raft":
            config["storage"]["raft"] |= {
                "node_id": host.vault_id,
                "performance_multiplier": 1,
                "autopilot_reconcile_interval": "500ms",
                "autopilot_update_interval": "250ms",
            }
            if join and self.live_servers:
                config["storage"]["raft"]["retry_join"] = [self._way_to(other) for other in self.live_servers]
        if self._kms_key:
            keys = {"access_key": "lab", "secret_key": "lab", "kms_key_id": self._kms_key}
            config["seal"] = {"awskms": {"region": REGION, "endpoint": self.lab.cloud.url} | keys}
        (folder / "config.json").write_text(json.dumps(config))
        host.run("vault", [program("vault"), "server", "-config", folder / "config.json"], _NO_METADATA)
        if host not in self.servers:
            self.servers.append(host)

    def _listener_tls(self):
        if not (files := self.certificates):
            return {"tls_disable": True}
        return {
            "tls_cert_file": str(files.cert),
            "tls_key_file": str(files.key),
            "tls_client_ca_file": str(files.ca),
            "tls_require_and_verify_client_cert": True,
        }

    def _way_to(self, host):
        way = {"leader_api_addr": self.url(host)}
        if files := self.certificates:
            way |= {
                "leader_tls_servername": files.name,
                "leader_ca_cert_file": str(files.ca),
                "leader_client_cert_file": str(files.cert),
                "leader_client_key_file": str(files.key),
            }
        return way
