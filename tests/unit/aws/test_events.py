import json

import pytest

from fleetmend.aws.events import request_for
from fleetmend.aws.runtime import REPLY_BYTES, reply
from fleetmend.core.model import Action, Report, Request, Result
from lab.aws.events import sample

ID = "i-0123456789abcdef0"


@pytest.mark.parametrize(
    ("event", "fields"),
    [
        (sample("ec2-terminated"), {"instance_ids": [ID]}),
        (sample("autoscaling-terminated"), {"instance_ids": [ID]}),
        (sample("schedule"), {}),
        (sample("schedule") | {"source": "aws.scheduler", "detail": "{}"}, {}),
        (sample("console-sweep"), {}),
        (sample("console-instance"), {"instance_ids": [ID], "mode": "plan"}),
        (sample("console-approve"), {"approve": "20260131T120000Z-0a1b2c3d"}),
    ],
)
def test_an_event_says_where_to_look(event, fields):
    request = request_for("consul-hosts", event, "apply")
    assert request == Request(**{"mode": "apply", "trigger": request.trigger, "by": request.by} | fields)


@pytest.mark.parametrize(
    ("detail", "metadata"),
    [({}, ""), ({"NotificationMetadata": None}, ""), ({"NotificationMetadata": "prod"}, "prod")],
)
def test_a_hook_carries_its_metadata(detail, metadata):
    event = sample("autoscaling-lifecycle")
    event["detail"].pop("NotificationMetadata", None)
    event["detail"] |= detail
    assert request_for("nomad-drain", event, "apply").hook.metadata == metadata


@pytest.mark.parametrize(
    ("fix", "name", "caller"),
    [
        ("consul-hosts", "console-sweep", "the console"),
        ("consul-hosts", "schedule", "the schedule"),
        ("consul-hosts", "ec2-terminated", "an event (a host changed state)"),
        ("consul-hosts", "autoscaling-terminated", "an event (a host changed state)"),
        ("nomad-drain", "spot-warning", "an event (EC2 Spot Instance Interruption Warning)"),
    ],
)
def test_a_request_says_what_asked(fix, name, caller):
    assert request_for(fix, sample(name), "apply").caller == caller


@pytest.mark.parametrize(("given", "mode"), [({}, "apply"), ({"mode": "plan"}, "plan")])
def test_a_cancel_applies_on_a_stack_in_plan_mode_unless_it_names_a_mode(given, mode):
    assert request_for("nomad-roll", {"cancel": "20260131T120000Z-0a1b2c3d"} | given, "plan").mode == mode


@pytest.mark.parametrize(
    ("event", "named"),
    [
        ({"instanceid": ID}, "did you mean 'instance_id'?"),
        ({"instance_id": "*"}, "instance_id[0]: expected an EC2 instance id"),
        ({"instance_id": None}, "instance_id: has no value"),
        ({"instance_id": []}, "instance_id"),
        ({"instance_id": [ID] * 1001}, "at most 1000"),
        ({"mode": "aply"}, "mode"),
        ({"cancel": "yesterday's"}, "cancel: expected a run id"),
        ({"cancel": None}, "cancel: has no value"),
        ({"by": "somebody else"}, "unknown key 'by'"),
        ({"cluster": "x" * 300_000}, "larger than 256 KiB"),
        ([], "expected a JSON object"),
        (None, "expected a JSON object"),
        ({"Records": [{}]}, "Records[0].messageId"),
        ({"detail": {"instance-id": ID}}, "Field required"),
        (sample("ec2-terminated") | {"detail": {"state": "terminated"}}, "detail: instance-id: Field required"),
        (sample("ec2-terminated") | {"detail-type": "Other"}, "does not handle 'Other'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_event_names_its_field_and_changes_nothing(cli, tmp_path, event, named):
    (tmp_path / "event.json").write_text(json.dumps(event))
    ran = cli.text("invoke", "consul-hosts", tmp_path / "event.json", consul=[{"address": "127.0.0.1:1"}])
    assert (ran.code, cli.state.exists()) == (2, False)
    assert named in ran.err


def test_a_long_report_is_cut_to_fit_and_keeps_its_totals():
    actions = [Action("remove", f"target-{number}", "é" * 300) for number in range(5000)]
    answer = reply(Report("run", "plan", [Result("fix", "prod", actions=actions)]))
    assert len(json.dumps(answer)) <= REPLY_BYTES
    assert 0 < len(answer["results"][0]["actions"]) < answer["results"][0]["totals"]["actions"] == 5000
