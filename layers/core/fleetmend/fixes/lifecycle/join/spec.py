"""How host-join is called, and what it needs."""

from typing import Literal

from pydantic import Field

from fleetmend.core.checks import Check
from fleetmend.core.events import Envelope, Event
from fleetmend.core.hook_owner import HOOK_EVENTS
from fleetmend.core.model import Hook, Json
from fleetmend.core.spec import Spec
from fleetmend.fixes.lifecycle.systems import SYSTEMS, checks_of_systems
from fleetmend.fixes.shared.host_spec import INSTANCE_OPTION, Scaling


class _Launch(Scaling):
    group: str = Field(alias="AutoScalingGroupName")
    name: str = Field(alias="LifecycleHookName")
    token: str = Field(alias="LifecycleActionToken")
    metadata: str | None = Field(None, alias="NotificationMetadata")
    destination: Literal["AutoScalingGroup", "WarmPool"] = Field("AutoScalingGroup", alias="Destination")


def _held_by_a_hook(event: Envelope) -> Json:
    launch = event.detail_as(_Launch)
    hook = Hook(
        transition="launch", group=launch.group, name=launch.name, token=launch.token, metadata=launch.metadata or ""
    )
    return {
        "instance_ids": [launch.instance],
        "notice": "warming" if launch.destination == "WarmPool" else "launching",
        "noticed": event.time.timestamp(),
        "hook": hook,
    }


SPEC = Spec(
    name="host-join",
    module="fleetmend.fixes.lifecycle.join.fix",
    systems=SYSTEMS,
    workflow=True,
    sweeps=False,
    options=(INSTANCE_OPTION,),
    events=(
        Event(
            source="aws.autoscaling",
            detail_type=HOOK_EVENTS["launch"],
            read=_held_by_a_hook,
            fields=("instance_ids", "notice", "noticed", "hook"),
        ),
    ),
    checks=(*checks_of_systems(), Check("fleetmend.fixes.lifecycle.doctor:examine", needs=("launch",))),
    needs_aws=lambda config: True,
)
