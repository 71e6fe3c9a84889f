"""How a live host leaves Nomad: a client is drained, and a server hands over and leaves raft.

nomad-drain and nomad-roll both take these steps.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance, exempt, instance_in
from fleetmend.core.model import DONE, Action, Json, Outcome, Quorum
from fleetmend.core.state import Cell
from fleetmend.fixes.context import Context
from fleetmend.systems.gossip import Member, Peer, quorum_of
from fleetmend.systems.http import each, settle
from fleetmend.systems.nomad import PRUNES_SINCE, Nomad, oldest_build

NO_TRANSFER = "leadership could not be handed over, so the leader's exit causes an election"
NO_PRUNE = "this Nomad is too old to prune, so a retired server stays `left` in the member list for 24 hours"
REMEMBERED = 600
"""Seconds for which a server that is on its way out counts as such."""
_ACTIVE = ("pending", "running")


@dataclass
class Host:
    instance: Instance
    server: Member | None = None
    node: Json | None = None
    allocations: Sequence[Json] = ()
    """Those that have not ended. Read only for hosts that are leaving."""

    @property
    def exempt(self) -> bool:
        return self.instance.ignored or exempt((self.node or {}).get("Meta"))

    @property
    def ready(self) -> bool:
        return bool(self.node and self.node["Status"] == "ready")

    @property
    def name(self) -> str:
        return self.server.name if self.server else self.node["Name"] if self.node else self.instance.id


@dataclass
class Cluster:
    members: Mapping[str, Member]
    peers: Sequence[Peer] = ()
    """Empty without a leader."""
    hosts: dict[str, Host] = field(default_factory=dict)
    departing: Json = field(default_factory=dict)
    """By raft id. `released` marks one that was let go while it could still have a seat."""

    @property
    def prunes(self) -> bool:
        return oldest_build(self.members) >= PRUNES_SINCE

    @property
    def quorum(self) -> Quorum:
        quorum = quorum_of(self.members, self.peers)
        return Quorum(quorum.leader, {voter: ok and not self.released(voter) for voter, ok in quorum.voters.items()})

    def released(self, server: str) -> bool:
        return bool(self.departing.get(server, {}).get("released"))

    def seats(self, host: Host) -> bool:
        return any(peer.address == host.instance.address and not self.released(peer.id) for peer in self.peers)

    def leads(self, host: Host) -> bool:
        return bool(host.server and host.server.id == self.quorum.leader)

    def retirement(self, host: Host, avoid: Collection[str], can_transfer: bool) -> Action | None:
        """A server's next step out of raft. `avoid` names servers that should not inherit the leadership."""
        server = host.server
        if not server or self.released(server.id) or server.id not in {peer.id for peer in self.peers}:
            return None
        heirs = [voter for voter, healthy in self.quorum.voters.items() if healthy and voter != server.id]
        if self.leads(host) and can_transfer and heirs:
            heir = min(heirs, key=lambda voter: (voter in self.departing, voter in avoid, voter))
            why = "it leads, and it is about to go"
            return Action(
                "transfer-leadership", server.name, why, voter=server.id, host=host.instance.id, data={"to": heir}
            )
        # Only a prune keeps a live server out. Any other could be seated again, so the rest must outnumber it.
        lasting = self.prunes and not self.leads(host)
        data = {"name": server.name, "lasting": lasting}
        why = "it is about to go"
        return Action(
            "retire-server", server.name, why, voter=server.id, returns=not lasting, host=host.instance.id, data=data
        )


def jobs_on(hosts: Sequence[Host]) -> list[str]:
    """Each as `namespace/id`."""
    jobs = {(found["Namespace"], found["JobID"]) for host in hosts for found in host.allocations}
    return ["/".join(job) for job in sorted(jobs)]


def drain(host: Host, why: str, seconds: float) -> Action:
    """With no seconds, the drain has no deadline and forces nothing."""
    assert host.node
    data = {"node": host.node["ID"], "seconds": seconds}
    return Action("drain-node", host.node["Name"], why, host=host.instance.id, data=data)


def eligibility(node: Json, eligible: bool, why: str, host: str = "") -> Action:
    return Action(
        "make-eligible" if eligible else "make-ineligible", node["Name"], why, host=host, data={"node": node["ID"]}
    )


class Leaving:
    def __init__(self, nomad: Nomad, context: Context) -> None:
        self.nomad, self._context = nomad, context
        self._departing = Cell(context.store, "work", f"departing/{nomad.config.name}")

    def look(self, instances: Sequence[Instance], leaving: Collection[str]) -> Cluster:
        led = bool(self.nomad.leader())
        cluster = Cluster(
            self.nomad.members(), self.nomad.peers() if led else (), departing=self._recent(self._departing.read())
        )
        nodes = self.nomad.nodes() if led else []
        ids = {instance.id for instance in instances}
        # Where networks overlap, an address that another instance also has identifies nothing.
        shared = {
            i.address for i in self._context.ec2.by_address({i.address for i in instances} - {""}) if i.id not in ids
        }

        def identify(instance: Instance) -> Host:
            host, unique = Host(instance), instance.address not in shared
            here = [m for m in cluster.members.values() if m.address == instance.address and m.alive and unique]
            host.server = next(iter(here), None)
            stubs = [node for node in nodes if node["Address"] == instance.address and node["Status"] != "down"]
            for node in filter(None, (self.nomad.node(stub["ID"]) for stub in stubs)):
                carried = instance_in((node["Attributes"] or {}).get("unique.platform.aws.instance-id"))
                if carried == instance.id or (unique and not carried):
                    host.node = node
            if host.node and instance.id in leaving:
                found = self.nomad.call("get", "node", host.node["ID"], "allocations")
                host.allocations = [allocation for allocation in found if allocation["ClientStatus"] in _ACTIVE]
            return host

        cluster.hosts = {host.instance.id: host for host in each(identify, instances)}
        return cluster

    def running(self, jobs: Collection[str]) -> dict[str, tuple[int, int]]:
        """For each service job, by `namespace/id`: how many allocations run and stay, and how many it asks for."""

        def count(job: str) -> tuple[int, int] | None:
            namespace, _, name = job.partition("/")
            spec = self.nomad.optional((404,), "job", name, namespace=namespace)
            if not spec or spec["Stop"] or spec["Type"] != "service":
                return None
            found = self.nomad.call("get", "job", name, "allocations", namespace=namespace)
            running = sum(a["ClientStatus"] == "running" and a["DesiredStatus"] == "run" for a in found)
            return running, sum(group["Count"] for group in spec["TaskGroups"])

        return {job: counts for job, counts in zip(jobs, each(count, jobs), strict=True) if counts}

    def note(self, server: str, **facts: bool) -> None:
        def edit(known: Json | None) -> Json:
            recent = self._recent(known)
            return recent | {server: recent.get(server, {}) | facts | {"at": self._context.clock()}}

        self._departing.change(edit)

    def _recent(self, known: Json | None) -> Json:
        return {key: value for key, value in (known or {}).items() if self._context.clock() - value["at"] < REMEMBERED}

    def apply(self, action: Action) -> Outcome:
        data = action.data
        if action.action == "transfer-leadership":
            return self._transfer(data["to"])
        if action.action == "retire-server":
            return self._retire(action.voter, data["name"], data["lasting"])
        if action.action == "make-ineligible":
            self.nomad.call("put", "node", data["node"], "eligibility", body={"Eligibility": "ineligible"})
        elif action.action == "make-eligible":  # This also ends a drain.
            self.nomad.call("put", "node", data["node"], "drain", body={"DrainSpec": None, "MarkEligible": True})
        else:
            self.nomad.call(
                "put", "node", data["node"], "drain", body={"DrainSpec": {"Deadline": int(data["seconds"] * 1e9)}}
            )
        return DONE

    def _transfer(self, heir: str) -> Outcome:
        try:
            self.nomad.call("put", "operator", "raft", "transfer-leadership", id=heir)
        except RemoteError as error:
            if error.status not in (403, 404, 405):
                raise
            return Outcome("kept", "it needs management_token" if error.status == 403 else "this Nomad cannot")
        return DONE

    def _retire(self, server: str, name: str, lasting: bool) -> Outcome:
        def seated() -> Peer | None:
            return next((peer for peer in self.nomad.peers(health=False) if peer.id == server), None)

        if not lasting:
            self.note(server, released=True)
        elif (peer := seated()) and peer.leader:
            return Outcome("waiting", "it has become the leader")
        # Without a management token, the prune alone makes the leader drop it. Either way the read-back decides.
        with suppress(RemoteError):
            self.nomad.remove_peer(server)
        if not lasting:
            return DONE
        with suppress(RemoteError):
            self.nomad.force_leave(name, prune=True, at_leader=True)
        return Outcome("waiting", "still a raft peer") if settle(seated, lambda peer: peer is None) else DONE


def shortfall(before: Mapping[str, int], now: Mapping[str, tuple[int, int]]) -> list[str]:
    """The jobs that run fewer allocations than they did, and than they ask for."""
    return [job for job, (running, wanted) in now.items() if running < min(before.get(job, 0), wanted)]
