"""Real etcd clusters outside AWS: reached over SSH, and set up in ways that fleetmend must find out."""

import json
import subprocess
import threading
import time
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import trustme
import yaml

from lab import LabError
from lab.clusters.etcd import FILES, HERE, EtcdCluster
from lab.process import hand_over, until
from lab.programs import program

SUPERVISOR = 'while :; do "$@"; sleep 0.3; done'
"""Stands in for the kubelet or Docker: it starts etcd again whenever that ends."""
VERIFYING_CLIENT = """cp "$1" loaded.crt
while :; do
  if curl --silent --max-time 10 --cacert loaded.crt "$2/version" >/dev/null; then echo ok; else echo "failed $?"; fi
  sleep 0.1
done >>calls"""
"""A dependant. It loads its CA file as it starts, and checks etcd's certificate on one new connection after another."""
_FLAGS = {"cert": "cert-file", "key": "key-file", "ca": "trusted-ca-file"}


class EtcdElsewhere(EtcdCluster):
    """`style` is `flags`, `variables` or `config file`. `client` and `peer` are `mutual`, `tls` or `plain`.

    Like Puppet's, every certificate has a common name, so with user auth on the gateway refuses it.
    """

    def __init__(self, lab, name, *, style, client="mutual", peer="mutual", supervised=False, size=3):
        self.lab, self.name, self.ca, self.allowed_cn = lab, name, trustme.CA(), None
        self.style, self.supervised, self._security = style, supervised, {"": client, "peer-": peer}
        self.members = [lab.on_premises() for _ in range(size)]
        self.names = {host: f"{name}{number}" for number, host in enumerate(self.members, 1)}
        self._issue_all(self.ca)
        for host in self.members:
            lab.ssh.serve(host, self.names[host])
            self.start(host)
        self.settle()

    def issue(self, host, authority, *places, **options):
        """The certificate also has the name under which the member advertises its client port."""
        names = (host.address, f"{self.names[host]}.lab.test", "127.0.0.1")
        leaf = authority.issue_cert(*names, **{"common_name": self.names[host]} | options)
        self._write_leaf(host, leaf, authority, places)

    def settings(self, **changes):
        usual = {"name": self.name, "ssh": self.lab.ssh.settings(*self.members), "puppet": f"{HERE}/puppet"}
        return usual | {"supervised": self.supervised, "stable_for": 0, "timeout": 30} | changes

    def url(self, host, prefix=""):
        scheme = "http" if self._security[prefix] == "plain" else "https"
        return f"{scheme}://{host.address}:{2380 if prefix else 2379}"

    def start(self, host, **more):
        """`more` are further flags."""
        client, peer = self.url(host), self.url(host, "peer-")
        flags = {
            "name": self.names[host],
            "data-dir": "data",
            "initial-cluster": ",".join(f"{name}={self.url(other, 'peer-')}" for other, name in self.names.items()),
            "initial-cluster-token": "the-cluster-s-secret",
            "listen-client-urls": client,
            "advertise-client-urls": client.replace(host.address, f"{self.names[host]}.lab.test"),
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "pre-vote": True,
        } | more
        tls = {prefix: self._tls(host, security) for prefix, security in self._security.items()}
        in_one_list = flags | {prefix + flag: value for prefix in tls for flag, value in tls[prefix].items()}
        as_text = {flag: "true" if value is True else str(value) for flag, value in in_one_list.items()}
        arguments, variables = [], {}
        if self.style == "config file":
            nested = {"client-transport-security": tls[""], "peer-transport-security": tls["peer-"]}
            (host.folder("etcd") / "etcd.yml").write_text(yaml.safe_dump(flags | nested))
            hand_over(host.folder("etcd"))
            arguments = ["--config-file", "etcd.yml"]
        elif self.style == "variables":
            variables = {f"ETCD_{flag.upper().replace('-', '_')}": value for flag, value in as_text.items()}
        else:
            arguments = [f"--{flag}={value}" for flag, value in as_text.items()]
        command = [program("etcd"), *arguments]
        if self.supervised:
            host.run("supervisor", ["sh", "-c", f"cd ../etcd; {SUPERVISOR}", "sh", *command], variables)
        else:
            host.run("etcd", command, variables)

    @staticmethod
    def _tls(host, security):
        parts = {"mutual": ("cert", "key", "ca"), "tls": ("cert", "key"), "plain": ()}[security]
        files = {_FLAGS[part]: str(host.directory / FILES[part]) for part in parts}
        return files | ({"client-cert-auth": True} if security == "mutual" else {})

    def pids(self):
        if not self.supervised:
            return [host.processes["etcd"].pid for host in self.members]
        children = (psutil.Process(host.processes["supervisor"].pid).children() for host in self.members)
        return [child.pid for found in children for child in found if child.name() == "etcd"]

    def close(self):
        for host in self.members:
            host.kill()

    def control(self, *arguments, authority=None, hosts=None, timeout="3s"):
        """etcdctl, as etcd's user root. It goes by gRPC, so it needs no gateway."""
        endpoints = ",".join(self.url(host) for host in hosts or self.members)
        options = [f"--endpoints={endpoints}", f"--dial-timeout={timeout}", f"--command-timeout={timeout}"]
        if self._security[""] != "plain":
            identity = self._root(authority or self.ca)
            options += [f"--cert={identity}", f"--key={identity}", "--insecure-skip-tls-verify"]
        done = subprocess.run(
            [program("etcd").with_name("etcdctl"), *options, *arguments], capture_output=True, text=True
        )
        if done.returncode:
            raise OSError(done.stderr)
        return done.stdout

    def _root(self, authority):
        path = self.lab.directory / f"root-{uuid.uuid5(uuid.NAMESPACE_OID, authority.cert_pem.bytes().decode())}.pem"
        if not path.exists():
            authority.issue_cert("root", common_name="root").private_key_and_cert_chain_pem.write_to_path(path)
        return path

    def turn_on_user_auth(self):
        for command in ("user add root:unused", "role add root", "user grant-role root root", "auth enable"):
            self.control(*command.split())

    def accepts(self, authority):
        def reads(host):
            try:
                return self.control("get", "any", authority=authority, hosts=[host], timeout="1s") == ""
            except OSError:
                return False

        return list(filter(reads, self.members))

    def add_dependant(self, unit):
        """On a host of its own, with a copy of the present CA. `calls` has a line for each of its connections."""
        host = self.lab.on_premises()
        self.write(host, "trust/ca.crt", self.ca.cert_pem.bytes())
        hand_over(host.directory)
        self.lab.ssh.serve(host, unit)
        command = ["sh", "-c", VERIFYING_CLIENT, "sh", host.directory / "trust/ca.crt", self.url(self.members[0])]
        host.run(unit, command, {"PATH": self.lab.ssm.environment(host)["PATH"]})
        host.calls = host.directory / unit / "calls"
        until(lambda: host.calls.read_text(), "the dependant's first call")
        return host

    @contextmanager
    def writing(self, *authorities):
        """A client writes meanwhile. Afterwards the log has its `keys`, its longest `stall` and what was `lost`."""
        log, prefix, ended = SimpleNamespace(keys=[], stall=0), f"{time.time_ns()}/", threading.Event()
        identities = list(authorities or [self.ca])

        def write():
            last = time.monotonic()
            while not ended.wait(0.05):
                key = f"{prefix}{time.monotonic_ns()}"
                try:
                    self.control("put", key, "x", authority=identities[0], timeout="1s")
                except OSError:
                    identities.append(identities.pop(0))
                    continue
                log.keys.append(key)
                log.stall, last = max(log.stall, time.monotonic() - last), time.monotonic()

        writer = threading.Thread(target=write)
        writer.start()
        try:
            yield log
        finally:
            ended.set()
            writer.join()
        stored = self.control("get", "--prefix", "--keys-only", prefix, authority=(authorities or [None])[-1])
        log.lost = set(log.keys) - set(stored.split())

    def served(self, host):
        """The certificate that a new connection to the client port gets, as PEM."""
        command = [program("openssl"), "s_client", "-connect", f"{host.address}:2379"]
        output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10).stdout
        if b"-----BEGIN" not in output:  # As between the renames of a new certificate and of its key.
            raise LabError(f"the handshake with {host.address} failed")
        return output[output.index(b"-----BEGIN") : output.index(b"-----END CERTIFICATE-----") + 26]

    def leader(self):
        statuses = json.loads(self.control("endpoint", "status", "-w", "json"))
        (url,) = (
            one["Endpoint"] for one in statuses if one["Status"]["leader"] == one["Status"]["header"]["member_id"]
        )
        return next(host for host in self.members if self.url(host) == url)
