"""The steps by which a live host leaves Consul. `withdrawal` and `leaving` take them."""

from dataclasses import replace

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Action, Json
from fleetmend.core.steps import Step
from fleetmend.fixes.shared.participant import ClusterStep, SeatStep
from fleetmend.systems.consul import Consul
from fleetmend.systems.consul.agents import AGENT_TIMEOUT, Agents

HOW_TO_REACH = (
    "let fleetmend reach the agents' HTTP port (they listen on 127.0.0.1 unless client_addr is set), and check "
    "agent_port, agent_scheme and agent_server_name under `zombies`"
)


class NodeStep(ClusterStep):
    """Its target is the node's name."""

    node_id: str
    address: str


class AgentStep(NodeStep):
    """It is sent to the node's own agent."""

    is_hosts_address: bool
    """EC2 gives the node's address as the instance's. Any other must be one that the config allows."""

    def agent(self, consul: Consul, timeout: float = AGENT_TIMEOUT, *, server: bool = False) -> Consul:
        """Raises if the token may not be sent there. Any agent can take a name with an instance's id in it."""
        agents = Agents(consul)
        if not (self.is_hosts_address or agents.may_call(self.address, agents.servers)):
            raise RemoteError(f"{self.address} is not an address of {self.host}, nor in zombies.agent_networks")
        return agents.at(self.address, timeout, server=server)


class StartMaintenance(AgentStep):
    """Takes the node's services out of DNS and of every answer about the healthy. It outlasts a restart."""

    name = "start-maintenance"


class EndMaintenance(AgentStep):
    """The reverse, if the maintenance is fleetmend's own."""

    name = "end-maintenance"


class AddCriticalCheck(NodeStep):
    """Has the effect of a maintenance, through the servers alone, until the node's agent next syncs."""

    name = "add-critical-check"


class RemoveCriticalCheck(NodeStep):
    """The reverse."""

    name = "remove-critical-check"


class TransferLeader(ClusterStep):
    """Makes another voter the leader."""

    name = "transfer-leader"
    server: str
    to: str

    def action(self) -> Action:
        return replace(super().action(), voter=self.server, returns=True)


class LeaveRaft(AgentStep, SeatStep):
    """Tells a live server to leave. Its process then ends, and a restart gives it its seat back."""

    name = "leave-raft"
    leads: bool = False
    """It is known to lead, and could not hand that over."""

    def action(self) -> Action:
        return replace(super().action(), voter=self.server, returns=True)


class RemoveDeadHost(NodeStep):
    """Takes a terminated host out of gossip, raft and the catalog. `leftovers` takes it."""

    name = "remove-dead-host"
    record: Json
    voter: str

    def action(self) -> Action:
        return replace(super().action(), voter=self.voter)


STEPS: tuple[type[Step], ...] = (
    StartMaintenance,
    EndMaintenance,
    AddCriticalCheck,
    RemoveCriticalCheck,
    TransferLeader,
    LeaveRaft,
    RemoveDeadHost,
)


def why_not(error: RemoteError, right: str) -> str:
    """Why a call to an agent failed, and what to do about it. The call needs this `right`."""
    if error.status == 403:
        return f"it was denied; give the token {right}, as in samplecfg/consul-policy.hcl"
    if error.code in ("unreachable", "tls"):
        return f"its agent is out of reach ({error}); {HOW_TO_REACH}"
    return str(error)
