"""What the specs of the fixes for hosts share: the option and the events that name an instance."""

from pydantic import Field

from fleetmend.core.checks import Check
from fleetmend.core.config import Config
from fleetmend.core.events import Detail, Envelope, Event
from fleetmend.core.model import Json
from fleetmend.core.options import Option
from fleetmend.core.spec import Spec
from fleetmend.core.values import InstanceId

ONLY_ITS_AGENT = "only its agent can bring it back, by starting again"
"""Why the removal of a host cannot be undone."""
ONLY_AFTER_A_WIPE = "a node can get a seat again only by joining anew, with an empty data directory"
"""Why the removal of a seat from a raft without gossip cannot be undone."""

INSTANCE_OPTION = Option(
    name="instance_id",
    help="look only at this instance",
    type=InstanceId,
    metavar="ID",
    many=True,
    field="instance_ids",
)


def hosts_may_be_on_ec2(config: Config) -> bool:
    """Then no host is removed without EC2's word, since EC2 may know that it is alive or exempt."""
    return bool(config.accounts)


class StateChange(Detail):
    """The detail of EC2's event."""

    instance: InstanceId = Field(alias="instance-id")
    state: str


class Scaling(Detail):
    """What every Auto Scaling event about one instance has."""

    instance: InstanceId = Field(alias="EC2InstanceId")


def _from_ec2(event: Envelope) -> Json:
    return {"instance_ids": [event.detail_as(StateChange).instance]}


def _from_auto_scaling(event: Envelope) -> Json:
    return {"instance_ids": [event.detail_as(Scaling).instance]}


STATE_CHANGED = Event(
    source="aws.ec2",
    detail_type="EC2 Instance State-change Notification",
    read=_from_ec2,
    fields=("instance_ids",),
    summary="a host changed state",
)
TERMINATED_BY_ITS_GROUP = Event(
    source="aws.autoscaling",
    detail_type="EC2 Instance Terminate Successful",
    read=_from_auto_scaling,
    fields=("instance_ids",),
    summary=STATE_CHANGED.summary,
)
HOST_EVENTS = (STATE_CHANGED, TERMINATED_BY_ITS_GROUP)


def peer_spec(*, name: str, system: str, module: str, action: str) -> Spec:
    """For the clean-up of a raft without gossip."""
    return Spec(
        name=name,
        module=module,
        systems=(system,),
        binds_hosts=True,
        options=(INSTANCE_OPTION,),
        events=HOST_EVENTS,
        checks=(
            Check(f"fleetmend.fixes.{system}.doctor:examine", needs=("removal",)),
            Check("fleetmend.fixes.shared.doctor:examine", needs=("absence",)),
        ),
        cannot_undo={action: ONLY_AFTER_A_WIPE},
        needs_aws=hosts_may_be_on_ec2,
    )
