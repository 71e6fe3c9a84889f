"""The doctor's checks of each Consul cluster, and of its Kubernetes clusters."""

from collections.abc import Collection, Sequence
from functools import partial

from fleetmend.core.checks import Examiner, Finding
from fleetmend.core.config import KubernetesCluster
from fleetmend.core.context import ReferenceReader
from fleetmend.core.errors import RemoteError
from fleetmend.core.wording import counted
from fleetmend.fixes.consul.presence import runs_a_server
from fleetmend.fixes.consul.steps import HOW_TO_REACH
from fleetmend.fixes.shared.probes import check_reach
from fleetmend.systems.calls import each
from fleetmend.systems.consul import Consul
from fleetmend.systems.consul.agents import Agents
from fleetmend.systems.kubernetes import read_listing

_CLIENTS_TRIED = 5
_NO_LEAVE = Finding(
    "warning",
    "denied, so a server cannot be told to leave raft. It goes with its seat, and only if the quorum can bear that",
    'add `agent_prefix "" { policy = "write" }` to the policy, as in samplecfg/consul-policy.hcl',
)


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    """A fix may need `service:write`, `kubernetes` and `leaving`."""
    references = doctor.context.references
    service_access = "write" if "service:write" in needs else "read"
    for config in doctor.context.config.consul:
        consul = Consul(config, references)
        subject = f"consul {config.name}"
        if check_reach(doctor, subject, config, consul.leader):
            doctor.check(subject, "version", partial(_versions, consul))
            for resource, access in (("node", "write"), ("service", service_access), ("operator", "write")):
                doctor.check(subject, f"{resource}:{access}", partial(_right, consul, resource, access))
            if "leaving" in needs:
                doctor.check(subject, "agent:write", partial(_right_to_leave, consul))
                doctor.check(subject, "servers in reach", partial(_servers, consul, references))
                doctor.check(subject, "agents in reach", partial(_clients, consul, references))
        if "kubernetes" in needs:
            for cluster in config.kubernetes:
                doctor.check(subject, "Kubernetes", partial(_pods, cluster, references))


def _versions(consul: Consul) -> str:
    builds = {member.tags.get("build", "").partition(":")[0] for member in consul.members().values()}
    return ", ".join(sorted(builds)) or "the token sees no member"


def _right(consul: Consul, resource: str, access: str) -> Finding:
    allowed = consul.allows(resource, access)
    if allowed is None:
        return Finding("warning", "Consul does not say", "compare the token's policy with samplecfg/consul-policy.hcl")
    if not allowed:
        return Finding("failed", "denied to the token", "add that to its policy, as in samplecfg/consul-policy.hcl")
    return Finding("ok")


def _right_to_leave(consul: Consul) -> Finding:
    """A token from before this right was asked for still works, so its lack is no failure."""
    finding = _right(consul, "agent", "write")
    return _NO_LEAVE if finding.status == "failed" else finding


def _servers(consul: Consul, references: ReferenceReader) -> Finding:
    consequence = "A server out of reach cannot be told to leave raft, so it goes with its seat"
    return _reach(consul, references, sorted(consul.servers()), consequence)


def _clients(consul: Consul, references: ReferenceReader) -> Finding:
    clients = [member.address for member in consul.members().values() if member.alive and not runs_a_server(member)]
    consequence = "The services of a host out of reach are withdrawn in the catalog only, and that lapses"
    return _reach(consul, references, sorted(clients)[:_CLIENTS_TRIED], consequence)


def _reach(consul: Consul, references: ReferenceReader, addresses: Sequence[str], consequence: str) -> Finding:
    """Nothing has vouched for these addresses, so the question is one that needs no token, and none is sent."""
    agents = Agents(Consul(consul.config.model_copy(update={"token": None}), references))

    def problem_at(address: str) -> str:
        try:
            agents.at(address).leader()
        except RemoteError as error:
            return str(error)
        return ""

    if problems := list(filter(None, each(problem_at, addresses))):
        detail = f"no answer from {len(problems)} of the {len(addresses)} tried ({problems[0]}). {consequence}"
        return Finding("warning", detail, HOW_TO_REACH)
    return Finding("ok", f"{len(addresses)} tried" if addresses else "there is none")


def _pods(cluster: KubernetesCluster, references: ReferenceReader) -> str:
    return counted(len(read_listing(cluster, references).by_uid), "pod")
