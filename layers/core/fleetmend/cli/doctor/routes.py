"""What each rule of template.yaml is for, by logical id. A test holds this and the template together."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from fleetmend.core.model import Json

_HOST_QUEUES = ("ConsulHostsQueue", "NomadClientsQueue", "NomadServersQueue")
_PEER_QUEUES = ("EtcdMembersQueue", "VaultPeersQueue")
_WITHOUT_SWEEPS = (
    "HostDrainFunction",
    "HostRollFunction",
    "HostJoinFunction",
    "NomadDrainFunction",
    "NomadRollFunction",
)
_INSTANCE = "i-0123456789abcdef0"


@dataclass(frozen=True)
class Route:
    """A rule has either samples or a schedule."""

    targets: tuple[str, ...]
    samples: tuple[Json, ...] = ()
    """Events as AWS sends them. They are only compared with the pattern, and never sent."""
    schedule: str = ""


def routes(parameters: Mapping[str, str], parts: Collection[str]) -> dict[str, Route]:
    """For a stack with these parameters, which has these parts."""
    drain = "NomadDrainFunction" if "NomadDrainFunction" in parts else "HostDrainFunction"
    every = _every_route(parameters, drain)
    return {
        rule: replace(route, targets=tuple(target for target in route.targets if target in parts))
        for rule, route in every.items()
        if rule in parts
    }


def _every_route(parameters: Mapping[str, str], drain: str) -> dict[str, Route]:
    running, terminated = (
        _event("aws.ec2", "EC2 Instance State-change Notification", {"instance-id": _INSTANCE, "state": state})
        for state in ("running", "terminated")
    )
    spot = _event("aws.ec2", "EC2 Spot Instance Interruption Warning", {"instance-id": _INSTANCE})
    leaving = _of_a_group("EC2 Instance-terminate Lifecycle Action", LifecycleHookName=parameters["NomadHookName"])
    joining = _of_a_group("EC2 Instance-launch Lifecycle Action", LifecycleHookName=parameters["JoinHookName"])
    stored = {"bucket": {"name": parameters["EtcdBucket"]}, "object": {"key": parameters["EtcdPrefix"] + "a.pem"}}
    renewals = tuple(
        _event("aws.acm", "ACM Certificate Available", {"Action": "RENEWAL"}) | {"resources": [arn.strip()]}
        for arn in parameters["EtcdCertificates"].split(",")
    )
    rotations = tuple(
        _event("fleetmend.salt", name, {"instance-id": _INSTANCE})
        for name in ("Salt Key Rotated", "Salt Master Started")
    )
    return {
        "GroupTerminatedRule": Route(_HOST_QUEUES + _PEER_QUEUES, (_of_a_group("EC2 Instance Terminate Successful"),)),
        "TerminatedRule": Route(_HOST_QUEUES + _PEER_QUEUES, (terminated,)),
        "LaunchedRule": Route(("LedgerQueue",), (running,)),
        "SweepRule": Route(("ConsulZombiesQueue", *_HOST_QUEUES), schedule=parameters["Schedule"]),
        "PeersSweepRule": Route(_PEER_QUEUES, schedule=parameters["Schedule"]),
        "NomadHookRule": Route((drain,), (leaving,)),
        "NomadSpotRule": Route((drain,), (spot,)),
        "NomadStartedRule": Route((drain,), (running,)),
        "NomadReturnedRule": Route((drain,), (_of_a_group("EC2 Instance Launch Successful", Origin="WarmPool"),)),
        "JoinHookRule": Route(("HostJoinFunction",), (joining,)),
        "EtcdUploadRule": Route(("EtcdRestartFunction",), (_event("aws.s3", "Object Created", stored),)),
        "EtcdRenewalRule": Route(("EtcdRestartFunction",), renewals),
        "EtcdSweepRule": Route(("EtcdRestartFunction",), schedule=parameters["WorkflowSchedule"]),
        "SaltRotationRule": Route(("SaltWakeFunction",), rotations),
        "SaltTerminatedRule": Route(("SaltWakeFunction",), (terminated,)),
        "SaltSweepRule": Route(("SaltWakeFunction",), schedule=parameters["WorkflowSchedule"]),
        "KeepAwakeRule": Route(_WITHOUT_SWEEPS, schedule="rate(1 day)"),
        "BusTerminatedRule": Route(_HOST_QUEUES + _PEER_QUEUES, (terminated,)),
        "BusLaunchedRule": Route(("LedgerQueue", drain), (running,)),
        "BusSaltRule": Route(("SaltWakeFunction",), (terminated,)),
    }


def _of_a_group(detail_type: str, **detail: str) -> Json:
    return _event("aws.autoscaling", detail_type, {"EC2InstanceId": _INSTANCE, **detail})


def _event(source: str, detail_type: str, detail: Json) -> Json:
    return {"source": source, "detail-type": detail_type, "detail": detail}
