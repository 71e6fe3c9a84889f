"""What a stack in plan mode tells, and how every notification reads."""

import socket

import pytest

from fleetmend.app import letter
from fleetmend.app.commands import commands_in
from fleetmend.app.news import cause_in
from fleetmend.app.notifications import Notifier
from fleetmend.core.config import Limits
from fleetmend.core.guards import Cap
from fleetmend.core.model import PAST_THE_CAP, REVIEW_THE_LIST, Action, Report, Result
from fleetmend.core.settings import Settings
from fleetmend.store.sqlite import SqliteStore
from fleetmend.systems.aws import Aws

RUN = "20260131T120000Z-0a1b2c3d"
WHERE = "--stack prod --region eu-west-1"


@pytest.fixture
def store(tmp_path):
    return SqliteStore(tmp_path / "state.db")


@pytest.fixture
def sent(monkeypatch):
    messages = []

    def call(aws, service, operation, **arguments):
        if service == "sns":
            messages.append(arguments)
        return {}

    monkeypatch.setattr(Aws, "call", call)
    return messages


@pytest.fixture
def notifier(store, sent):
    settings = Settings(stack="prod", topic="arn:aws:sns:eu-west-1:123456789012:prod-Topic")
    return Notifier("consul-hosts", settings, pytest.fail, open_store=lambda: store)


@pytest.fixture
def sweep(notifier, sent):
    """Tells of a plan that finds these targets, and gives the messages that this caused."""

    def tell(*targets, capped=False, swept=True, status="done", **fields):
        actions = [Action("remove-node", target, f"failed; {target} is terminated", **fields) for target in targets]
        result = Result("consul-hosts", "east", actions, status=status)
        if capped:
            for action in actions:
                action.outcome, action.detail = PAST_THE_CAP
            result.end("refused", f"{len(targets)} need approval. {REVIEW_THE_LIST}fleetmend apply --approve {RUN}")
        before = len(sent)
        notifier.notify(Report(RUN, "plan", [result]).public(), ended=True, swept=swept, had_earlier_passes=False)
        return [message["Message"] for message in sent[before:]]

    return tell


def test_a_finding_says_where_what_and_how_to_act(sweep, sent):
    (text,) = sweep("web-1", "web-2")
    assert sent[0]["Subject"] == "prod consul-hosts: would make 2 changes"
    assert text.splitlines() == [
        "From the stack prod, in account 123456789012 and region eu-west-1.",
        "",
        "consul-hosts on east: 2 planned",
        "  planned: remove-node web-1",
        "  planned: remove-node web-2",
        "    Why, for both: failed; ... is terminated",
        "",
        "Nothing was changed, because consul-hosts is in plan mode.",
        "To act on this once:",
        f"  fleetmend apply consul-hosts --cluster east {WHERE}",
        "To let it act by itself, put `fixes: {consul-hosts: {mode: apply}}` in the",
        "config.",
        "To see the whole record:",
        f"  fleetmend history --fix consul-hosts {WHERE}",
    ]


@pytest.mark.parametrize("capped", [False, True])
def test_a_finding_is_told_once_whatever_else_comes_or_goes(sweep, capped):
    assert len(sweep("web-1", capped=capped)) == 1
    assert sweep("web-1", capped=capped) == []
    (text,) = sweep("web-1", "web-2", capped=capped)
    assert "web-1" not in text
    assert "1 earlier finding still stands." in text
    assert sweep("web-2", capped=capped) == []


def test_a_finding_of_an_event_is_not_told_again_by_the_sweep(sweep):
    sweep("web-1", swept=False)
    sweep("web-2", swept=False)
    assert sweep("web-1", "web-2") == []


def test_a_finding_that_went_and_is_back_is_new(sweep):
    sweep("web-1")
    sweep()
    assert len(sweep("web-1")) == 1


def test_a_sweep_that_fails_forgets_no_finding(sweep):
    sweep("web-1")
    sweep(status="failed")
    assert sweep("web-1") == []


@pytest.mark.parametrize("fields", [{"quiet": True}, {"outcome": "waiting"}])
def test_what_changes_nothing_yet_is_no_finding(sweep, fields):
    assert sweep("web-1", **fields) == []


def test_past_the_cap_the_only_way_offered_is_the_approval(sweep):
    (text,) = sweep("web-1", capped=True)
    assert commands_in(text)[:-1] == [f"fleetmend apply --approve {RUN} {WHERE}"]


def test_very_many_findings_are_told_once_and_fit_the_store(sweep, store):
    targets = [f"web-{number}" for number in range(20_000)]
    assert len(sweep(*targets)) == 1
    assert sweep(*targets) == []
    assert len(store.get("told", "consul-hosts")) < 200_000


def test_a_notification_that_is_too_long_loses_whole_lines_and_keeps_its_commands(sweep):
    (text,) = sweep(*(f"{number}-" + "x" * 4000 for number in range(20)))
    assert len(text) < 31_000
    assert "The rest is too long" in text
    assert text.endswith(WHERE)


def test_news_of_no_run_is_wrapped_and_completed_too(notifier, sent):
    notifier.tell("a change of mode", "word " * 20 + "\nTo see it: fleetmend status")
    lines = sent[0]["Message"].splitlines()
    assert "account 123456789012" in lines[0]
    assert max(map(len, lines)) <= 80
    assert lines[-1] == f"  fleetmend status {WHERE}"


def test_without_a_stack_the_host_is_named():
    assert letter.sender(Settings()) == f"From fleetmend on the host {socket.gethostname()}."


def test_the_cap_explains_itself_and_stays_the_same_news_while_it_fills(store):
    weak = [Action("remove", f"web-{number}", "critical", weak=True) for number in range(13)]
    cap = Cap(store, "a", Limits(), now=0)
    before = cap.objection(weak[:12], population=12)
    cap.spend(weak[12:])
    after = cap.objection(weak[:12], population=40)
    assert before == "12 changes need your approval: without proof, at most 5 may be made in 1 hour."
    assert after.endswith("at most 8 may be made in 1 hour, and 1 was made already.")
    assert cause_in(after) == cause_in(before)
