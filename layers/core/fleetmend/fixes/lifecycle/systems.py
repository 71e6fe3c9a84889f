"""The systems that take part in a drain, a roll and a join. Each has a `participant` and a `doctor` in its folder."""

from collections.abc import Iterable

from fleetmend.core.checks import Check
from fleetmend.core.config import RAFT_SYSTEMS

SYSTEMS = RAFT_SYSTEMS
RUNS_WORK = "nomad"
"""The one system that has work to move."""
MEMBER_SWEEPS = {"nomad": "nomad-clients", "consul": "consul-hosts"}
"""The fix whose ledger has a system's clients. A drain goes by it while a cluster is silent."""
SERVER_SWEEPS = {"nomad": "nomad-servers"}
"""The fix whose ledger has nothing but servers, with or without a seat."""
RESTORE_BY_HAND = {"consul": "consul maint -disable"}
"""What ends a lasting withdrawal of a host's services, when it is run on that host."""
LEAVE_BY_HAND = {"consul": "consul leave"}
"""What makes a server give up its seat and exit, when it is run on its host."""
REJOIN_BY_HAND = {
    "nomad": "keep its Nomad agent stopped for at least a minute and then start it (a quick restart does not rejoin)",
    "consul": "restart its agent",
}
"""What brings a server back that has left raft. In any other system, no live server does."""


def checks_of_systems(*needs: str) -> tuple[Check, ...]:
    """`needs` are as in `Check`: each system's doctor tries those that it knows."""
    systems = [Check(f"fleetmend.fixes.{system}.doctor:examine", needs=needs) for system in sorted(SYSTEMS)]
    return (*systems, Check("fleetmend.fixes.shared.doctor:examine"))


def cluster_names(keys: Iterable[str]) -> set[str]:
    """From participants' keys, such as `consul/prod`."""
    return {key.partition("/")[2] for key in keys}
