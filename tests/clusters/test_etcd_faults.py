"""A replacement of etcd's CA on real members, with faults in its course or a cancel, while a client writes."""

import json

import pytest
import trustme

from lab.aws.events import sample
from lab.clusters.etcd import FILES, PUPPET, EtcdCluster
from lab.clusters.etcd_repair import replace_member

NEW = trustme.CA()


@pytest.fixture
def etcd(own_lab, cli):
    cluster = EtcdCluster(own_lab)
    cli.config = {"etcd": [cluster.settings(timeout=60)]}
    for host in cluster.members:
        cluster.issue(host, NEW)
    return cluster


def roll_until(cli, condition):
    """One pass at a time, so that a fault falls between two of them."""
    for _ in range(60):
        ran = cli("apply", "etcd-restart", "--timeout", "0s")
        if condition(ran):
            return ran
    raise AssertionError(f"the roll did not get that far: {ran.message}")


def content(host, places):
    return [(host.directory / path).read_bytes() for path in places.values()]


def with_new_certificates(etcd):
    return [host for host in etcd.members if content(host, FILES)[0] == content(host, PUPPET)[0]]


def test_a_ca_replacement_meets_a_full_disk_a_terminated_member_and_a_rewriting_puppet(etcd, own_lab, cli):
    ssm = own_lab.ssm
    with etcd.writing(etcd.ca, NEW) as writes:
        roll_until(cli, lambda _: len(ssm.restarts) == 1)

        before = etcd.files()
        ssm.full_disks |= {host.id for host in etcd.members}
        roll_until(cli, lambda ran: ran.actions("kept"))
        assert etcd.files() == before
        assert len(ssm.restarts) == 1
        ssm.full_disks.clear()

        roll_until(cli, lambda _: with_new_certificates(etcd))
        _, dead, rewritten = etcd.members
        dead.terminate()
        roll_until(cli, lambda ran: "not match the 2 configured hosts" in ran.message)
        replace_member(etcd, dead, live=etcd.ca, trusted=[etcd.ca, NEW], wanted=NEW)

        etcd.write(rewritten, FILES["ca"], NEW.cert_pem.bytes())
        roll_until(cli, lambda _: with_new_certificates(etcd) == etcd.members)
        assert len(ssm.restarts) == 3, "a member restarted while certificates of the old CA were in use"

        assert cli("apply", "etcd-restart").code == 0

    assert [content(host, FILES) for host in etcd.members] == [content(host, PUPPET) for host in etcd.members]
    assert etcd.accepts(NEW) == etcd.members
    assert etcd.accepts(etcd.ca) == []
    assert len(writes.keys) > 100
    assert writes.lost == set()


def test_a_cancel_in_mid_roll_puts_every_file_back_and_no_sweep_starts_again(etcd, own_lab, cli):
    before, event = etcd.files(), cli.directory / "sweep.json"
    with etcd.writing() as writes:
        (result,) = roll_until(cli, lambda _: with_new_certificates(etcd)).report["results"]
        cancelled = cli("cancel", result["work"]["run"])

    assert cancelled.code == 0
    assert etcd.files() == before
    assert etcd.accepts(etcd.ca) == etcd.members
    assert len(own_lab.ssm.restarts) == 3
    assert sum("until its next restart" in warning for warning in cancelled.report["results"][0]["warnings"]) == 3
    assert len(writes.keys) > 100
    assert writes.lost == set()

    event.write_text(json.dumps(sample("schedule-etcd")))
    cli.env["FLEETMEND_MODE"] = "apply"
    assert "was cancelled" in cli("invoke", "etcd-restart", event).message
    assert etcd.files() == before
