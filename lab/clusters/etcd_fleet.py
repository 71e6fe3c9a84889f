"""A real etcd cluster on EC2 hosts that come and go. A new host adds itself, as its user data would."""

import json
import socket
import threading

import trustme

from lab.clusters.etcd import FILES
from lab.clusters.etcd_elsewhere import EtcdElsewhere
from lab.process import hand_over, until
from lab.programs import program


class EtcdFleet(EtcdElsewhere):
    """Its certificates have the common name `root`, which with user auth on is etcd's administrator."""

    def __init__(self, lab, name="lab", *, style="flags", security="mutual", size=3, local_clients=False):
        """With `local_clients`, each member serves clients at an address that it does not advertise."""
        self.lab, self.name, self.ca, self.allowed_cn = lab, name, trustme.CA(), None
        self.style, self.supervised, self._security = style, False, {"": security, "peer-": security}
        self.names, self._by_name, self._local_clients = {}, {}, local_clients
        self.members = [self.launch() for _ in range(size)]
        for host in self.members:
            self._prepare(host)
        for host in self.members:
            self.start(host)
        assert lab.ssm
        self.settle()

    def settings(self, **changes):
        return {"name": self.name, "members": "remove"} | changes

    def launch(self, address=None):
        return self.lab.launch(address, tags={"fleetmend:etcd": self.name})

    def _prepare(self, host):
        self.names[host] = f"etcd{len(self.names) + 1}"
        leaf = self.ca.issue_cert(host.address, "127.0.0.1", "localhost", common_name="root")
        parts = {"cert": leaf.cert_chain_pems[0], "key": leaf.private_key_pem, "ca": self.ca.cert_pem}
        for part, path in FILES.items():
            self.write(host, path, parts[part].bytes())

    def url(self, host, prefix=""):
        return self._by_name[host] if prefix and host in self._by_name else super().url(host, prefix)

    def start(self, host, **more):
        usual = {
            "advertise-client-urls": self.url(host).replace(
                host.address, "localhost" if self._local_clients else host.address
            ),
            "listen-peer-urls": self.url(host, "peer-").replace("localhost", "127.0.0.1"),
            "initial-cluster": ",".join(f"{self.names[one]}={self.url(one, 'peer-')}" for one in self.members),
        }
        super().start(host, **usual | more)

    def give_etcdctl(self, host):
        (host.folder("bin") / "etcdctl").symlink_to(program("etcd").with_name("etcdctl"))
        hand_over(host.folder("bin"))
        host.environment = {"PATH": f"{host.folder('bin')}:{self.lab.ssm.environment(host)['PATH']}"}

    @property
    def running(self):
        return [host for host in self.members if "etcd" in host.processes and host.processes["etcd"].running]

    def seats(self):
        """Each member's id in hex, by its peer URL."""
        members = json.loads(self.control("member", "list", "-w", "json", hosts=self.running[:1]))["members"]
        return {member["peerURLs"][0]: f"{member['ID']:x}" for member in members}

    def seat_of(self, host):
        return self.seats().get(self.url(host, "peer-"))

    def leader(self):
        def leads(host):
            (status,) = (
                one["Status"] for one in json.loads(self.control("endpoint", "status", "-w", "json", hosts=[host]))
            )
            return status.get("leader") == status["header"]["member_id"]

        return until(lambda: next(filter(leads, self.running), None), "a leader")

    def follower(self):
        leader = self.leader()
        return next(host for host in self.running if host is not leader)

    def settle(self, authority=None):
        until(lambda: self.control("get", "any", hosts=self.running[:1]) == "", "etcd's quorum")
        for host in self.running:
            until(lambda host=host: self.control("get", "any", hosts=[host], timeout="1s") == "", f"etcd on {host}")

    def add(self, host, *, by_name=False):
        """Starts it as a learner. With `by_name`, its peer URL has the one DNS name that every machine knows."""
        self._prepare(host)
        if by_name:
            with socket.create_server(("127.0.0.1", 0)) as free:
                self._by_name[host] = f"{self.url(host, 'peer-').partition(':')[0]}://localhost:{free.getsockname()[1]}"
        self._change("add", self.names[host], "--learner", f"--peer-urls={self.url(host, 'peer-')}")
        seats = self.seats()
        self.members = [one for one in self.members if not one.terminated and self.url(one, "peer-") in seats] + [host]
        self.start(host, **{"initial-cluster-state": "existing"})

    def promote(self, host):
        self._change("promote", self.seat_of(host), without=host)

    def join(self, host=None, **how):
        host = host or self.launch()
        self.add(host, **how)
        self.promote(host)
        self.settle()
        return host

    def tag(self, host):
        tag = {"Key": "fleetmend:etcd", "Value": self.name}
        self.lab.cloud.client("ec2").create_tags(Resources=[host.id], Tags=[tag])

    def boot(self, host):
        """For an Auto Scaling group, which does not wait for its new host."""
        self.tag(host)
        joining = threading.Thread(target=self.join, args=(host,))
        joining.start()
        self.lab.closing.callback(joining.join)

    def _change(self, *arguments, without=None):
        """etcd refuses an add until its links are 5 s old, and a promotion until the learner has caught up."""

        def attempt():
            return self.control("member", *arguments, hosts=[host for host in self.running if host is not without][:1])

        until(attempt, f"etcd's member {arguments[0]}", pause=0.3)
