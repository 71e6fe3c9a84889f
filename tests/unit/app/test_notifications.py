"""Which passes of a workflow are news."""

import os

import pytest

from fleetmend.app.notifications import Notifier
from fleetmend.core.model import Action, Report, Result
from fleetmend.core.settings import Settings
from fleetmend.systems.aws import Aws

RUN, OTHER = "20260131T120000Z-0a1b2c3d", "20260131T120100Z-ffffffff"


@pytest.fixture
def sent(monkeypatch, tmp_path):
    for name, value in {"TOPIC": "topic", "STACK": "prod", "STATE": str(tmp_path / "state.db")}.items():
        monkeypatch.setenv(f"FLEETMEND_{name}", value)
    messages = []

    def call(aws, service, operation, **arguments):
        if service == "sns":
            messages.append(arguments)
        return {}

    monkeypatch.setattr(Aws, "call", call)
    return messages


def tell(run=RUN, *, mode="apply", phase="draining", changing=True, status="waiting", quiet=False, message=""):
    work = {
        "run": RUN,
        "phase": phase,
        "step": 1,
        "steps": 2,
        "started_by": "the console",
        "can_be_cancelled": True,
        "changing": changing,
    }
    actions = [Action("step", "web-1", "it is due", outcome="done", quiet=quiet)]
    result = Result("nomad-roll", "lab", actions, work=work, status=status, message=message)
    report = Report(run, mode, [result]).public()
    notifier = Notifier("nomad-roll", Settings.read(os.environ), pytest.fail)
    notifier.notify(report, ended=status != "waiting", swept=False, had_earlier_passes=False)


def subjects(sent):
    return [message["Subject"].removeprefix("prod nomad-roll: ") for message in sent]


def test_the_start_is_told_once_with_the_cancel_command(sent):
    for run in (RUN, RUN, OTHER):
        tell(run)
    assert subjects(sent) == ["started"]
    assert f"fleetmend cancel {RUN} --stack prod\n" in sent[0]["Message"]


def test_the_end_is_told_too(sent):
    tell()
    tell(phase="done", status="done")
    assert subjects(sent) == ["started", "done"]
    assert "cancel" not in sent[1]["Message"]


def test_a_wake_up_that_only_pings_is_silent(sent):
    tell(changing=False, quiet=True)
    tell(changing=False, quiet=True, phase="done", status="done")
    assert sent == []


def test_a_plan_does_not_announce_the_work_of_others(sent):
    tell(OTHER, mode="plan")
    assert sent == []


def test_a_cancelled_ending_is_told_by_one_run_only(sent):
    tell(OTHER, phase="cancelled", status="done")
    tell(RUN, phase="cancelled", status="refused")
    assert subjects(sent) == ["cancelled"]


def test_an_approval_names_the_stack(sent):
    tell(phase="failed", status="refused", message=f"review them, then: fleetmend apply --approve {RUN}")
    assert f"fleetmend apply --approve {RUN} --stack prod\n" in sent[0]["Message"]


def test_a_standing_warning_is_not_told_again_when_another_goes(sent):
    for warnings in (["a bad key", "a silent minion"], ["a bad key"]):
        report = Report(RUN, "apply", [Result("salt-wake", "lab", warnings=warnings)]).public()
        notifier = Notifier("salt-wake", Settings.read(os.environ), pytest.fail)
        notifier.notify(report, ended=True, swept=True, had_earlier_passes=False)
    assert len(sent) == 1
