"""How nomad-roll is called, and what it needs."""

from fleetmend.core.checks import Check
from fleetmend.core.options import Option
from fleetmend.core.spec import Spec
from fleetmend.fixes.shared.host_spec import ONLY_ITS_AGENT

SPEC = Spec(
    name="nomad-roll",
    module="fleetmend.fixes.lifecycle.roll.fix",
    systems=("nomad",),
    workflow=True,
    sweeps=False,
    options=(Option(name="group", help="a group to roll", metavar="NAME", many=True, field="groups"),),
    checks=(
        Check("fleetmend.fixes.consul.doctor:examine"),
        Check("fleetmend.fixes.nomad.doctor:examine", needs=("management",)),
        Check("fleetmend.fixes.shared.doctor:examine"),
        Check("fleetmend.fixes.lifecycle.roll.doctor:examine"),
    ),
    cannot_undo={"purge-node": ONLY_ITS_AGENT, "remove-server": ONLY_ITS_AGENT},
    needs_aws=lambda config: True,
)
