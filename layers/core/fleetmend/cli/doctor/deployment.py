"""A stack's parts as CloudFormation lists them, and calls to AWS with the rights of whoever runs the command."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from fleetmend.app.doctor import CheckRow, failure, row
from fleetmend.core.checks import Finding
from fleetmend.core.errors import FleetmendError, RemoteError
from fleetmend.core.model import Json
from fleetmend.systems.aws import Aws, Trouble, trouble_behind

_NAMES_IN_IAM = {"stepfunctions": "states", "GetBucketNotificationConfiguration": "GetBucketNotification"}


class LacksRight(FleetmendError):
    """The command's own caller may not make a call. It says nothing about the stack."""


def action_of(service: str, operation: str) -> str:
    """The call's name in an IAM policy."""
    return ":".join(_NAMES_IN_IAM.get(name, name) for name in (service, operation.title().replace("_", "")))


@contextmanager
def needing(service: str, operation: str) -> Iterator[None]:
    try:
        yield
    except FleetmendError as error:
        if trouble_behind(error) is Trouble.DENIED:
            raise LacksRight(action_of(service, operation)) from error
        raise


def could_not_check(subject: str, check: str, error: FleetmendError) -> CheckRow:
    if isinstance(error, LacksRight):
        advice = "add that to your own IAM policy; docs/doctor.md has the whole policy for --deep"
        return row(subject, check, Finding("failed", f"not checked, because you lack the right {error}", advice))
    return row(subject, check, failure(error, subject="AWS"))


def checked(subject: str, check: str, look: Callable[[], Finding]) -> CheckRow:
    try:
        return row(subject, check, look())
    except FleetmendError as error:
        return could_not_check(subject, check, error)


class Deployment:
    """The stack of this name. A part is known by its logical id in the template."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._aws = Aws()
        # The policy simulator allows few calls in a second.
        self._aws.client("iam", retries={"mode": "standard", "total_max_attempts": 8})
        found = self.call("cloudformation", "describe_stacks", StackName=name)["Stacks"][0]
        self.status: str = found.get("StackStatus", "")
        self.outputs: dict[str, str] = {one["OutputKey"]: one["OutputValue"] for one in found.get("Outputs", ())}
        self.parameters: dict[str, str] = {
            one["ParameterKey"]: one["ParameterValue"] for one in found.get("Parameters", ())
        }
        _, self.partition, _, self.region, self.account, _ = self.outputs["Topic"].split(":")

    def call(self, service: str, operation: str, /, **arguments: object) -> Json:
        with needing(service, operation):
            return self._aws.call(service, operation, **arguments)

    def pages(self, service: str, operation: str, key: str, /, **arguments: object) -> list[Json]:
        with needing(service, operation):
            return list(self._aws.pages(service, operation, key, **arguments))

    def find(self, service: str, operation: str, /, **arguments: object) -> Json | None:
        """None if what it asks about does not exist."""
        try:
            return self.call(service, operation, **arguments)
        except RemoteError as error:
            if error.code in (
                "ResourceNotFoundException",
                "AWS.SimpleQueueService.NonExistentQueue",
                "QueueDoesNotExist",
            ):
                return None
            raise

    @cached_property
    def parts(self) -> dict[str, str]:
        """Each part's name, or for a queue its URL."""
        listed = self.pages("cloudformation", "list_stack_resources", "StackResourceSummaries", StackName=self.name)
        return {part["LogicalResourceId"]: part.get("PhysicalResourceId", "") for part in listed}

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{self.region}:{self.account}:{resource}"

    def queue_arn(self, logical_id: str) -> str:
        return self.arn("sqs", self.parts[logical_id].rpartition("/")[2])

    def how_to_see_drift(self) -> str:
        """A deployment does not put back what was changed by hand, so a remedy cannot just say to deploy again."""
        command = self.run_aws(f"cloudformation detect-stack-drift --stack-name {self.name}")
        return f"To have CloudFormation find all that was changed by hand, {command}"

    def run_aws(self, arguments: str) -> str:
        """The end of a remedy."""
        return f"run: aws {arguments} --region {self.region}"
