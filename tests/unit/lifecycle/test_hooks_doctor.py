"""What the doctor says about each group's lifecycle hooks."""

from dataclasses import replace

import pytest
from botocore.exceptions import ClientError

from fleetmend.core.errors import RemoteError
from fleetmend.core.settings import Settings
from fleetmend.core.state import Sheet
from fleetmend.fixes.lifecycle import doctor
from lab.aws.hooks import DRAIN_HOOK, JOIN_HOOK, LAUNCHING, TERMINATING, Hook
from lab.simulation.context import context_over
from tests.unit.builders.join import Launch

GOOD_JOIN = Hook(JOIN_HOOK, LAUNCHING, "fleetmend", 600, "CONTINUE")
GOOD_DRAIN = Hook(DRAIN_HOOK, TERMINATING, "fleetmend", 300, "CONTINUE")


class Account:
    """The group `web` has a host in a cluster. The group `mail` has none, and no hook."""

    def __init__(self, monkeypatch):
        self.launch, self.hooks, self.tokens, self.denial = Launch(), [], [], None
        self.hosts = {"web": self.launch.old[0], "mail": self.launch.cloud.add("InService")}
        monkeypatch.setattr(doctor, "participants", lambda context: [self.launch.one])

    def pages(self, service, operation, key):
        for group, host in self.hosts.items():
            yield {"AutoScalingGroupName": group, "Instances": [{"InstanceId": host, "LifecycleState": "InService"}]}

    def call(self, service, operation, **arguments):
        if operation == "describe_lifecycle_hooks":
            hooks = self.hooks if arguments["AutoScalingGroupName"] == "web" else []
            return {"LifecycleHooks": [hook.describe() for hook in hooks]}
        self.tokens.append(arguments["LifecycleActionToken"])
        raise self.denial or RemoteError("No active Lifecycle Action found", code="ValidationError")

    def groups(self, *hooks, pattern="*"):
        self.hooks, launch = hooks, self.launch
        context = context_over(launch.config, launch.store, clock=lambda: 0, provider=launch.cloud, aws=self)
        context.settings = Settings(hook_groups=pattern)
        return doctor.Groups(context)


@pytest.fixture
def account(monkeypatch):
    return Account(monkeypatch)


@pytest.mark.parametrize("transition", ["launch", "terminate"])
def test_a_group_with_both_hooks_is_well_and_one_outside_the_clusters_needs_none(account, transition):
    assert account.groups(GOOD_JOIN, GOOD_DRAIN).hooks_finding(transition).status == "ok"


@pytest.mark.parametrize(
    ("hook", "transition", "detail"),
    [
        (GOOD_DRAIN, "launch", "no launch hook fleetmend-join is on web, so"),
        (GOOD_JOIN, "terminate", "no terminate hook fleetmend-drain is on web, so"),
        (replace(GOOD_JOIN, transition=TERMINATING), "launch", "is no launch hook"),
        (replace(GOOD_JOIN, metadata=""), "launch", "names no stack"),
        (replace(GOOD_JOIN, metadata="production"), "launch", "leaves it alone"),
        (replace(GOOD_DRAIN, timeout=239), "terminate", "a HeartbeatTimeout of 239 s"),
        (replace(GOOD_DRAIN, timeout=30, metadata=""), "terminate", "a HeartbeatTimeout of 30 s"),
    ],
)
def test_a_missing_or_useless_hook_is_a_warning(account, hook, transition, detail):
    finding = account.groups(hook).hooks_finding(transition)
    assert finding.status == "warning"
    assert detail in finding.detail


def test_a_group_that_the_pattern_names_should_have_the_hook_whatever_its_hosts_are(account):
    assert "is on mail, so" in account.groups(pattern="m*").hooks_finding("launch").detail


def test_the_ledger_says_which_groups_are_in_a_silent_cluster(account):
    account.launch.one.silent = True
    Sheet(account.launch.store, "ledger/nomad-clients/one").save({}, {"node": ["address", account.hosts["web"]]})
    assert "is on web, so" in account.groups().hooks_finding("launch").detail


def test_groups_that_were_not_checked_are_owned_up_to(account, monkeypatch):
    monkeypatch.setattr(doctor, "MOST_GROUPS", 1)
    assert "narrow NomadGroups" in account.groups(pattern="?*").hooks_finding("launch").detail


def test_the_doctor_tries_the_right_to_answer_with_a_token_of_its_own(account):
    findings = [account.groups(GOOD_JOIN).right_to_answer("launch") for _ in range(2)]
    assert findings[0].status == "ok"
    assert len(set(account.tokens)) == 2


def test_a_role_that_may_not_answer_is_a_warning(account):
    account.denial = RemoteError("denied", code="AccessDenied")
    account.denial.__cause__ = ClientError({"Error": {"Code": "AccessDenied"}}, "RecordLifecycleActionHeartbeat")
    assert account.groups(GOOD_JOIN).right_to_answer("launch")[:2] == ("warning", "denied for web")
