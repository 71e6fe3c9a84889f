"""`notify.webhook` for the command and for a function."""

import shlex
from functools import partial

import pytest

from fleetmend.app.commands import commands_in
from fleetmend.systems.aws import Aws
from lab.aws.webhook import Slack
from tests import toy
from tests.unit.builders.nomad_api import Cluster

APPLY = ("apply", "nomad-clients")


@pytest.fixture
def nomad(monkeypatch):
    made = Cluster(monkeypatch)
    made.client("client")
    made.allocation("ended", "client", "complete")
    made.registration("web-1", "ended", "client")
    return made


@pytest.fixture
def slack(cli, nomad):
    made = Slack()
    cli.env = {"SLACK_URL": made.url}
    cli.config = {"nomad": [{"address": "nomad"}], "accounts": [], "notify": {"webhook": "env:SLACK_URL"}}
    yield made
    made.close()


def test_an_apply_that_acts_is_told_and_a_quiet_one_is_not(cli, slack):
    cli("apply")
    cli("apply")
    assert slack.subjects == ["fleetmend nomad-clients: done"]
    assert "done: remove-registration web-1" in slack.posts[0]["text"]


def test_a_plan_is_not_told_even_if_it_fails(cli, slack, nomad):
    nomad.errors["get status/leader"] = 500
    assert cli("plan").code == 1
    assert slack.posts == []


def test_a_failure_is_told_once_until_a_clean_sweep_comes_between(cli, slack, nomad):
    nomad.registrations.clear()
    for status in (500, 500, None, 500):
        nomad.errors["get status/leader"] = status
        cli(*APPLY)
    assert slack.subjects == ["fleetmend nomad-clients: failed"] * 2


def test_a_workflow_is_told_at_its_start_with_a_cancel_that_works_from_anywhere(cli, slack, monkeypatch):
    toy.install(partial(monkeypatch.setattr, raising=False))
    cli(*toy.APPLY, "--timeout", "1.5s")
    assert slack.subjects[0] == "fleetmend nomad-roll: started"
    cancel, _ = commands_in(slack.posts[0]["text"])
    cli.state, cli.config = cli.directory / "another.db", None
    assert cli.text(*shlex.split(cancel)[1:]).code == 0
    assert slack.subjects[-1] == "fleetmend nomad-roll: cancelled"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("{url}", "HTTP 500"),
        ("http://127.0.0.1:1/hunter2", "ConnectionError"),
        ("http://[hunter2", "InvalidURL"),
        ("hunter2", "expected a URL"),
        ("", "is empty"),
    ],
)
def test_a_webhook_that_fails_fails_no_fix_and_is_not_quoted(cli, slack, caplog, url, cause):
    slack.status = 500
    cli.env["SLACK_URL"] = url.format(url=slack.url)
    ran = cli(*APPLY)
    assert ran.code == 0
    assert ran.targets() == {"web-1"}
    assert cause in ran.err
    assert "hunter2" not in ran.out + ran.err + caplog.text


def test_the_doctor_reads_the_url_and_sends_nothing(cli, slack, monkeypatch):
    monkeypatch.setattr("fleetmend.fixes.nomad.doctor.examine", lambda doctor, needs: None)
    ran = cli("doctor", "nomad-clients")
    assert ran.code == 0
    assert "hunter2" not in ran.out
    assert slack.posts == []
    cli.env.clear()
    assert "SLACK_URL is not set" in cli.text("doctor", "nomad-clients").out


@pytest.mark.parametrize("has_its_own", [False, True])
def test_a_function_uses_it_unless_its_stack_has_a_webhook(cli, slack, monkeypatch, has_its_own):
    monkeypatch.setattr(Aws, "call", lambda *_, **__: {})
    cli.env |= {"FLEETMEND_TOPIC": "topic", "FLEETMEND_STACK": "prod", "FLEETMEND_MODE": "apply"}
    own = Slack()
    cli.env["FLEETMEND_WEBHOOK"] = own.url if has_its_own else ""
    (event := cli.directory / "event.json").write_text("{}")
    cli("invoke", "nomad-clients", event)
    own.close()
    used, unused = (own, slack) if has_its_own else (slack, own)
    assert used.subjects == ["prod nomad-clients: done"]
    assert unused.posts == []
