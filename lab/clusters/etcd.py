"""A real etcd cluster with client and peer mTLS, whose files are copies of Puppet's."""

import base64
import json
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import trustme

from lab.clusters import etcd_client
from lab.process import USER, hand_over, until
from lab.programs import program

# SSM sends every member the same paths, and here all share one file system. A script starts in its host's directory.
HERE = "/proc/self/cwd"
FILES = {"cert": "tls/etcd.crt", "key": "tls/etcd.key", "ca": "tls/ca.crt"}
PUPPET = {"cert": "puppet/certs/node.pem", "key": "puppet/private_keys/node.pem", "ca": "puppet/certs/ca.pem"}


class EtcdCluster:
    def __init__(self, lab, size=3, name="lab", allowed_cn=None):
        """With `allowed_cn`, the peer ports take no other common name, and `issue` gives that one by default."""
        self.allowed_cn = allowed_cn
        self.lab, self.name, self.ca = lab, name, trustme.CA()
        self.members = [lab.launch(tags={"fleetmend:etcd": name}) for _ in range(size)]
        self._issue_all(self.ca)
        peers = ",".join(f"{host.id}=https://{host.address}:2380" for host in self.members)
        for host in self.members:
            client, peer = f"https://{host.address}:2379", f"https://{host.address}:2380"
            flags = {"name": host.id, "data-dir": "data", "initial-cluster": peers, "pre-vote": "true"}
            flags |= {"listen-client-urls": client, "advertise-client-urls": client}
            flags |= {"listen-peer-urls": peer, "initial-advertise-peer-urls": peer}
            for side in ("", "peer-"):
                names = {"cert": "cert-file", "key": "key-file", "ca": "trusted-ca-file"}
                flags |= {side + flag: host.directory / FILES[part] for part, flag in names.items()}
                flags[f"{side}client-cert-auth"] = "true"
            if allowed_cn:
                flags["peer-cert-allowed-cn"] = allowed_cn
            host.run("etcd", [program("etcd"), *(f"--{key}={value}" for key, value in flags.items())])
        assert lab.ssm
        self.settle()

    def _issue_all(self, authority):
        for host in self.members:
            self.issue(host, authority, FILES, PUPPET)
        time.sleep(0.1)  # A process must be measurably younger than its files.

    def settings(self, **changes):
        files = {part: f"{HERE}/{path}" for part, path in FILES.items()}
        return {
            "name": self.name,
            "user": USER,
            "files": files,
            "puppet": f"{HERE}/puppet",
            "settle": 0,
            "stable_for": 0,
            "timeout": 20,
        } | changes

    def issue(self, host, authority, *places, name=None, calls_from="127.0.0.1", **options):
        # A member checks where a peer calls from, and on loopback that is 127.0.0.1.
        leaf = authority.issue_cert(name or host.address, calls_from, **{"common_name": self.allowed_cn} | options)
        self._write_leaf(host, leaf, authority, places)

    def _write_leaf(self, host, leaf, authority, places):
        parts = {"cert": leaf.cert_chain_pems[0], "key": leaf.private_key_pem, "ca": authority.cert_pem}
        for place in places or [PUPPET]:
            for part, path in place.items():
                self.write(host, path, parts[part].bytes())

    def write(self, host, path, content):
        """As Puppet does, leave a file alone if it has that content."""
        file = host.directory / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists() or file.read_bytes() != content:
            file.write_bytes(content)
            hand_over(host.directory / path.partition("/")[0])

    def files(self):
        return [(host.directory / path).read_bytes() for host in self.members for path in FILES.values()]

    def reset(self):
        """Start every member again on the files of the first CA, with its data."""
        for host in self.members:
            host.kill()
            for path in FILES.values():
                (host.directory / path).unlink(missing_ok=True)
        self._issue_all(self.ca)
        for host in self.members:
            host.processes["etcd"].start()
        self.settle()

    def _identity(self, authority):
        path = self.lab.directory / f"client-{uuid.uuid4().hex}.pem"
        (authority or self.ca).issue_cert("client").private_key_and_cert_chain_pem.write_to_path(path)
        return str(path)

    def accepts(self, authority):
        call, accepted = etcd_client.client(self._identity(authority)), []
        for host in self.members:
            with suppress(OSError):
                accepted += [host] * (call(host.address, "/health")["health"] == "true")
        return accepted

    def settle(self, authority=None):
        until(lambda: self.accepts(authority) == self.members, "etcd to be healthy")

    def leader(self):
        call = etcd_client.client(self._identity(None))
        statuses = {host: call(host.address, "/v3/maintenance/status", {"a": 0}) for host in self.members}
        return next(host for host, status in statuses.items() if status["leader"] == status["header"]["member_id"])

    def advance(self, index):
        """Write until raft's index has reached this."""
        call, address = etcd_client.client(self._identity(None)), self.members[0].address
        for _ in range(index - int(call(address, "/v3/maintenance/status", {"a": 0})["raftIndex"])):
            call(address, "/v3/kv/put", {"key": "AA==", "value": "AA=="})

    @contextmanager
    def writing(self, *authorities):
        """A client writes meanwhile. Afterwards the log has its `keys`, its longest `stall` and what was `lost`."""
        log, prefix = SimpleNamespace(), f"{time.time_ns()}/"
        addresses, identities = (
            [host.address for host in self.members],
            list(map(self._identity, authorities or [None])),
        )
        command = [sys.executable, "-I", etcd_client.__file__, json.dumps([prefix, addresses, identities])]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
            try:
                yield log
            finally:
                vars(log).update(json.loads(writer.communicate()[0]))
        span = {"key": base64.b64encode(prefix.encode()).decode(), "range_end": "AA==", "keys_only": True}
        stored = etcd_client.client(identities[-1])(addresses[0], "/v3/kv/range", span)["kvs"]
        log.lost = set(log.keys) - {entry["key"] for entry in stored}
