"""The rights that plain `doctor` cannot try, and the roles of template.yaml that need them, by logical id.

A test holds this and the template together.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleetmend.cli.doctor.deployment import Deployment

_HOST_WORKFLOWS = ("NomadDrainRole", "NomadRollRole", "HostJoinRole")
_WORKFLOWS = (*_HOST_WORKFLOWS, "EtcdRestartRole", "SaltWakeRole")
_SEAT_READERS = (*_HOST_WORKFLOWS, "EtcdMembersRole", "LedgerRole")
_READING_A_QUEUE = ("sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes")
_JOINING_A_VPC = (
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:AssignPrivateIpAddresses",
    "ec2:UnassignPrivateIpAddresses",
)
_ANSWERING_HOOKS = ("autoscaling:RecordLifecycleActionHeartbeat", "autoscaling:CompleteLifecycleAction")
_ROLLING = (
    "autoscaling:UpdateAutoScalingGroup",
    "autoscaling:TerminateInstanceInAutoScalingGroup",
    "autoscaling:SuspendProcesses",
    "autoscaling:ResumeProcesses",
)
_WATCHING_A_ROLL = (
    "autoscaling:DescribeInstanceRefreshes",
    "autoscaling:DescribeScalingActivities",
    "ec2:DescribeLaunchTemplates",
)


@dataclass(frozen=True)
class Resources:
    """ARNs, and the condition keys that a real call on them would carry."""

    arns: tuple[str, ...] = ("*",)
    keys: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Groups:
    """The Auto Scaling groups that the parameter NomadGroups names."""


@dataclass(frozen=True)
class Hosts:
    """The instances that have this tag, with one of these values or else with any."""

    tag: str
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Need:
    """Actions that a role must be allowed, and on what."""

    actions: tuple[str, ...]
    on: Resources | Groups | Hosts = field(default_factory=Resources)


def function_roles(deployment: Deployment) -> dict[str, str]:
    """The ARN of each. The state machine's role has one right, which the probe tries."""
    roles = {key.removesuffix("Arn"): arn for key, arn in deployment.outputs.items() if key.endswith("RoleArn")}
    return {role: arn for role, arn in roles.items() if role != "MachineRole"}


def needs_of(role: str, deployment: Deployment) -> list[Need]:
    parts = deployment.parts
    log_stream = deployment.arn("logs", f"log-group:{deployment.outputs['Logs']}:log-stream:any")
    bus = deployment.arn("events", "event-bus/default")
    needs = [
        Need(("logs:CreateLogStream", "logs:PutLogEvents"), Resources((log_stream,))),
        Need(("sns:Publish",), Resources((deployment.outputs["Topic"],))),
        Need(("events:PutEvents",), Resources((bus,), {"events:source": "fleetmend"})),
    ]
    if deployment.parameters["SubnetIds"]:
        needs.append(Need(_JOINING_A_VPC))
    if (queue := role.replace("Role", "Queue")) in parts:
        needs.append(Need(_READING_A_QUEUE, Resources((deployment.queue_arn(queue),))))
    if role in _WORKFLOWS:
        needs.append(Need(("sqs:SendMessage",), Resources((deployment.queue_arn("DeadLetters"),))))
    if role in ("NomadDrainRole", "HostJoinRole"):
        needs.append(Need(_ANSWERING_HOOKS, Groups()))
    if role == "NomadRollRole":
        needs += [Need(_ROLLING, Groups()), Need(_WATCHING_A_ROLL)]
    if role in _SEAT_READERS and "EtcdSeatsDocument" in parts:
        needs += _running(deployment, ["EtcdSeatsDocument"], Hosts("fleetmend:etcd"))
    if role == "EtcdRestartRole":
        needs += _running(deployment, ["EtcdDocument"], Hosts("fleetmend:etcd"))
    if role == "SaltWakeRole":
        hosts = Hosts("fleetmend:salt", ("master", "minion"))
        needs += _running(deployment, ["SaltDocument", "SaltMinionDocument"], hosts)
    return needs


def _running(deployment: Deployment, documents: list[str], hosts: Hosts) -> list[Need]:
    arns = tuple(deployment.arn("ssm", f"document/{deployment.parts[document]}") for document in documents)
    return [
        Need(("ssm:SendCommand",), Resources(arns)),
        Need(("ssm:SendCommand",), hosts),
        Need(("ssm:DescribeInstanceInformation", "ssm:GetCommandInvocation")),
    ]
