"""etcd-restart on a real three-member etcd. The template's document and state machine really run."""

import re
import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest
import trustme

from fleetmend.core.remote import inflated
from fleetmend.fixes.etcd.fix import EtcdRestart
from fleetmend.systems.remote import ssm as product_ssm
from lab import ROOT
from lab.aws.events import sample
from lab.aws.stack import Crash, Stack
from lab.clusters.etcd import FILES, PUPPET, EtcdCluster
from lab.process import PATH, USER
from lab.programs import program

LEAF = {part: FILES[part] for part in ("cert", "key")}
NEW = trustme.CA()


@pytest.fixture(scope="module")
def cluster(lab):
    return EtcdCluster(lab)


@pytest.fixture
def etcd(cluster, lab, cli):
    cli.config = {"etcd": [cluster.settings()]}
    processes, files = [host.processes["etcd"].pid for host in cluster.members], cluster.files()
    yield cluster
    lab.ssm.reset()
    running = [host.processes["etcd"].running and host.processes["etcd"].pid for host in cluster.members]
    if running != processes or cluster.files() != files:
        cluster.reset()
    for host in cluster.members:
        for part, path in PUPPET.items():
            cluster.write(host, path, (host.directory / FILES[part]).read_bytes())


def restarted(lab):
    return [host if unit == "etcd" else unit for host, unit in lab.ssm.restarts]


def installed(etcd):
    return etcd.files() == [(host.directory / path).read_bytes() for host in etcd.members for path in PUPPET.values()]


def issue(etcd, authority, *places):
    for host in etcd.members:
        etcd.issue(host, authority, *places)


def trust_both(etcd):
    for host in etcd.members:
        etcd.write(host, FILES["ca"], etcd.ca.cert_pem.bytes() + NEW.cert_pem.bytes())


def test_a_burst_of_uploads_makes_one_roll_and_a_renewal_needs_no_restart(etcd, lab):
    stack = Stack(lab, {"etcd": [etcd.settings(settle=2)]}, EtcdBucket="certificates")
    hostile = sample("s3-certificate", {"etcd-1.internal": "$(touch pwned); `id` '\" | {{ssm:x}}"})
    with etcd.writing() as writes:
        with lab.burst:
            for host in etcd.members:
                etcd.issue(host, etcd.ca)
                stack.emit(hostile)
        assert stack.finished() == ["SUCCEEDED"]
    done = [action["action"] for result in stack.logged() for action in result["actions"] if not action["quiet"]]
    assert done == ["install-certificate"] * 3
    assert installed(etcd)
    assert restarted(lab) == []
    assert writes.lost == set()
    assert not any("pwned" in script for _, _, script in lab.ssm.sent)


def test_a_replaced_ca_rolls_through_a_bundle_and_survives_crashes(etcd, lab, monkeypatch):
    api = lab.launch(tags={"fleetmend:etcd": "dependant"})
    api.run("kube-apiserver", ["sleep", "600"])
    settings = etcd.settings(dependants=[{"unit": "kube-apiserver", "instances": api.id}])
    stack, leader = Stack(lab, {"etcd": [settings]}, EtcdBucket="certificates"), etcd.leader()
    issue(etcd, NEW)
    steps, apply, seen = iter(range(100)), EtcdRestart.apply, []

    def crashing(fix, actions):
        step = next(steps)
        outcomes = apply(fix, actions) if step != 1 else None
        if step in (1, 3):
            raise Crash
        return outcomes

    def watch(host, parameters):
        if parameters["Operation"] == "dependant":
            seen.append((len(etcd.accepts(etcd.ca)), len(etcd.accepts(NEW))))

    monkeypatch.setattr(EtcdRestart, "apply", crashing)
    lab.ssm.before = watch
    with etcd.writing(etcd.ca, NEW) as writes:
        stack.emit(sample("s3-certificate"))
        assert stack.finished() == ["SUCCEEDED"]

    order = restarted(lab)
    assert order[2] == leader
    assert order[3] == "kube-apiserver"
    assert len(order) == 7
    assert set(order[:3]) == set(order[4:]) == set(etcd.members)
    assert installed(etcd)
    assert etcd.accepts(NEW) == etcd.members
    assert etcd.accepts(etcd.ca) == []
    assert seen[0] == (3, 3)
    assert writes.lost == set()
    assert len(writes.keys) > 100
    printed = [out["StandardOutputContent"] for out in lab.ssm.outputs.values() if out["Status"] == "Success"]
    everything = stack.log.getvalue() + "".join(inflated(out).decode() for out in printed if len(out) > 100)
    assert not any(key.decode().splitlines()[1] in everything for key in etcd.files()[1::3])

    for host, parameters, script in list(lab.ssm.sent):
        if parameters["Operation"] != "inspect":
            lab.ssm.execute(host, script.replace(parameters["Deadline"], str(int(time.time()) + 30)))
    stack.emit(sample("s3-certificate"))
    stack.emit(sample("schedule-etcd"))
    assert set(stack.finished()) == {"SUCCEEDED"}
    assert restarted(lab) == order
    assert installed(etcd)


@pytest.mark.quick("etcd-restart")
def test_a_ca_file_that_puppet_has_put_in_place_is_loaded_leader_last(etcd, lab, cli):
    cli.config, leader = {"etcd": [etcd.settings(puppet=None)]}, etcd.leader()
    assert cli("apply").actions() == []
    trust_both(etcd)
    planned = [action["target"] for action in cli("plan").actions("planned")]
    assert planned[-1] == leader.id
    assert len(planned) == 3
    assert etcd.accepts(NEW) == []
    ran = cli("apply", "etcd-restart")
    assert ran.code == 0
    assert [host.id for host in restarted(lab)] == planned
    assert etcd.accepts(NEW) == etcd.members


def test_a_ca_that_was_replaced_in_place_needs_the_opt_in_to_restart_all_at_once(etcd, lab, cli):
    issue(etcd, NEW, FILES)
    ran = cli("apply", "etcd-restart", etcd=[etcd.settings(puppet=None)])
    assert ran.code == 3
    assert restarted(lab) == []
    assert "coordinated_restart" in ran.message
    assert cli("apply", "etcd-restart", etcd=[etcd.settings(puppet=None, coordinated_restart=True)]).code == 0
    assert len(restarted(lab)) == 3
    assert etcd.accepts(NEW) == etcd.members


def test_an_acm_renewal_is_exported_on_the_host_and_always_restarts_each_member_once(etcd, lab):
    arns = {}
    for host in etcd.members:
        leaf = etcd.ca.issue_cert(host.address, "127.0.0.1", common_name="etcd", key_type=trustme.KeyType.RSA)
        pems = {
            "Certificate": leaf.cert_chain_pems[0],
            "PrivateKey": leaf.private_key_pem,
            "CertificateChain": etcd.ca.cert_pem,
        }
        arns[host.id] = lab.cloud.exportable({key: pem.bytes() for key, pem in pems.items()})
    settings = etcd.settings(puppet=None, acm=arns, restart="always")
    stack, before = Stack(lab, {"etcd": [settings]}, EtcdCertificates=",".join(arns.values())), etcd.files()
    for _ in range(2):
        stack.emit(sample("acm-renewal") | {"resources": [arns[host.id]]})
        assert set(stack.finished()) == {"SUCCEEDED"}
        assert sorted(host.id for host in restarted(lab)) == sorted(arns)
    assert not set(before[::3]) & set(etcd.files())


FAULTS = {
    "missing file": "etcd.crt is missing",
    "missing source": "cannot read",
    "unreadable": "cannot read",
    "truncated": "not valid PEM",
    "wrong key": "key does not match",
    "expired": "expired at",
    "future": "not valid before",
    "wrong name": "no longer names",
    "third CA": "does not verify",
    "member down": "is not healthy",
    "agent offline": "not online",
    "member not listed": "not match the 2 configured hosts",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_the_last_member_changes_nothing_on_any(etcd, lab, cli, fault):
    issue(etcd, NEW)
    host, day, before = etcd.leader(), timedelta(1), etcd.files()
    if fault == "member down":
        host = next(member for member in etcd.members if member is not host)
    now, crt, others = datetime.now(UTC), host.directory / FILES["cert"], [m.id for m in etcd.members if m is not host]
    {
        "missing file": lambda: crt.rename(host.directory / "away"),
        "missing source": (host.directory / PUPPET["ca"]).unlink,
        "unreadable": lambda: crt.chmod(0),
        "truncated": lambda: etcd.write(host, PUPPET["cert"], crt.read_bytes()[:200]),
        "wrong key": lambda: etcd.issue(host, NEW, {"key": PUPPET["key"]}),
        "expired": lambda: etcd.issue(host, NEW, not_after=now - day),
        "future": lambda: etcd.issue(host, NEW, not_before=now + day),
        "wrong name": lambda: etcd.issue(host, NEW, name="other.internal"),
        "third CA": lambda: etcd.issue(host, trustme.CA()),
        "member down": host.kill,
        "agent offline": lambda: lab.ssm.offline.add(host.id),
        "member not listed": lambda: cli.config["etcd"][0].update(instances=others),
    }[fault]()
    ran = cli("apply", "etcd-restart")
    if fault == "missing file":
        (host.directory / "away").rename(crt)
    crt.chmod(0o644)
    assert ran.code == 3
    assert restarted(lab) == []
    assert etcd.files() == before
    assert FAULTS[fault] in ran.message


def test_a_member_that_does_not_come_back_stops_the_roll_and_the_files_go_back(etcd, lab, cli):
    issue(etcd, NEW)
    stack, before, changes = Stack(lab, {"etcd": [etcd.settings(timeout=6)]}), etcd.files(), []

    def sabotage(host, parameters):
        command = host.processes["etcd"].command
        if parameters["Operation"] == "change":
            changes.append(host)
        if parameters["Operation"] == "change" and len(changes) == 2:
            command.append("--broken")
        elif parameters["Operation"] == "restore" and command[-1] == "--broken":
            command.pop()

    lab.ssm.before = sabotage
    stack.invoke("etcd-restart", {})
    assert stack.finished() == ["FAILED"]
    assert etcd.files() == before
    assert restarted(lab) == [*changes[:2], changes[1]]
    assert etcd.accepts(etcd.ca) == etcd.members
    assert re.fullmatch(
        "stopped: .* not started again; the files of .* are back; 3 of 3 .*", stack.logged()[-1]["message"]
    )
    assert stack.invoke("etcd-restart", sample("schedule-etcd"))["status"] == "refused"
    assert len(restarted(lab)) == 3


def test_a_command_that_is_delivered_late_restarts_nothing(etcd, lab, cli, monkeypatch):
    trust_both(etcd)
    monkeypatch.setattr(product_ssm, "PATIENCE", 3)
    lab.ssm.before = lambda host, parameters: parameters["Operation"] != "change"
    for _ in ("begin", "send"):
        assert cli("apply", "etcd-restart", "--timeout", "0s", etcd=[etcd.settings(puppet=None)]).code == 1
    host, parameters, script = next(sent for sent in lab.ssm.sent if sent[1]["Operation"] == "change")
    late = lab.ssm.execute(host, script.replace(parameters["Deadline"], str(int(time.time()) - 1)))
    assert "too late" in late.stderr
    etcd.issue(host, etcd.ca, LEAF)
    outdated = lab.ssm.execute(host, script)
    assert "changed since" in outdated.stderr
    assert restarted(lab) == []


def test_expired_certificates_are_replaced_without_a_restart_unless_the_ca_changes_too(etcd, lab, cli):
    for host in etcd.members:
        etcd.issue(host, etcd.ca, LEAF, not_after=datetime.now(UTC) - timedelta(1))
    issue(etcd, NEW)
    assert "coordinated_restart" in cli("apply", "etcd-restart").message
    issue(etcd, etcd.ca)
    assert cli("apply", "etcd-restart").code == 0
    assert installed(etcd)
    assert restarted(lab) == []


def test_a_peer_port_that_is_silent_is_no_reason_to_restart_all_at_once(etcd, lab, cli):
    trust_both(etcd)
    ran = cli("apply", "etcd-restart", etcd=[etcd.settings(puppet=None, coordinated_restart=True, peer_port=1)])
    assert ran.code == 3
    assert "not healthy" in ran.message
    assert restarted(lab) == []


def test_a_window_and_a_pause_hold_the_roll(etcd, lab, cli):
    issue(etcd, NEW)
    closed = f"{datetime.now(UTC) + timedelta(2):%a} 02:00-04:00"
    assert (
        "window opens" in cli("apply", "etcd-restart", "--timeout", "0s", etcd=[etcd.settings(window=closed)]).message
    )
    cli("pause", "audit")
    assert cli("apply", "etcd-restart").code == 3
    assert restarted(lab) == []


def test_a_sweep_warns_of_expiry(etcd, cli):
    etcd.issue(etcd.members[0], etcd.ca, FILES, PUPPET, not_after=datetime.now(UTC) + timedelta(5))
    (result,) = cli("apply", "etcd-restart").report["results"]
    assert result["status"] == "done"
    assert len(result["warnings"]) == 1
    assert result["actions"] == []
    assert "3 healthy, with valid files; etcd 3." in cli("doctor").out
    assert f"the certificate of {etcd.members[0].id} expires" in result["warnings"][0]


def test_the_sample_manifest_copies_and_publishes_under_real_puppet(etcd, lab):
    host, s3 = etcd.members[0], lab.cloud.client("s3")
    s3.create_bucket(Bucket="published")
    home = host.folder("agent")
    shutil.copy(ROOT / "samplecfg/etcd_certificates.pp", home / "site.pp")
    with (home / "site.pp").open("a") as site:
        site.write(f"""class {{ 'etcd_certificates': bucket => 'published', certname => 'node', owner => '{USER}',
            ssldir => '{host.directory}/puppet', directory => '{home}/tls', path => '{lab.ssm.bin}:{PATH}' }}""")
    # Stored facts, so that Facter does not look for a cloud's metadata service.
    etcd.write(host, "agent/facts/lab.yaml", b"--- !ruby/object:Puppet::Node::Facts\nname: lab\nvalues: {}\n")
    options = f"--certname lab --facts_terminus yaml --clientyamldir {home} --no-report --detailed-exitcodes"

    def puppet():
        done = lab.ssm.execute(host, f"{program('puppet')} apply {options} {home}/site.pp")
        print(done.stdout, done.stderr)
        return done.returncode

    assert puppet() == 2
    assert [(home / path).read_bytes() for path in FILES.values()] == etcd.files()[:3]
    assert {found["Key"] for found in s3.list_objects_v2(Bucket="published")["Contents"]} == {
        "etcd/node/etcd.crt",
        "etcd/node/ca.crt",
    }
    assert puppet() == 0

    (home / "site.pp").write_text((home / "site.pp").read_text().replace("bucket => 'published', ", ""))
    (home / "tls/published-ca.crt").unlink()
    assert puppet() == 0


@pytest.fixture
def single(etcd, lab):
    """A cluster of one, in the place of the shared one."""
    for host in etcd.members:
        host.kill()
    made = EtcdCluster(lab, 1, "single")
    yield made
    made.members[0].terminate()


def test_a_cluster_of_one_needs_the_opt_in(single, cli):
    trust_both(single)
    assert "allow_downtime" in cli("apply", "etcd-restart", etcd=[single.settings(puppet=None)]).message
    assert single.accepts(NEW) == []
    assert cli("apply", "etcd-restart", etcd=[single.settings(puppet=None, allow_downtime=True)]).code == 0
    assert single.accepts(NEW) == single.members
