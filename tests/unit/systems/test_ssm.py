"""A command's deadline follows AWS's clock, and each way in which an etcd command can end has its own type."""

import re
import time
from email.utils import formatdate

import pytest

from fleetmend.core.config import EtcdCluster
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.systems.etcd import MEMBER_SCRIPT, Etcd, FailedPartWay, OutcomeUnknown, Refusal, Refused
from fleetmend.systems.remote.ssm import DELIVERY, Ssm

AWS_TIME = 1_800_000_000


class Aws:
    """An SSM whose clock stands at AWS_TIME, and whose every command has this `ending`."""

    def __init__(self, ending=None):
        self.ending, self.deadlines = ending or {"Status": "Success", "StandardOutputContent": ""}, []

    def call(self, service, operation, **arguments):
        if isinstance(self.ending, Exception):
            raise self.ending
        if operation == "get_command_invocation":
            return self.ending
        self.sent = arguments
        self.deadlines.append(int(arguments["Parameters"]["Deadline"][0]) - AWS_TIME)
        headers = {"date": formatdate(AWS_TIME, usegmt=True)}
        return {"Command": {"CommandId": "c"}, "ResponseMetadata": {"HTTPHeaders": headers}}


@pytest.mark.parametrize(
    ("ahead", "deadlines"),
    [
        (0, [DELIVERY, DELIVERY]),
        (-240, [DELIVERY - 240, DELIVERY, DELIVERY]),
        (240, [DELIVERY + 240, DELIVERY]),
    ],
    ids=["right", "slow, so the void command is sent again", "fast"],
)
def test_the_caller_s_clock_sets_only_the_first_deadline(monkeypatch, ahead, deadlines):
    monkeypatch.setattr(time, "time", lambda: AWS_TIME + ahead)
    aws = Aws()
    ssm = Ssm(aws, "document")
    ssm.run("i-1", {})
    ssm.run("i-1", {})
    assert aws.deadlines == deadlines


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ({"Status": "Failed", "ResponseCode": Refusal.CHANGED.value}, Refused),
        ({"Status": "Failed", "ResponseCode": 1}, FailedPartWay),
        ({"Status": "TimedOut", "ResponseCode": 137}, FailedPartWay),
        ({"Status": "TimedOut", "ResponseCode": -1}, OutcomeUnknown),
        (RemoteError("read timed out"), OutcomeUnknown),
    ],
)
def test_only_the_script_s_own_word_counts_as_a_refusal(ending, expected):
    etcd = Etcd(EtcdCluster(files={"cert": "/c", "key": "/k", "ca": "/a"}), Ssm(Aws(ending), "document"))
    with pytest.raises(expected):
        etcd.restore(Instance("i-1", "running", "10.0.0.1"), "0" * 16, epoch=0)


def test_a_command_runs_the_newest_script_whatever_the_documents_default_version_is():
    aws = Aws()
    Ssm(aws, "document").run("i-1", {})
    assert aws.sent["DocumentVersion"] == "$LATEST"


def test_the_script_and_the_adapter_number_the_refusals_alike():
    in_script = {name: int(number) for name, number in re.findall(r"\b([A-Z_]+)=(8\d)\b", MEMBER_SCRIPT.text({}))}
    assert in_script == {refusal.name: refusal.value for refusal in Refusal}
