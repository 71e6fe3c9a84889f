"""How nomad-clients is called, and what it needs."""

from fleetmend.core.checks import Check
from fleetmend.core.spec import Spec
from fleetmend.fixes.shared.host_spec import HOST_EVENTS, INSTANCE_OPTION, ONLY_ITS_AGENT

SPEC = Spec(
    name="nomad-clients",
    module="fleetmend.fixes.nomad.clients.fix",
    systems=("nomad",),
    binds_hosts=True,
    options=(INSTANCE_OPTION,),
    events=HOST_EVENTS,
    checks=(
        Check("fleetmend.fixes.nomad.doctor:examine"),
        Check("fleetmend.fixes.shared.doctor:examine", needs=("absence",)),
    ),
    cannot_undo={"purge-node": ONLY_ITS_AGENT},
)
