"""Real clusters as the release found them. The capture and the tests build the same ones."""

import hashlib
import signal
import uuid

import trustme
from cryptography import x509

from lab.clusters.consul import ConsulCluster
from lab.clusters.etcd import PUPPET, EtcdCluster
from lab.clusters.fleet import Fleet
from lab.clusters.nomad import NomadCluster
from lab.clusters.salt import Salt
from lab.process import until


def identities(**hosts):
    """All that tells a host from the one that plays its part in another run."""
    found = {}
    for part, host in hosts.items():
        found |= {f"{part} instance": host.id, f"{part} address": host.address}
        found[f"{part} address in names"] = host.address.replace(".", "-")
    return found


def node_id(part):
    """The ledger is divided by node id, so these are the same in every run."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, part))


def grow(lab, group, by):
    """As a roll does. Returns the new hosts."""
    before, size = group.hosts, group.desired + by
    scaling = lab.cloud.client("autoscaling")
    scaling.update_auto_scaling_group(AutoScalingGroupName=group.name, DesiredCapacity=size, MaxSize=size)
    return [host for host in group.hosts if host not in before]


class Hosts:
    """A worker in Consul and Nomad, a Nomad server, an exempt host, and one that died before anything saw it."""

    def __init__(self, lab):
        self.consul, self.nomad = ConsulCluster(lab), NomadCluster(lab)
        self.worker, self.server, self.unseen = (lab.launch() for _ in range(3))
        self.exempt = lab.launch(tags={"fleetmend": "ignore"})
        agents = {"worker": self.worker, "exempt": self.exempt, "unseen": self.unseen}
        for part, host in agents.items():
            self.consul.add(host, wait=False, node_id=node_id(part))
        self.nomad.add(self.worker, wait=False, node_id=node_id("worker"))
        self.nomad.add(self.server, server=True, wait=False, node_id=node_id("server"))
        self.consul.joined(*agents.values())
        self.nomad.joined(self.worker)
        until(lambda: len(self.nomad.members()) == 2, "the second Nomad server")
        self.unseen.terminate(forget=True)
        self.consul.noticed(self.unseen)
        self.config = {"consul": [self.consul.settings()], "nomad": [self.nomad.settings()]}
        self.identities = identities(server=self.server, **agents)

    def terminate_the_rest(self):
        self.worker.terminate()
        self.exempt.terminate(forget=True)
        self.server.terminate(signal.SIGINT)
        self.consul.noticed(self.worker, self.exempt)
        self.nomad.noticed(self.worker, self.server)


class Clients:
    """Two Nomad clients in a group. `busy` runs the job web, and `idle` nothing."""

    def __init__(self, lab, **server_settings):
        self.fleet = Fleet(lab, servers=1, clients=2, **server_settings)
        self.nomad, self.group = self.fleet.nomad, self.fleet.clients
        # A roll takes the hosts in the order of their ids.
        self.idle, self.busy = sorted(self.group.hosts, key=lambda host: host.id)
        self.nomad.set_eligibility(self.idle, "ineligible")
        self.nomad.run_job("web")
        self.nomad.set_eligibility(self.idle, "eligible")
        self.config = {"nomad": [self.fleet.settings()]}
        self.identities = identities(idle=self.idle, busy=self.busy)
        self.identities |= {"idle node": self.nomad.node_id(self.idle), "busy node": self.nomad.node_id(self.busy)}

    def scale_in(self):
        """A hook holds `busy` on its way to the warm pool. Returns the event."""
        event = self.group.scale_in(self.busy, destination="WarmPool")
        self.identities["hook token"] = event["detail"]["LifecycleActionToken"]
        return event

    def pin_a_job_and_outdate_busy(self):
        here = {"LTarget": "${node.unique.name}", "RTarget": self.busy.nomad_name, "Operand": "="}
        self.nomad.run_job("pinned", Constraints=[here])
        self.group.outdate(self.busy)

    def is_empty(self, host):
        allocations = self.nomad.api("GET", f"node/{self.nomad.node_id(host)}/allocations")
        return all(allocation["ClientStatus"] == "complete" for allocation in allocations)


class Servers:
    """Three Nomad servers in a group."""

    def __init__(self, lab):
        self.fleet = Fleet(lab, clients=0)
        self.nomad, self.group = self.fleet.nomad, self.fleet.servers
        self.leader = self.nomad.leader()
        self.follower, self.third = (host for host in self.group.hosts if host is not self.leader)
        self.config = {"nomad": [self.fleet.settings()]}
        parts = {"leader": self.leader, "follower": self.follower, "third": self.third}
        self.identities = identities(**parts) | {
            f"{part} node": self.nomad.node_id(host) for part, host in parts.items()
        }

    def scale_in(self, host):
        event = self.group.scale_in(host)
        self.identities["hook token"] = event["detail"]["LifecycleActionToken"]
        return event


class Etcd:
    """Three etcd members."""

    def __init__(self, lab):
        self.etcd = EtcdCluster(lab)

    def config(self, **changes):
        return {"etcd": [self.etcd.settings(**changes)]}

    @property
    def identities(self):
        """The generation is the name under which the release remembered a set of certificates."""
        files = [host.directory / PUPPET[part] for host in self.etcd.members for part in ("cert", "ca")]
        signatures = {x509.load_pem_x509_certificate(file.read_bytes()).signature for file in files}
        members = {f"member {number}": host for number, host in enumerate(self.etcd.members, 1)}
        return identities(**members) | {"generation": hashlib.sha256(b"".join(sorted(signatures))).hexdigest()[:16]}


class NewCa(Etcd):
    """With a dependant. Puppet has certificates of a new CA, and none is installed yet."""

    def __init__(self, lab):
        super().__init__(lab)
        self.new_ca = trustme.CA()
        self.dependant = lab.launch(tags={"fleetmend:etcd": "dependant"})
        self.dependant.run("kube-apiserver", ["sleep", "600"])
        for host in self.etcd.members:
            self.etcd.issue(host, self.new_ca)

    @property
    def identities(self):
        return super().identities | identities(dependant=self.dependant)

    def config(self, **changes):
        dependants = [{"unit": "kube-apiserver", "instances": self.dependant.id}]
        return super().config(dependants=dependants, **changes)

    def break_every_restart(self):
        for host in self.etcd.members:
            host.processes["etcd"].command.append("--broken")


class Minions:
    """A Salt master with the minions web and db."""

    def __init__(self, lab):
        self.salt = Salt(lab)
        self.web, self.db = self.salt.add("web", "db", random_reauth_delay=1)
        self.config = {"salt": [self.salt.settings()]}

    def restarting(self):
        """A config that gives up on a minion at once, and restarts it."""
        return {"salt": [self.salt.settings(restart_minions=True, deadline=0, timeout=2)]}

    def identities(self, old=None):
        """`old` is the host of a third minion."""
        return identities(master=self.salt.host, web=self.web, db=self.db, **({"old": old} if old else {}))
