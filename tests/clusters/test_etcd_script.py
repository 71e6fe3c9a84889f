"""etcd's script and its adapter, through SSM, on a real cluster whose peer ports allow one common name."""

import secrets

import pytest
import trustme

from fleetmend.core.config import EtcdCluster as Settings
from fleetmend.core.hosts import Instance
from fleetmend.systems.aws import Aws
from fleetmend.systems.etcd import (
    Admission,
    ChangeCommand,
    Etcd,
    Handshake,
    Install,
    OutcomeUnknown,
    Refusal,
    Refused,
    Restart,
)
from fleetmend.systems.remote import ssm
from lab.aws.template import STACK
from lab.clusters.etcd import FILES, PUPPET, EtcdCluster
from lab.process import until

NEW = trustme.CA()
ACCEPTED, REFUSED, UNKNOWN = Handshake.ACCEPTED, Handshake.REFUSED, Handshake.UNKNOWN


class Roll:
    """Takes steps by hand. Members are named by their position."""

    def __init__(self, cluster, name):
        self.cluster, self.name, self.steps = cluster, name, 0
        self.instances = [Instance(host.id, "running", host.address) for host in cluster.members]
        self.configure()

    def configure(self, **changes):
        self.etcd = Etcd(Settings(**self.cluster.settings(**changes)), ssm.Ssm(Aws(), f"{STACK}-etcd"))

    def inspect(self):
        return self.etcd.inspect(self.instances, self.name)

    def planned(self, number, install, restart=None):
        member = self.inspect()[number]
        self.steps += 1
        return ChangeCommand(
            marker=str(self.steps),
            epoch=0,
            digest=member.digest,
            staged_digest=member.staged_digest,
            install=install,
            restart=restart,
        )

    def change(self, number, change):
        self.etcd.change(self.instances[number], self.name, change)

    def admissions(self):
        """What the second and the third member say to the first."""
        first, *others = self.inspect()
        return [first.admissions[other.instance.id] for other in others]


@pytest.fixture(scope="module")
def cluster(lab):
    return EtcdCluster(lab, allowed_cn="etcd")


@pytest.fixture
def roll(cluster, lab):
    def state():
        return cluster.files(), [host.processes["etcd"].running for host in cluster.members]

    before = state()
    yield Roll(cluster, secrets.token_hex(8))
    lab.ssm.reset()
    if state() != before:
        cluster.reset()
    for host in cluster.members:
        for part, path in PUPPET.items():
            cluster.write(host, path, (host.directory / FILES[part]).read_bytes())


@pytest.mark.parametrize("fate", ["kill", "freeze"])
def test_a_restart_is_refused_if_another_voter_fails_while_the_command_waits(roll, cluster, lab, fate):
    cluster.issue(cluster.members[0], NEW)
    change, before = roll.planned(0, Install.BUNDLE, Restart(if_healthy=roll.instances[1:])), cluster.files()
    lab.ssm.before = lambda host, parameters: getattr(cluster.members[2], fate)()
    try:
        with pytest.raises(Refused) as raised:
            roll.change(0, change)
    finally:
        cluster.members[2].kill()
    assert raised.value.why == Refusal.VOTER_UNHEALTHY
    assert lab.ssm.restarts == []
    assert cluster.files() == before


def test_the_check_of_the_voters_can_be_waived_to_start_a_member_that_is_down(roll, cluster):
    for host in cluster.members[1:]:
        host.kill()
    for number in (1, 2):
        roll.change(number, roll.planned(number, Install.NONE, Restart(if_healthy=[])))
    cluster.settle()
    assert all(member.healthy for member in roll.inspect())


@pytest.mark.parametrize(
    ("flaw", "expected"),
    [({}, ACCEPTED), ({"common_name": "other"}, REFUSED), ({"calls_from": "127.0.0.2"}, REFUSED)],
    ids=["a good leaf", "another common name", "a lost address"],
)
def test_the_peers_are_asked_about_a_new_leaf_before_and_after_it_is_installed(roll, cluster, flaw, expected):
    cluster.issue(cluster.members[0], cluster.ca, **flaw)
    assert roll.admissions() == [Admission(live=ACCEPTED, wanted=expected)] * 2
    roll.change(0, roll.planned(0, Install.LEAF))
    assert roll.admissions() == [Admission(live=expected, wanted=expected)] * 2
    roll.etcd.restore(roll.instances[0], roll.name, epoch=0)
    assert roll.admissions() == [Admission(live=ACCEPTED, wanted=expected)] * 2


def test_a_leaf_of_a_new_ca_is_judged_only_by_a_peer_that_has_loaded_that_ca(roll, cluster):
    for host in cluster.members:
        cluster.issue(host, NEW, common_name="other")
    assert [admission.wanted for admission in roll.admissions()] == [UNKNOWN, UNKNOWN]
    for number in (0, 2):
        roll.change(number, roll.planned(number, Install.BUNDLE))
    roll.change(1, roll.planned(1, Install.BUNDLE, Restart(if_healthy=roll.instances[::2])))
    until(lambda: cluster.accepts(NEW) == [cluster.members[1]], "the second member to trust the new CA")
    assert [admission.wanted for admission in roll.admissions()] == [REFUSED, UNKNOWN]


def test_a_port_refuses_the_certificate_of_a_ca_that_it_has_not_loaded(roll, cluster):
    cluster.issue(cluster.members[0], NEW, FILES)
    first, second, _ = roll.inspect()
    assert [side.handshake for side in first.sides.values()] == [REFUSED, REFUSED]
    assert [side.handshake for side in second.sides.values()] == [ACCEPTED, ACCEPTED]


def test_a_leaf_of_an_intermediate_ca_is_presented_with_its_chain(roll, cluster):
    host = cluster.members[0]
    leaf = cluster.ca.create_child_ca().issue_cert(host.address, "127.0.0.1", common_name="etcd")
    cluster.write(host, PUPPET["cert"], b"".join(pem.bytes() for pem in leaf.cert_chain_pems))
    cluster.write(host, PUPPET["key"], leaf.private_key_pem.bytes())
    assert [admission.wanted for admission in roll.admissions()] == [ACCEPTED, ACCEPTED]


def test_a_newer_certificate_in_acm_is_staged_in_place_of_the_first_and_served(roll, cluster, lab):
    def renew():
        host = cluster.members[0]
        leaf = cluster.ca.issue_cert(host.address, "127.0.0.1", common_name="etcd", key_type=trustme.KeyType.RSA)
        pems = {
            "Certificate": leaf.cert_chain_pems[0],
            "PrivateKey": leaf.private_key_pem,
            "CertificateChain": cluster.ca.cert_pem,
        }
        roll.configure(puppet=None, acm=lab.cloud.exportable({key: pem.bytes() for key, pem in pems.items()}))

    del roll.instances[1:]
    renew()
    roll.inspect()
    (unchanged,) = roll.inspect()
    assert unchanged.source.digest == unchanged.staged_digest
    renew()
    (member,) = roll.inspect()
    assert member.source.material != member.sides["client"].wanted

    roll.etcd.restage(roll.instances[0], roll.name, source_digest=member.source.digest)
    roll.change(0, roll.planned(0, Install.LEAF))

    assert roll.inspect()[0].sides["client"].served == member.source.material.chain


def test_what_puppet_rewrites_in_mid_roll_stops_the_next_change_and_survives_the_restore(roll, cluster):
    host = cluster.members[0]
    cluster.issue(host, cluster.ca)
    roll.change(0, roll.planned(0, Install.LEAF))
    restart = roll.planned(0, Install.NONE, Restart(if_healthy=roll.instances[1:]))
    cluster.issue(host, cluster.ca, FILES)
    rewritten = cluster.files()

    with pytest.raises(Refused, match="changed since"):
        roll.change(0, restart)
    restoration = roll.etcd.restore(roll.instances[0], roll.name, epoch=0)

    assert len(restoration.left) == 2
    assert cluster.files() == rewritten


def test_a_command_that_ssm_holds_back_has_an_unknown_outcome(roll, lab, monkeypatch):
    change = roll.planned(0, Install.NONE, Restart(if_healthy=[]))
    monkeypatch.setattr(ssm, "PATIENCE", 0)
    lab.ssm.before = lambda host, parameters: False
    with pytest.raises(OutcomeUnknown):
        roll.change(0, change)
