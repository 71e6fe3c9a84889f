"""How salt-wake is called, and what it needs."""

from dataclasses import replace
from pathlib import Path

from pydantic import Field

from fleetmend.core.checks import Check
from fleetmend.core.events import Detail, Envelope, Event
from fleetmend.core.model import Json
from fleetmend.core.settings import Settings
from fleetmend.core.spec import Spec
from fleetmend.core.values import InstanceId
from fleetmend.fixes.shared.host_spec import INSTANCE_OPTION, STATE_CHANGED, StateChange

TERMINATED = "terminated"
"""The key of `Request.extra` for a terminated instance. `instance_ids` name masters."""


class _FromTheEngine(Detail):
    instance: InstanceId | None = Field(None, alias="instance-id")


def _which_master(event: Envelope) -> Json:
    instance = event.detail_as(_FromTheEngine).instance
    return {"instance_ids": [instance]} if instance else {}


def _which_host(event: Envelope) -> Json:
    return {TERMINATED: event.detail_as(StateChange).instance}


def _on_a_master(settings: Settings) -> Settings:
    """On a master, the command needs no config."""
    return settings.with_salt_here() if Path("/etc/salt/pki/master").exists() else settings


SPEC = Spec(
    name="salt-wake",
    module="fleetmend.fixes.salt.fix",
    systems=("salt",),
    workflow=True,
    options=(INSTANCE_OPTION,),
    events=(
        Event(source="fleetmend.salt", detail_type="Salt Key Rotated", read=_which_master, fields=("instance_ids",)),
        Event(source="fleetmend.salt", detail_type="Salt Master Started", read=_which_master, fields=("instance_ids",)),
        replace(STATE_CHANGED, read=_which_host, fields=(TERMINATED,)),
    ),
    checks=(
        Check("fleetmend.fixes.shared.doctor:examine", needs=("absence",)),
        Check("fleetmend.fixes.salt.doctor:examine"),
    ),
    cannot_undo={"delete-key": "the minion must offer its key again"},
    when_named=_on_a_master,
)
