"""How the ledger is called, and what it needs."""

from dataclasses import replace

from fleetmend.core.checks import Check
from fleetmend.core.config import RAFT_SYSTEMS
from fleetmend.core.spec import Spec
from fleetmend.fixes.shared.host_spec import (
    INSTANCE_OPTION,
    STATE_CHANGED,
    TERMINATED_BY_ITS_GROUP,
    hosts_may_be_on_ec2,
)

SPEC = Spec(
    name="ledger",
    module="fleetmend.fixes.ledger.fix",
    systems=tuple(sorted(RAFT_SYSTEMS)),
    sweeps=False,
    options=(INSTANCE_OPTION,),
    events=(STATE_CHANGED, replace(TERMINATED_BY_ITS_GROUP, has_rule=False)),
    checks=(
        *(Check(f"fleetmend.fixes.{system}.doctor:examine") for system in sorted(RAFT_SYSTEMS)),
        Check("fleetmend.fixes.shared.doctor:examine"),
    ),
    needs_aws=hosts_may_be_on_ec2,
)
