"""Which function answers which hook."""

import pytest

from fleetmend.aws.driver import Step
from fleetmend.aws.events import request_for
from fleetmend.aws.hooks import why_not_ours
from fleetmend.core.errors import UsageError
from fleetmend.core.settings import Settings
from fleetmend.fixes.registry import BUILT_IN, spec_of
from lab.aws.events import sample


def step_for(fix, name, **detail):
    event = sample(name)
    event["detail"] |= detail
    return Step.model_validate_json(Step.first(request_for(fix, event, "apply")).model_dump_json())


@pytest.mark.parametrize(
    ("fix", "name", "answering"),
    [
        ("host-join", "autoscaling-launching", {"host-join"}),
        ("host-drain", "autoscaling-lifecycle", {"host-drain", "nomad-drain"}),
    ],
)
def test_a_function_answers_only_its_own_kind_of_hook(fix, name, answering):
    step = step_for(fix, name, LifecycleHookName="same")
    settings = Settings.read({"FLEETMEND_HOOK": "same", "FLEETMEND_JOIN_HOOK": "same"})
    assert {spec.name for spec in BUILT_IN if not why_not_ours(step, spec, settings)} == answering


@pytest.mark.parametrize(
    ("detail", "objection"),
    [
        ({"LifecycleHookName": "fleetmend-drain"}, "is not fleetmend's"),
        ({"AutoScalingGroupName": "web"}, "outside NomadGroups"),
        ({"NotificationMetadata": "production"}, "does not name the stack"),
    ],
)
def test_a_launch_hook_of_somebody_else_is_left_alone(detail, objection):
    step = step_for("host-join", "autoscaling-launching", **detail)
    assert objection in why_not_ours(step, spec_of("host-join"), Settings(stack="test", hook_groups="nomad-*"))


def test_a_terminate_hook_is_stored_without_its_kind():
    stored = step_for("host-drain", "autoscaling-lifecycle").model_dump(mode="json")
    assert list(stored["request"]["hook"]) == ["group", "name", "token", "metadata"]


@pytest.mark.parametrize(
    ("origin", "destination", "notice"),
    [
        ("EC2", "AutoScalingGroup", "launching"),
        ("WarmPool", "AutoScalingGroup", "launching"),
        ("EC2", "WarmPool", "warming"),
    ],
)
def test_only_the_destination_makes_a_launch_one_into_the_warm_pool(origin, destination, notice):
    assert (
        step_for("host-join", "autoscaling-launching", Origin=origin, Destination=destination).request.notice == notice
    )


def test_a_launch_to_an_unknown_destination_is_an_error():
    with pytest.raises(UsageError, match="Destination"):
        step_for("host-join", "autoscaling-launching", Destination="Moon")
