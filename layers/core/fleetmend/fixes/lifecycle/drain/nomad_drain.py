"""The drain under the name nomad-drain. Both names share one record for each host."""

from fleetmend.core.context import Context
from fleetmend.core.model import Request
from fleetmend.fixes.lifecycle.drain import fix

State = fix.State


class NomadDrain(fix.HostDrain):
    """One host's drain in one Nomad cluster."""

    name = "nomad-drain"


def build(context: Context, request: Request) -> list[NomadDrain]:
    return [NomadDrain(each.participant.nomad, each.instance, context, request) for each in fix.build(context, request)]
