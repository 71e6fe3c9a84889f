"""How host-drain is called, and what it needs."""

from dataclasses import replace

from pydantic import Field

from fleetmend.core.checks import Check
from fleetmend.core.errors import UsageError
from fleetmend.core.events import Detail, Envelope, Event
from fleetmend.core.model import Json
from fleetmend.core.spec import Spec
from fleetmend.core.values import InstanceId
from fleetmend.fixes.lifecycle.systems import SYSTEMS, checks_of_systems
from fleetmend.fixes.shared.host_spec import INSTANCE_OPTION, STATE_CHANGED, Scaling, StateChange

_NOTICE = ("instance_ids", "notice", "noticed")


class _LifecycleAction(Scaling):
    group: str = Field(alias="AutoScalingGroupName")
    name: str = Field(alias="LifecycleHookName")
    token: str = Field(alias="LifecycleActionToken")
    metadata: str | None = Field(None, alias="NotificationMetadata")


class _SpotWarning(Detail):
    instance: InstanceId = Field(alias="instance-id")


def _notice(notice: str, instance: str, event: Envelope) -> Json:
    return {"instance_ids": [instance], "notice": notice, "noticed": event.time.timestamp()}


def _held_by_a_hook(event: Envelope) -> Json:
    action = event.detail_as(_LifecycleAction)
    hook = action.model_dump(exclude={"instance"}, exclude_none=True)
    return {**_notice("leaving", action.instance, event), "hook": hook}


def _warned_by_spot(event: Envelope) -> Json:
    return _notice("spot", event.detail_as(_SpotWarning).instance, event)


def _launched(event: Envelope) -> Json:
    return _notice("back", event.detail_as(Scaling).instance, event)


def _started(event: Envelope) -> Json:
    change = event.detail_as(StateChange)
    if change.state != "running":
        raise UsageError("event: detail: state: a drain handles only `running`")
    return _notice("back", change.instance, event)


SPEC = Spec(
    name="host-drain",
    stored_as="nomad-drain",
    module="fleetmend.fixes.lifecycle.drain.fix",
    systems=SYSTEMS,
    workflow=True,
    sweeps=False,
    options=(INSTANCE_OPTION,),
    events=(
        Event(
            source="aws.autoscaling",
            detail_type="EC2 Instance-terminate Lifecycle Action",
            read=_held_by_a_hook,
            fields=(*_NOTICE, "hook"),
        ),
        Event(
            source="aws.ec2", detail_type="EC2 Spot Instance Interruption Warning", read=_warned_by_spot, fields=_NOTICE
        ),
        Event(source="aws.autoscaling", detail_type="EC2 Instance Launch Successful", read=_launched, fields=_NOTICE),
        Event(source="aws.ec2", detail_type=STATE_CHANGED.detail_type, read=_started, fields=_NOTICE),
    ),
    checks=(
        *checks_of_systems("management", "leaving"),
        Check("fleetmend.fixes.lifecycle.doctor:examine", needs=("terminate",)),
    ),
    needs_aws=lambda config: True,
)
OTHER_NAMES = (
    replace(SPEC, name="nomad-drain", module="fleetmend.fixes.lifecycle.drain.nomad_drain", systems=("nomad",)),
)
