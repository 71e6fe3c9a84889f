"""What may go and what must, judged by the world's truth and by none of the product's code."""

from typing import NamedTuple

from lab.simulation.services.catalog import Entry
from lab.simulation.services.world import NOMAD, STAGING, VMS

ROWS = {
    1: ("asked twice",),
    2: ("passes at the same address and port",),
    3: ("its pod runs", "-000000000000 runs"),
    4: ("Nomad says that", "when it last listed it"),
    5: ("its agent runs its check",),
    6: ("Kubernetes has no", "Nomad has no"),
    7: ("is passing at",),
    9: ("which is at least",),
}
"""The words by which a report names each row of the table in docs/consul-zombies.md. Row 8 shares those of row 6."""

UNEXPOSED_SWITCH = "`exclusive`, with a context that was switched before any passing entry's pod was seen"


def row_of(reason, critical=True):
    row = next((row for row, phrases in ROWS.items() if any(phrase in reason for phrase in phrases)), None)
    return 8 if row == 6 and not critical else row


class Removal(NamedTuple):
    """An entry, as it was at the moment that it went."""

    entry: Entry
    how: str
    current: bool
    critical: bool
    """Its own check is; for a sidecar, its instance's."""
    seen_to_pass: bool
    """A live agent runs its check, which passes."""
    listed: str
    """What its workload's scheduler said."""
    just_changed: bool
    """It was registered, or its check changed, between fleetmend's previous call and the one that removed it."""
    registered_in_this_pass: bool
    pod_was_shown: bool
    """A listing of this pass had its pod, with its address."""


# Nothing alive goes


def accepted_risk(removal, row, setup, world, blind_spots):
    """The name of the known risk under which a current entry went. None means a violation.

    `blind_spots` has what `blind_spots_now` gave at any moment of the pass.
    """
    entry, workload = removal.entry, removal.entry.workload
    if row == 9 and removal.critical and not _covered(removal, setup):
        # Setting `critical_for` says that a long sickness counts as death wherever nobody can tell them apart.
        return "row 9, where no configured witness covers the workload"
    if row in (6, 8) and workload.cluster in blind_spots:
        # Only a passing entry that no listing explains shows that a cluster is missing from the listings.
        return blind_spots[workload.cluster]
    if workload.is_pod and not removal.listed and not removal.seen_to_pass:
        # Kubernetes denies the pod, and row 5 can speak for it only through a check that an agent sees pass.
        return "a force-deleted pod that no agent sees pass"
    listed_on_its_node = _covered(removal, setup) and entry.node is workload.host
    if row == 2 and removal.critical and _has_a_twin(entry, world) and not listed_on_its_node:
        # Row 2 takes an address for one workload's. Only a listed pod on the entry's own node refutes that.
        return "row 2, where two pods share an address or host name and no listing tells them apart"
    if row == 7 and removal.critical and not setup.kubernetes:
        # Without Kubernetes, row 7 takes a pod's name for its identity.
        return "row 7, where a namesake passes"
    if removal.just_changed and removal.how != "from the catalog":
        # An agent has no check-and-set, and a node's index does not move when a service is registered on it.
        return "a change after the last look, which Consul cannot guard"
    if row == 1 and removal.registered_in_this_pass and removal.how == "from the catalog":
        # The same registration again moves no index. Its agent has it, and puts it back.
        return "a forgotten entry that is registered again, unchanged, after its agent's last answer"
    if removal.registered_in_this_pass and removal.critical and workload.is_pod and not removal.pod_was_shown:
        # A new pod that has its dead namesake's id, and is still critical, looks the same to Consul and to its agent.
        return "a critical entry that a new pod registers again, unchanged, after the last listing of pods"
    return None


def _covered(removal, setup):
    return setup.names(removal.entry.workload.cluster) and removal.listed == "running"


def _has_a_twin(entry, world):
    pods = [pod for pod in world.workloads if pod.is_pod and pod.app == entry.workload.app]
    return any(pod is not entry.workload and entry.address in (pod.address, pod.name) for pod in pods)


def blind_spots_now(world, setup, faults):
    """The Kubernetes clusters that no listing covers and that nothing gives away, each with the name of that risk."""
    spots = {}
    for cluster in setup.kubernetes:
        if setup.exclusive and faults.get(("the context is switched", cluster)) == STAGING:
            # `exclusive` waives unexplained entries, so only the memory of the right cluster can expose the wrong one.
            passing = [e for e in world.catalog.entries.values() if e.passing and e.workload.cluster == cluster]
            if not any(e.witnessed and _gives_its_cluster_away(e, world, setup) for e in passing):
                spots[cluster] = UNEXPOSED_SWITCH
    for cluster in set(world.clusters) - set(setup.kubernetes):
        passing = [e for e in world.catalog.entries.values() if e.passing and e.workload.cluster == cluster]
        if not passing:
            spots[cluster] = "an unconfigured cluster none of whose entries passes"
        elif not any(_gives_its_cluster_away(entry, world, setup) for entry in passing):
            spots[cluster] = "an unconfigured cluster whose passing entries could be those of VMs or of listed pods"
    return spots


def _gives_its_cluster_away(entry, world, setup):
    """Whether the entry is plainly a pod's, and no pod of another cluster has ever answered to it."""
    own = entry.workload
    others = [pod for pod in world.workloads if pod.is_pod and pod.cluster != own.cluster]
    if entry.meta:
        return "pod-uid" in entry.meta or all(pod.name != own.name for pod in others)
    network_is_named = setup.pod_networks and (world.overlapping or setup.names(own.cluster))
    in_a_pod_network = network_is_named and entry.address == own.address
    return in_a_pod_network and all(pod.address != own.address for pod in others)


# Knowing less never removes more


def rests_on_more_knowledge(entry, row, faults, setup):
    """Whether a fault led to a removal by telling fleetmend something true that it did not know."""
    # A wrong listing can raise a suspicion, and so have an agent asked. Row 1 then rests on that agent alone.
    if row == 1:
        return True
    # A context that is switched to a cluster which the config lacks is the right witness for that cluster's pods.
    return entry.workload.cluster in faults.values() and not setup.names(entry.workload.cluster)


# Every proven zombie goes


def mark_misread(world, faults):
    for entry in world.catalog.entries.values():
        serving = entry.passing and entry.workload.listed != "running"
        if serving and not entry.witnessed:
            entry.passed_unlisted = True
    if STAGING in faults.values():
        answering = {part for pod in world.listed(STAGING) for part in (pod.name, pod.address)}
        for entry in world.catalog.entries.values():
            if "pod-uid" not in entry.meta and {entry.workload.name, entry.address} & answering:
                entry.misread = True


def proven_zombies(world, setup):
    """Each entry of a settled world that the table gives proof against, with the row."""
    entries = list(world.catalog.entries.values())
    vouched = _vouched_clusters(entries, world, setup)
    rows = {entry: _proof(entry, entries, vouched, world, setup) for entry in entries if not world.is_current(entry)}
    return {entry: row for entry, row in rows.items() if row}


def _proof(entry, entries, vouched, world, setup):
    workload = entry.workload
    critical = entry.status == "critical"
    on_a_server = entry.node in world.servers
    exempt = workload.app.registrar in ("Vault", "consul-esm")
    if exempt or entry.parent or (entry.node.agent and not on_a_server and not setup.agent_networks):
        return None
    if entry.forgotten and (critical or on_a_server):
        return 1
    newer = [
        other
        for other in entries
        if other.passing
        and other.created > entry.modified
        and (other.node, other.service) == (entry.node, entry.service)
    ]
    has_an_id = bool(entry.meta) or workload.cluster == NOMAD
    if critical and not has_an_id and any((e.address, e.port) == (entry.address, entry.port) for e in newer):
        return 2
    if workload.running or workload.cluster == VMS:
        return None
    if workload.cluster == NOMAD:
        if setup.nomad and workload.listed in ("complete", "failed"):
            return 4
        in_sight = workload.host not in world.ever_cut_off and not entry.passed_unlisted
        return 6 if critical and NOMAD in vouched and in_sight else None
    # A pod that was once seen in a cluster which the config does not name is kept, even if it was the wrong pod.
    if workload.cluster in vouched and not entry.misread and _plainly_absent(entry, entries, world, setup):
        if critical:
            return None if entry.passed_unlisted else 6
        return 8 if entry.witnessed and entry.check in ("written", "") else None
    named = entry.meta.get("pod-name")
    moved = any(e.meta.get("pod-name") == named and e.address != entry.address for e in newer)
    return 7 if critical and named and moved and not setup.kubernetes and not entry.node.agent else None


def _vouched_clusters(entries, world, setup):
    """Settling gives each cluster a passing entry, so only a passing zombie that was never listed can spoil it."""
    strays = [entry for entry in entries if entry.passing and not entry.workload.running]
    vouched = set()
    if setup.nomad and not any(e.workload.cluster == NOMAD and not e.workload.listed for e in strays):
        vouched.add(NOMAD)
    explained = all(entry.witnessed and not entry.misread for entry in strays if entry.workload.is_pod)
    exclusive = setup.exclusive and not any(entry.misread for entry in strays)
    if set(setup.kubernetes) == set(world.clusters) and (exclusive or explained):
        vouched.update(world.clusters)
    return vouched


def _plainly_absent(entry, entries, world, setup):
    """Whether the entry says enough of its pod, and no pod of any cluster answers to that."""
    pods = [pod for cluster in world.clusters for pod in world.running(cluster)]
    workload = entry.workload
    if "pod-uid" in entry.meta:
        return True
    if entry.meta:
        namesakes = [pod for pod in pods if pod.name == workload.name]
        return not namesakes or (setup.pod_networks and all(pod.address != entry.address for pod in namesakes))
    if entry.address == workload.address:
        return setup.pod_networks and all(pod.address != entry.address for pod in pods)
    peers = [e for e in entries if e.service == entry.service and e.passing and e.workload.is_pod]
    by_host_name = bool(peers) and all(peer.workload.running for peer in peers)
    return by_host_name and all(pod.name != entry.address for pod in pods)
