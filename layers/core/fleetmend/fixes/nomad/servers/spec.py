"""How nomad-servers is called, and what it needs."""

from fleetmend.core.checks import Check
from fleetmend.core.spec import Spec
from fleetmend.fixes.shared.host_spec import HOST_EVENTS, INSTANCE_OPTION, ONLY_ITS_AGENT, hosts_may_be_on_ec2

SPEC = Spec(
    name="nomad-servers",
    module="fleetmend.fixes.nomad.servers.fix",
    systems=("nomad",),
    binds_hosts=True,
    options=(INSTANCE_OPTION,),
    events=HOST_EVENTS,
    checks=(
        Check("fleetmend.fixes.nomad.doctor:examine", needs=("management",)),
        Check("fleetmend.fixes.shared.doctor:examine", needs=("absence",)),
    ),
    cannot_undo={"remove-server": ONLY_ITS_AGENT},
    needs_aws=hosts_may_be_on_ec2,
)
