"""Takes a live host's services out of Consul's answers, and puts them back. Each change is read back."""

from fleetmend.core.errors import RemoteError
from fleetmend.core.model import DONE, Json, Outcome
from fleetmend.fixes.consul.hosts.roster import is_same_node
from fleetmend.fixes.consul.presence import CRITICAL_CHECK, REASON, in_our_maintenance
from fleetmend.fixes.consul.steps import (
    AddCriticalCheck,
    AgentStep,
    EndMaintenance,
    NodeStep,
    RemoveCriticalCheck,
    StartMaintenance,
    why_not,
)
from fleetmend.systems.calls import settle
from fleetmend.systems.consul import NO_EFFECT, Consul, delete_check
from fleetmend.systems.consul.agents import checks_on, end_maintenance, node_id_of, start_maintenance
from fleetmend.systems.consul.catalog import NODE_MAINTENANCE, add_critical_check

_RIGHTS = "node:write and agent:write"


def withdraw_by_maintenance(consul: Consul, step: StartMaintenance) -> Outcome:
    """No later look could see a maintenance that the catalog does not show. So that one is taken back at once."""
    try:
        agent, checks = _own_agent(consul, step)
    except RemoteError as error:
        return _not_in_maintenance(step, why_not(error, _RIGHTS))
    why = "its agent took the order, but the catalog does not show it; see the agent's log"
    try:
        if NODE_MAINTENANCE not in checks:
            start_maintenance(agent, REASON)
    except RemoteError as error:
        why = why_not(error, _RIGHTS)
        if error.status == 403:
            return _not_in_maintenance(step, why)
    if NODE_MAINTENANCE in settle(lambda: _in_the_catalog(consul, step), lambda listed: NODE_MAINTENANCE in listed):
        return DONE
    try:
        _end_our_maintenance(consul, step)
    except RemoteError:
        may_be = f"{step.target} may be in maintenance in Consul {step.cluster}, which could not be taken back"
        return Outcome("kept", f"{may_be}, so run `consul maint -disable` on it if it stays: {why}")
    return _not_in_maintenance(step, why)


def _not_in_maintenance(step: StartMaintenance, why: str) -> Outcome:
    return Outcome("kept", f"{step.target} could not be put in maintenance in Consul {step.cluster}: {why}")


def _end_our_maintenance(consul: Consul, step: AgentStep) -> None:
    agent, checks = _own_agent(consul, step)
    if in_our_maintenance(checks):
        end_maintenance(agent)


def restore_from_maintenance(consul: Consul, step: EndMaintenance) -> Outcome:
    try:
        _end_our_maintenance(consul, step)
    except RemoteError as error:
        stays = (
            f"{step.target} stays in maintenance in Consul {step.cluster} until you run `consul maint -disable` on it"
        )
        return Outcome("kept", f"{stays}: {why_not(error, 'node:write')}")
    if settle(lambda: in_our_maintenance(_in_the_catalog(consul, step)), lambda is_shown: not is_shown):
        return Outcome("waiting", "the catalog still shows its maintenance")
    return DONE


def withdraw_by_check(consul: Consul, step: AddCriticalCheck) -> Outcome:
    if not _in_the_catalog(consul, step):
        return Outcome("done", "its node is no longer in the catalog")
    try:
        refusal = add_critical_check(consul, step.target, CRITICAL_CHECK, REASON)
    except RemoteError as error:
        if error.status != 403:
            raise
        refusal = str(error)
    checks = _in_the_catalog(consul, step)
    if CRITICAL_CHECK in checks or not checks:
        return DONE
    if not refusal:
        return Outcome("waiting", "its agent has deleted the check already")
    served = f"Consul {step.cluster} will send requests to {step.target} until gossip notices that it has gone"
    return Outcome("kept", f"{served}: the catalog refused a check ({refusal}); does the token have node:write?")


def restore_from_check(consul: Consul, step: RemoveCriticalCheck) -> Outcome:
    check = _in_the_catalog(consul, step).get(CRITICAL_CHECK)
    if check is None:
        return DONE
    refusals = consul.transact([delete_check(check)])
    if CRITICAL_CHECK not in _in_the_catalog(consul, step):
        return DONE
    stays = f"the services of {step.target} stay withdrawn in Consul {step.cluster} until its agent next syncs"
    return Outcome("kept", f"{stays}: {'; '.join(refusals.values()) or NO_EFFECT}")


def _own_agent(consul: Consul, step: AgentStep) -> tuple[Consul, dict[str, Json]]:
    """The agent and its checks. Raises unless it is that very node: a proxy at its address could lead to any other.

    A check names its node, and needs no right over agents. An agent that has none is asked for its id.
    """
    agent = step.agent(consul)
    checks = checks_on(agent)
    names = {check.get("Node") for check in checks.values()}
    is_that_node = names == {step.target} if names else node_id_of(agent) == step.node_id
    if not is_that_node:
        raise RemoteError(f"what answers at {step.address} is not its agent")
    return agent, checks


def _in_the_catalog(consul: Consul, step: NodeStep) -> dict[str, Json]:
    """The node's checks, by id. Empty if it has gone, or if another node has its name."""
    record = consul.node(step.target)
    if record is None or not is_same_node(record["node"], step.node_id, step.address):
        return {}
    return {check["CheckID"]: check for check in record["checks"]}
