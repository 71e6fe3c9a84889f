"""The roll under the name nomad-roll. Both names share one record for each Nomad cluster."""

from fleetmend.core.context import Context
from fleetmend.core.model import Request
from fleetmend.fixes.lifecycle.roll import fix

State = fix.State


class NomadRoll(fix.HostRoll):
    """The same roll, of groups that are in Nomad."""

    name = "nomad-roll"
    only_nomad_hosts = True


def build(context: Context, request: Request) -> list[NomadRoll]:
    return [NomadRoll(each.nomad, context, request) for each in fix.build(context, request)]
