"""How etcd-restart is called, and what it needs."""

from fleetmend.core.checks import Check
from fleetmend.core.events import Event
from fleetmend.core.spec import Spec

SPEC = Spec(
    name="etcd-restart",
    module="fleetmend.fixes.etcd.fix",
    systems=("etcd",),
    workflow=True,
    # Nothing in an event is used: the members' own files say what is new.
    events=(
        Event(source="aws.s3", detail_type="Object Created"),
        Event(source="aws.acm", detail_type="ACM Certificate Available"),
    ),
    checks=(Check("fleetmend.fixes.etcd.restart_doctor:examine"),),
)
