"""What the clean-ups of Nomad's clients and of its servers share."""

from fleetmend.core.context import Context
from fleetmend.core.model import Request
from fleetmend.fixes.shared.host_fix import HostFix
from fleetmend.systems.nomad import Nomad


class NomadHostFix(HostFix):
    """A clean-up of one Nomad region."""

    def __init__(self, nomad: Nomad, context: Context, request: Request) -> None:
        super().__init__("nomad", nomad.config.name, context, request)
        self.nomad = nomad
