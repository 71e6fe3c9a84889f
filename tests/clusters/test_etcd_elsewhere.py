"""etcd-restart over SSH, with no AWS variable set, on real clusters that the config says almost nothing about."""

import os
import time
from datetime import UTC, datetime, timedelta

import pytest
import trustme

from lab.clusters.etcd import FILES, HERE, PUPPET
from lab.clusters.etcd_elsewhere import EtcdElsewhere
from lab.process import USER, until

NEW = trustme.CA()
LEAF = {part: FILES[part] for part in ("cert", "key")}


@pytest.fixture
def start(lab, cli, monkeypatch, request):
    """Starts a cluster for this test alone."""
    for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(name)

    def started(**how):
        etcd = EtcdElsewhere(lab, f"etcd{len(lab.hosts)}-", **how)
        request.addfinalizer(etcd.close)
        cli.config = {"etcd": [etcd.settings()]}
        return etcd

    yield started
    lab.ssm.reset()


def issue(etcd, authority, *places, **options):
    for host in etcd.members:
        etcd.issue(host, authority, *places, **options)


def puppets(etcd, part):
    return [(host.directory / PUPPET[part]).read_bytes() for host in etcd.members]


def steps(ran):
    return [action["action"] for action in ran.actions() if not action["quiet"]]


def test_supervised_members_with_a_config_file_and_user_auth_get_a_new_ca_and_lose_no_write(start, cli, lab):
    etcd = start(style="config file", supervised=True)
    etcd.turn_on_user_auth()
    assert cli("apply").actions() == []
    assert "3 healthy, with valid files; etcd 3.4" in cli("doctor").out
    leader, before = etcd.leader(), etcd.pids()
    issue(etcd, NEW)

    unsupervised = cli("apply", etcd=[etcd.settings(supervised=False)])
    assert unsupervised.code == 3
    assert "set `supervised: true`" in unsupervised.message
    assert etcd.pids() == before

    with etcd.writing(etcd.ca, NEW) as writes:
        ran = cli("apply", "etcd-restart")

    assert ran.code == 0
    assert steps(ran) == ["restart-member"] * 3 + ["install-certificate"] * 3 + ["restart-member"] * 3
    assert ran.actions()[2]["target"] == etcd.names[leader]
    assert etcd.accepts(NEW) == etcd.members
    assert etcd.accepts(etcd.ca) == []
    assert writes.lost == set()
    assert len(writes.keys) > 50
    assert lab.ssm.restarts == []
    assert cli("apply").actions() == []
    kept_on_the_hosts = [path for host in etcd.members for path in (host.directory / "fleetmend").rglob("located")]
    assert len(kept_on_the_hosts) == 3
    assert not any("secret" in path.read_text() for path in kept_on_the_hosts)


def test_with_plain_peers_the_dependant_trusts_a_new_issuer_before_it_is_served_and_no_member_restarts(start, cli, lab):
    etcd = start(style="flags", client="tls", peer="plain")
    api, before = etcd.add_dependant("api"), etcd.pids()
    cli.config = {"etcd": [etcd.settings(dependants=[{"unit": "api", "hosts": "api", "ca": f"{HERE}/trust/ca.crt"}])]}
    assert cli("apply").actions() == []
    issue(etcd, NEW)

    ran = cli("apply")

    assert ran.code == 0
    assert steps(ran) == ["restart-dependant"] + ["install-certificate"] * 3
    assert list(map(etcd.served, etcd.members)) == puppets(etcd, "cert")
    assert etcd.pids() == before
    calls = len(api.calls.read_text().split())
    until(lambda: len(api.calls.read_text().split()) > calls + 1, "a call after the roll")
    assert set(api.calls.read_text().splitlines()) == {"ok"}
    assert cli("apply").actions() == []

    # The config of the first release had to name a CA file. Clients on the members' hosts may read that one.
    files = {part: f"{HERE}/{path}" for part, path in FILES.items()}
    issue(etcd, trustme.CA())
    ran = cli("apply", etcd=[etcd.settings(files=files)])
    assert steps(ran) == ["install-ca-file"] * 3 + ["install-certificate"] * 3 + ["install-ca-file"] * 3
    assert etcd.files()[2::3] == puppets(etcd, "ca")
    assert etcd.pids() == before
    api.kill()


def test_members_that_were_restarted_on_expired_certificates_get_the_valid_ones(start, cli, lab):
    etcd = start(style="variables")
    issue(etcd, etcd.ca, LEAF, not_after=datetime.now(UTC) - timedelta(1))
    for host in etcd.members:
        host.processes["etcd"].stop()
    for host in etcd.members:
        host.processes["etcd"].start()
    assert etcd.accepts(etcd.ca) == []

    ran = cli("apply")

    assert ran.code == 0
    assert steps(ran) == ["install-certificate"] * 3
    assert etcd.accepts(etcd.ca) == etcd.members
    assert lab.ssm.restarts == []


def test_what_stands_in_the_way_is_named_and_nothing_changes(start, cli, lab):
    etcd = start(style="flags")
    first, second, third = etcd.members
    issue(etcd, NEW)
    files = etcd.files()

    def refusal(**changes):
        ran = cli("apply", etcd=[etcd.settings(**changes)])
        assert ran.code == 3
        return ran.message

    for host in etcd.members:
        host.run("other", ["sleep", "600"])
    assert "the unit other runs process" in refusal(unit="other")

    twice = lab.ssh.settings(first, second)
    twice["hosts"].append(f"{USER}@{etcd.names[first]}")
    assert "lead to the same etcd member" in refusal(ssh=twice)

    add = ("member", "add", "apprentice", "--learner", f"--peer-urls=https://{lab.address(2)}:2380")
    learner = until(lambda: etcd.control(*add), "etcd to take a learner").split()[1]
    assert "would not get the new CA; promote or remove it first" in refusal()
    etcd.control("member", "remove", learner)

    third.processes["etcd"].stop()
    assert "no etcd listens on" in refusal()
    etcd.start(third, **{"quota-backend-bytes": 1})
    until(lambda: "database space exceeded" in _failure(etcd, "put", "a", "b", hosts=[third]), "the quota to be hit")
    assert "is not healthy: etcd has a NOSPACE alarm" in refusal()

    third.processes["sshd"].stop()
    assert f"ssh to {etcd.names[third]} failed" in refusal()
    assert etcd.files() == files
    assert lab.ssm.restarts == []


def test_no_member_restarts_on_a_config_file_that_was_edited_after_its_start(start, cli):
    etcd = start(style="config file", supervised=True)
    before = etcd.pids()
    issue(etcd, NEW)
    time.sleep(1.1)  # An edit counts from a second after the start.
    with (etcd.members[0].folder("etcd") / "etcd.yml").open("a") as file:
        file.write('log-level: "info\n')

    ran = cli("apply", "etcd-restart")

    assert ran.code == 3
    assert "its config file has changed since it started" in ran.message
    assert etcd.pids() == before


def _failure(etcd, *arguments, **options):
    with pytest.raises(OSError) as caught:
        etcd.control(*arguments, **options)
    return str(caught.value)
