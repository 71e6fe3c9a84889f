"""How consul-hosts is called, and what it needs."""

from fleetmend.core.checks import Check
from fleetmend.core.spec import Spec
from fleetmend.fixes.shared.host_spec import HOST_EVENTS, INSTANCE_OPTION, ONLY_ITS_AGENT, hosts_may_be_on_ec2

SPEC = Spec(
    name="consul-hosts",
    module="fleetmend.fixes.consul.hosts.fix",
    systems=("consul",),
    binds_hosts=True,
    options=(INSTANCE_OPTION,),
    events=HOST_EVENTS,
    checks=(
        Check("fleetmend.fixes.consul.doctor:examine", needs=("kubernetes",)),
        Check("fleetmend.fixes.shared.doctor:examine", needs=("absence",)),
    ),
    cannot_undo={"remove-host": ONLY_ITS_AGENT},
    needs_aws=hosts_may_be_on_ec2,
)
