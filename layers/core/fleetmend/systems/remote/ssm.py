"""SSM Run Command, for this project's own documents."""

import time
from collections.abc import Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz

from fleetmend.core.context import AwsApi
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Json
from fleetmend.core.remote import DELIVERY, PATIENCE, ScriptExited, script_failed
from fleetmend.core.values import chunks
from fleetmend.systems.calls import settle

_UNFINISHED = ("Pending", "InProgress", "Delayed", "Cancelling")


class Ssm:
    """The `Transport` for hosts on EC2. It runs the stack's document for one script."""

    def __init__(self, aws: AwsApi, document: str) -> None:
        self._aws = aws
        self._document = document
        self._clock_error = 0.0
        """How far AWS's clock is ahead of ours. Hosts follow AWS's, and a laptop's may be minutes off."""

    def unreachable(self, hosts: Sequence[str]) -> dict[str, str]:
        return {host: f"the SSM agent of {host} is not online" for host in self.offline(hosts)}

    def offline(self, instances: Sequence[str]) -> list[str]:
        online = set()
        for chunk in chunks(instances, 50):
            filters = [{"Key": "InstanceIds", "Values": list(chunk)}]
            found = self._aws.pages("ssm", "describe_instance_information", "InstanceInformationList", Filters=filters)
            online |= {agent["InstanceId"] for agent in found if agent["PingStatus"] == "Online"}
        return [instance for instance in instances if instance not in online]

    def run(self, instance: str, parameters: Mapping[str, object]) -> str:
        """The script's output. If it fails, the error has the code `script`."""
        command = self._send(instance, parameters)
        answer = settle(lambda: self._invocation(command, instance), _has_finished, seconds=PATIENCE)
        if not _has_finished(answer):
            raise RemoteError(f"{instance} did not finish command {command} in {PATIENCE} s", code="unfinished")
        if answer["Status"] != "Success":
            failure = script_failed(instance, answer.get("StandardErrorContent") or answer["Status"])
            if answer.get("ResponseCode", -1) > 0:  # SSM gives -1 if it has no word from the script.
                raise ScriptExited(str(failure), exit_status=answer["ResponseCode"])
            raise failure
        return str(answer["StandardOutputContent"])

    def _invocation(self, command: str, instance: str) -> Json:
        """How the command stands. One that SSM does not know yet, or is too busy to show, counts as pending."""
        try:
            return self._aws.call("ssm", "get_command_invocation", CommandId=command, InstanceId=instance)
        except RemoteError as error:
            if error.code not in ("InvocationDoesNotExist", "ThrottlingException"):
                raise
            return {"Status": "Pending"}

    def _send(self, instance: str, parameters: Mapping[str, object]) -> str:
        """The command's id. One whose deadline had passed before it left is void, so it is sent once more."""
        for _ in range(2):
            deadline = int(self._time_at_aws()) + DELIVERY
            values = {"Deadline": deadline} | dict(parameters)
            answer = self._aws.call(
                "ssm",
                "send_command",
                DocumentName=self._document,
                DocumentVersion="$LATEST",  # An update of the stack may leave the default at the old script.
                InstanceIds=[instance],
                TimeoutSeconds=DELIVERY,
                Parameters={name: [str(value)] for name, value in values.items() if value != ""},
            )
            self._set_clock_by(answer)
            if self._time_at_aws() <= deadline:
                break
        return str(answer["Command"]["CommandId"])

    def _time_at_aws(self) -> float:
        return time.time() + self._clock_error

    def _set_clock_by(self, answer: Json) -> None:
        headers = answer.get("ResponseMetadata", {}).get("HTTPHeaders", {})
        if date := parsedate_tz(headers.get("date")):
            self._clock_error = mktime_tz(date) - time.time()


def _has_finished(invocation: Json) -> bool:
    return invocation["Status"] not in _UNFINISHED
