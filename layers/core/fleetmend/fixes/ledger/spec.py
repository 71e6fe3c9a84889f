"""How the ledger is called, and what it needs."""

from dataclasses import replace

from fleetmend.core.checks import Check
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
    systems=("consul", "nomad"),
    sweeps=False,
    options=(INSTANCE_OPTION,),
    events=(STATE_CHANGED, replace(TERMINATED_BY_ITS_GROUP, has_rule=False)),
    checks=(
        Check("fleetmend.fixes.consul.doctor:examine"),
        Check("fleetmend.fixes.nomad.doctor:examine"),
        Check("fleetmend.fixes.shared.doctor:examine"),
    ),
    needs_aws=hosts_may_be_on_ec2,
)
