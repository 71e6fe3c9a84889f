"""The drain under the name nomad-drain. Both names share one record for each host."""

from fleetmend.core.context import Context
from fleetmend.core.model import Request
from fleetmend.fixes.lifecycle.drain import fix

State = fix.State


class NomadDrain(fix.HostDrain):
    """One host's drain in one Nomad cluster."""

    name = "nomad-drain"

    def changes_only_nomad(self, state: State | None) -> bool:
        """For an event, and where it carries on wider work, it is host-drain by another name."""
        is_wider = state and state.phase != "returning" and (state.whole_host or state.is_taken_by_aws)
        return self.request.notice is None and not is_wider


def build(context: Context, request: Request) -> list[NomadDrain]:
    return [NomadDrain(each.nomad, each.instance, context, request) for each in fix.build(context, request)]
