"""The doctor's checks of each Consul cluster, and of its Kubernetes clusters."""

from collections.abc import Collection
from functools import partial

from fleetmend.core.checks import Examiner, Finding
from fleetmend.core.config import KubernetesCluster
from fleetmend.core.context import ReferenceReader
from fleetmend.fixes.shared.probes import check_reach
from fleetmend.systems.consul import Consul
from fleetmend.systems.kubernetes import read_listing


def examine(doctor: Examiner, needs: Collection[str]) -> None:
    """A fix may need `service:write` and `kubernetes`."""
    references = doctor.context.references
    service_access = "write" if "service:write" in needs else "read"
    for config in doctor.context.config.consul:
        consul = Consul(config, references)
        subject = f"consul {config.name}"
        if check_reach(doctor, subject, config, consul.leader):
            doctor.check(subject, "version", partial(_versions, consul))
            for resource, access in (("node", "write"), ("service", service_access), ("operator", "write")):
                doctor.check(subject, f"{resource}:{access}", partial(_right, consul, resource, access))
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
        return Finding("failed", "denied", "add it, as in samplecfg/consul-policy.hcl")
    return Finding("ok")


def _pods(cluster: KubernetesCluster, references: ReferenceReader) -> str:
    return f"{len(read_listing(cluster, references).by_uid)} pods"
