"""Rolls of clusters that are not mutual TLS on both ports under systemd, or whose certificates have expired."""

from dataclasses import replace

import pytest

from fleetmend.core.config import EtcdCluster
from fleetmend.fixes.etcd import restore_rules
from fleetmend.fixes.etcd.seen import DependantUnit, SeenCluster
from fleetmend.fixes.etcd.state import Backup, Files, State
from fleetmend.systems import certificates
from fleetmend.systems.etcd import CaFile, Handshake, Install
from lab.simulation.etcd import pki
from tests.unit.builders import NOW
from tests.unit.builders.etcd import files, member, members, named, plan

API = [DependantUnit("host", "api")]
NEW, RENEWED = files("new"), files(serial=2)
EXPIRED = pki.material(**pki.files(pki.Leaf("old", 0, expired=True)))
INSTALLS = [f"install-certificate {name}" for name in "bca"]


def with_ports(seen, **ports):
    """Each port that has a certificate, with what its CA file is to etcd."""

    def side(old, ca_file):
        return replace(old, ca_file=ca_file, live=replace(old.live, ca=[]) if ca_file == CaFile.NONE else old.live)

    return [replace(one, sides={port: side(one.sides[port], ports[port]) for port in ports}) for one in seen]


def without_a_source(seen):
    return [replace(one, sides={port: replace(s, wanted=s.live) for port, s in one.sides.items()}) for one in seen]


@pytest.mark.parametrize(
    "ports",
    [{}, {"client": CaFile.NONE}, {"client": CaFile.UNREAD}, {"client": CaFile.LOADED}, {"peer": CaFile.LOADED}],
)
def test_a_cluster_that_is_current_is_left_alone(ports):
    for seen in (with_ports(members(), **ports), without_a_source(with_ports(members(), **ports))):
        decision = plan(*seen, dependants=API)
        assert decision.status == "done"
        assert decision.state is None


def test_a_new_issuer_reaches_the_dependants_first():
    decision = plan(*with_ports(members(wanted=NEW), client=CaFile.NONE), dependants=API)
    assert named(decision.remaining) == ["restart-dependant api on host", *INSTALLS]
    assert "set its `ca`" in decision.warnings[0]


def test_an_issuer_is_new_also_if_the_source_s_ca_file_has_both():
    seen = with_ports(members(wanted=files("new", trusts=("old", "new"))), client=CaFile.NONE)
    assert named(plan(*seen, dependants=API).remaining)[0] == "restart-dependant api on host"


def test_a_renewal_by_the_same_issuer_restarts_no_dependant():
    assert named(plan(*with_ports(members(wanted=RENEWED), client=CaFile.NONE), dependants=API).remaining) == INSTALLS


def test_a_ca_file_for_clients_holds_both_cas_before_they_restart():
    decision = plan(*with_ports(members(wanted=NEW), client=CaFile.UNREAD), dependants=[DependantUnit("a", "api")])
    ca_files = [f"install-ca-file {name}" for name in "bca"]
    assert named(decision.remaining) == [*ca_files, "restart-dependant api on a", *INSTALLS, *ca_files]
    assert decision.remaining[0].install == "bundle"
    assert decision.warnings == []


def test_a_dependant_that_went_first_does_not_keep_the_old_certificates_from_coming_back():
    seen = with_ports(members(wanted=NEW), client=CaFile.NONE)
    decision = plan(*seen, dependants=API, state=plan(*seen, dependants=API).state)
    assert named(decision.steps) == ["restart-dependant api on host"]
    assert not decision.state.committed


def test_a_new_issuer_with_no_dependants_is_a_warning():
    (warning,) = plan(*with_ports(members(wanted=NEW), client=CaFile.NONE)).warnings
    assert "Its clients must trust it" in warning


@pytest.mark.parametrize("port", ["client", "peer"])
def test_one_port_that_checks_its_callers_needs_the_restarts(port):
    restarts = [f"restart-member {name}" for name in "bca"]
    seen = with_ports(members(wanted=NEW), **{port: CaFile.LOADED})
    assert named(plan(*seen).remaining) == [*restarts, *INSTALLS, *restarts]


def test_plain_peers_must_answer_before_a_restart():
    seen = with_ports(members(wanted=NEW, peers_on_live=""), client=CaFile.LOADED)
    assert "has not answered on its peer port" in plan(*seen).message


def test_peers_that_trust_the_system_s_cas_get_no_new_issuer():
    seen = with_ports(members(wanted=NEW), client=CaFile.NONE, peer=CaFile.NONE)
    assert "no --peer-trusted-ca-file" in plan(*seen).message


def test_members_that_differ_in_their_use_of_tls_are_refused():
    odd, *others = members(wanted=NEW)
    assert "differs from b" in plan(*others, *with_ports([odd], client=CaFile.LOADED)).message


def test_a_member_that_cannot_be_restarted_holds_a_new_ca_but_no_renewal():
    def cluster(wanted):
        return [replace(one, cannot_restart="no unit" if one.leads else "") for one in members(wanted=wanted)]

    assert plan(*cluster(NEW)).message == "nothing was restarted: a needs a restart, but no unit"
    assert named(plan(*cluster(RENEWED)).remaining) == INSTALLS


def test_two_hosts_that_lead_to_one_member_do_not_stand_for_two_voters():
    a, b, c = members(wanted=NEW)
    assert "b and c lead to the same etcd member" in plan(a, b, replace(c, status=b.status)).message


def with_learner(seen, name):
    return [replace(one, roster=[*one.roster, {"ID": name, "name": name, "isLearner": True}]) for one in seen]


def test_a_learner_holds_a_new_ca_but_no_renewal():
    assert "the learner d would not get the new CA" in plan(*with_learner(members(wanted=NEW), "d")).message
    assert named(plan(*with_learner(members(wanted=RENEWED), "d")).remaining) == INSTALLS


def test_a_learner_among_the_hosts_is_named():
    assert "d is a learner" in plan(*with_learner([*members(), member("d")], "d")).message


def test_an_unhealthy_member_is_named_with_its_reason():
    a, b, c = members()
    assert "c is not healthy: no leader" in plan(a, b, replace(c, healthy=False, ailment="no leader")).message


def restarted_without_a_quorum(**alike):
    def waiting(one):
        client = replace(one.sides["client"], handshake=Handshake.UNKNOWN, served=[])
        return replace(one, sides={**one.sides, "client": client}, status={}, roster=[])

    return [waiting(one) for one in members(healthy=False, wanted=RENEWED, **alike)]


def test_only_an_expired_certificate_is_replaced_on_a_member_that_is_not_healthy():
    expired = restarted_without_a_quorum(live=EXPIRED, handshake="refused", peers_on_live="refused")
    assert named(plan(*expired).remaining) == [f"install-certificate {name}" for name in "abc"]
    assert "is not healthy" in plan(*restarted_without_a_quorum()).message


def test_the_peers_must_accept_what_replaces_an_expired_certificate():
    seen = restarted_without_a_quorum(live=EXPIRED, handshake="refused", peers_on_wanted="")
    assert "has not accepted the new certificate" in plan(*seen).message


def test_a_dependant_is_not_restarted_against_an_expired_certificate():
    seen = with_ports(members(live=EXPIRED, wanted=NEW), client=CaFile.NONE)
    assert named(plan(*seen, dependants=API).remaining) == [*INSTALLS, "restart-dependant api on host"]


@pytest.mark.parametrize("ca_file", list(CaFile))
def test_with_plain_peers_no_roll_begins_until_every_source_has_the_new_ca(ca_file):
    seen = with_ports([member("a"), member("b", wanted=NEW), member("c")], client=ca_file)
    decision = plan(*seen, dependants=API)
    assert decision.message.endswith("b: the client certificate does not verify against the CA file of a")


def test_a_dependant_gets_the_cas_of_every_source():
    both = files("new", trusts=("old", "new"))
    seen = [member("a", live=NEW, wanted=NEW), member("b", wanted=both), member("c", wanted=NEW)]
    step = plan(*with_ports(seen, client=CaFile.NONE), dependants=[DependantUnit("host", "api", "/ca")]).remaining[0]
    assert set(certificates.read(step.new_ca.add)) == set(both.ca)
    assert certificates.read(step.new_ca.served) == files().chain


def test_plain_peers_never_need_a_restart_of_all_at_once():
    seen = with_ports(members(live=NEW, healthy=False, stale=True, handshake="refused"), client=CaFile.LOADED)
    decision = plan(*seen, coordinated_restart=True)
    assert decision.status == "refused"
    assert "restart the members by hand, one at a time" in decision.message


def test_the_system_s_ca_file_is_not_replaced():
    public = files(trusts=("old", *(f"public {number}" for number in range(21))))
    assert "would lose 21 CAs" in plan(*members(live=public, wanted=RENEWED)).message
    assert plan(*members(live=public)).status == "done"


def test_no_old_ca_file_comes_back_while_a_member_s_settings_name_no_certificate():
    """So it looks if its config file has lost its TLS entries. It may be using a certificate of the new CA."""
    before = member("a")
    backup = Backup(member="a", epoch=1, install=Install.BUNDLE, before=Files.by_port(before))
    a, b, c = members(live=files(trusts=("old", "new")), wanted=NEW)

    def objection(*seen):
        cluster = SeenCluster(now=NOW, config=EtcdCluster(), run="", members=seen)
        return restore_rules.objection(backup, State(phase="cancelling"), cluster)

    assert objection(a, b, c) == ""
    assert objection(a, b, *with_ports([c])) == "nothing shows which certificate c uses"


SSH = {"ssh": {"hosts": ["a"]}}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (SSH | {"tags": {"a": "b"}}, "no instances or tags"),
        (SSH | {"dependants": [{"unit": "api", "tags": {"a": "b"}}]}, "no instances or tags"),
        ({"dependants": [{"unit": "api", "hosts": "a"}]}, "needs `ssh`"),
        ({"ssh": {"hosts": ["a", "a"]}}, "listed twice"),
    ],
)
def test_a_cluster_has_one_transport(config, cause):
    with pytest.raises(ValueError, match=cause):
        EtcdCluster(**config)
