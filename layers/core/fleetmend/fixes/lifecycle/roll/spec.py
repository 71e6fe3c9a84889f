"""How host-roll is called, and what it needs."""

from dataclasses import replace

from fleetmend.core.checks import Check
from fleetmend.core.options import Option
from fleetmend.core.spec import Spec
from fleetmend.fixes.lifecycle.systems import SYSTEMS, checks_of_systems
from fleetmend.fixes.shared.host_spec import ONLY_AFTER_A_WIPE, ONLY_ITS_AGENT

SPEC = Spec(
    name="host-roll",
    stored_as="nomad-roll",
    module="fleetmend.fixes.lifecycle.roll.fix",
    systems=SYSTEMS,
    workflow=True,
    sweeps=False,
    options=(Option(name="group", help="a group to roll", metavar="NAME", many=True, field="groups"),),
    checks=(
        *checks_of_systems("management", "leaving", "removal"),
        Check("fleetmend.fixes.lifecycle.roll.doctor:examine"),
    ),
    cannot_undo={
        "purge-node": ONLY_ITS_AGENT,
        "remove-server": ONLY_ITS_AGENT,
        "remove-dead-host": ONLY_ITS_AGENT,
        "remove-seat": ONLY_AFTER_A_WIPE,
    },
    needs_aws=lambda config: True,
)
OTHER_NAMES = (
    replace(SPEC, name="nomad-roll", module="fleetmend.fixes.lifecycle.roll.nomad_roll", systems=("nomad",)),
)
