"""Where no AWS is set up, the commands do what needs none, and remove nothing that EC2 could have spoken for."""

import time

import pytest
from botocore.session import Session

from fleetmend.app.context import load_context
from fleetmend.core.settings import Settings
from fleetmend.systems.nomad import INSTANCE_ID
from tests.unit.builders.nomad_api import Cluster

INSTANCE = "i-0123456789abcdef0"


@pytest.fixture
def nomad(cli, monkeypatch, tmp_path):
    """`web-1` is the registration of an allocation that has ended. To look for credentials fails the test."""
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setattr(Session, "get_credentials", lambda session: pytest.fail("it looked for credentials"))
    cli.env = {"NOMAD_ADDR": "http://nomad:4646"}
    made = Cluster(monkeypatch)
    made.client("client")
    made.allocation("ended", "client", "complete")
    made.registration("web-1", "ended", "client")
    return made


def replaced(nomad):
    """With EC2's word, or with `accounts: []`, the client `old` would go."""
    nomad.now = time.time() - 3600
    nomad.client("old")
    nomad.lose("old")
    nomad.client("new", nomad.nodes["old"]["Address"], Name="old")


def test_apply_removes_what_needs_no_aws_and_says_what_it_left_out(cli, nomad):
    ran = cli("apply")
    assert ran.code == 0
    assert ran.targets() == {"web-1"}
    assert [one["fix"] for one in ran.report["left_out"]] == ["nomad-servers"]
    assert "Only service registrations were looked at" in ran.message


def test_the_plan_says_how_to_get_the_rest(cli, nomad):
    ran = cli.text("plan")
    assert ran.code == 0
    assert "nomad-servers is left out: it needs AWS" in ran.out
    assert "`accounts: []`" in ran.out


def test_no_client_is_purged_until_the_config_says_that_no_host_is_on_ec2(cli, nomad):
    replaced(nomad)
    assert cli("apply").targets() == {"web-1"}
    ran = cli("apply", accounts=[])
    assert ran.targets() == {"old"}
    assert "left_out" not in ran.report


def test_a_registration_on_an_instance_stays_since_a_tag_may_exempt_it(cli, nomad):
    nomad.nodes["client"]["Attributes"][INSTANCE_ID] = INSTANCE
    ran = cli("apply")
    assert list(nomad.registrations) == ["web-1"]
    assert INSTANCE in ran.skipped["web-1"]


def test_so_does_one_whose_instance_only_the_ledger_knows(nomad):
    nomad.run("nomad-clients", mode="plan")
    nomad.ec2 = None
    nomad.run("nomad-clients")
    assert list(nomad.registrations) == ["web-1"]


def test_the_ledger_learns_nothing_that_would_hide_an_instances_tags_later(nomad):
    nomad.ec2 = None
    nomad.run("nomad-clients")
    assert list(nomad.store.scan("ledger/nomad-clients/default")) == []


@pytest.mark.parametrize(
    "command",
    [
        ("plan", "nomad-servers"),
        ("apply", "nomad-roll", "--group", "web"),
        ("apply", "nomad-drain", "--instance-id", INSTANCE),
        ("apply", "--instance-id", INSTANCE),
        ("doctor", "nomad-servers"),
        ("serve", "nomad-servers"),
    ],
)
def test_to_ask_for_what_needs_aws_is_an_error(cli, nomad, command):
    ran = cli(*command)
    assert ran.code == 2
    assert "needs AWS" in ran.err
    assert nomad.calls == []


def test_the_doctor_asks_for_no_region_once_no_host_is_on_ec2(cli, nomad, monkeypatch):
    monkeypatch.setattr("fleetmend.fixes.nomad.doctor.examine", lambda *_: None)
    ran = cli("doctor", accounts=[])
    left_out = {check["subject"]: check["status"] for check in ran.report["checks"] if check["check"] == "left out"}
    assert left_out.keys() >= {"host-drain", "host-roll", "nomad-drain", "nomad-roll"}
    assert set(left_out.values()) == {"ok"}
    assert "AWS_REGION" not in str(ran.report)


def test_serve_does_not_start_for_a_workflow_that_it_could_not_carry_on(cli, nomad):
    ran = cli("serve", "nomad-roll", accounts=[])
    assert ran.code == 2
    assert "needs AWS" in ran.err


@pytest.mark.parametrize(("config", "env"), [({"accounts": [{}]}, {}), ({}, {"AWS_ACCESS_KEY_ID": "testing"})])
def test_aws_that_is_set_up_and_fails_is_a_failure(cli, nomad, config, env):
    cli.env |= env
    ran = cli("apply", **config)
    assert ran.code == 1
    assert "no AWS region" in ran.message
    assert list(nomad.registrations) == ["web-1"]


def test_a_region_in_awss_own_config_file_counts(cli, nomad, tmp_path):
    (tmp_path / "aws-config").write_text("[default]\nregion = eu-west-1\n")
    assert not load_context(Settings(state_file=cli.state)).without_aws
