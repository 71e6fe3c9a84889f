"""A master that is local or reached by SSH, where no AWS is set up. Only the master's script is a stand-in."""

from unittest.mock import Mock

import pytest

from fleetmend.systems.aws import Aws
from fleetmend.systems.remote.local import Local
from fleetmend.systems.remote.ssh import Ssh
from fleetmend.systems.salt import KeyListing, Master

PLACES = [{"local": True}, {"ssh": {"hosts": ["salt1"]}}]
OPT_INS = {"delete_keys": True, "restart_minions": True}
DEAD = "db-i-0123456789abcdef0"


@pytest.fixture(autouse=True)
def aws(monkeypatch, tmp_path):
    """Stands for every client of AWS."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "no-config"))
    monkeypatch.setattr(Aws, "client", client := Mock(side_effect=AssertionError("a call to AWS")))
    return client


@pytest.fixture(autouse=True)
def script(monkeypatch):
    """Stands for any script beyond the listing and the pings."""
    listing = KeyListing(keys={"web": "0a", DEAD: "0b"}, rotating=False, running=True, version="3008")
    monkeypatch.setattr(Master, "listing", lambda master: listing)
    monkeypatch.setattr(Master, "ping", lambda master, ids, timeout: {"web": ["10.0.0.5"]})
    monkeypatch.setattr(Ssh, "unreachable", lambda ssh, hosts: {})
    run = Mock()
    for transport in (Local, Ssh):
        monkeypatch.setattr(transport, "run", run)
    return run


@pytest.mark.parametrize("place", PLACES)
def test_minions_are_woken_with_no_call_to_aws(cli, aws, place):
    ran = cli("apply", salt=[place | {"deadline": 0}])
    assert ran.code == 0
    assert ran.report["results"][0]["groups"]["answered_at_once"] == ["web"]
    assert ran.skipped == {DEAD: "silent, and without EC2 nothing says whether its host is gone"}
    assert aws.call_count == 0


@pytest.mark.parametrize("place", PLACES)
def test_the_opt_ins_do_nothing_and_say_so(cli, script, place):
    ran = cli("apply", salt=[place | OPT_INS | {"deadline": 0}])
    assert ran.code == 0
    assert "no key is deleted and no minion is restarted" in ran.report["results"][0]["warnings"][0]
    assert script.call_count == 0


def test_no_accounts_turn_ec2_off_although_a_region_is_set(cli, aws):
    cli.env = {"AWS_REGION": "eu-west-1"}
    assert cli("apply", salt=[{"local": True, "deadline": 0}], accounts=[]).code == 0
    assert aws.call_count == 0


@pytest.mark.parametrize(("settings", "status"), [({}, "ok"), (OPT_INS, "warning")])
def test_the_doctor_says_what_is_left_out(cli, settings, status):
    ran = cli("doctor", salt=[PLACES[1] | settings], accounts=[])
    assert {check["check"]: check["status"] for check in ran.report["checks"]}["without EC2"] == status


def test_each_ssh_host_is_a_master_that_cluster_can_name(cli):
    hosts = ["salt1", "admin@10.0.0.5", "a" * 100]
    names = [result["cluster"] for result in cli("plan", salt=[{"ssh": {"hosts": hosts}}]).report["results"]]
    assert names[:2] == ["default.salt1", "default.admin_10.0.0.5"]
    for name in names:
        assert cli("plan", "--cluster", name, salt=[{"ssh": {"hosts": hosts}}]).code == 0


@pytest.mark.parametrize("other", [{"local": True}, {"tags": {"a": "b"}}, {"instances": "i-0123456789abcdef0"}])
def test_ssh_excludes_the_other_ways_to_name_a_master(cli, other):
    ran = cli("plan", salt=[PLACES[1] | other])
    assert ran.code == 2
    assert "`ssh` names the masters" in ran.out + ran.err
