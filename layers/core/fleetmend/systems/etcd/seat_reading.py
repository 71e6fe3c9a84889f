"""Puts the hosts' reports together into one reading of the seats. It makes no call."""

from collections import Counter
from collections.abc import Sequence
from ipaddress import ip_address

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.systems.etcd.seat_report import HostReport, Listed, Standing
from fleetmend.systems.peers import RaftPeer

UNSTARTED = "it has been added and has not started yet"


class Reports:
    """At least one of them has a member's answer. Raises `RemoteError` if it is unclear which cluster is meant."""

    def __init__(self, reports: Sequence[HostReport], unheard: Sequence[Instance], *, has_instances: bool) -> None:
        self._all = reports
        self._has_instances = has_instances
        self._cluster = _cluster_of_most_hosts(reports)
        self._ours = [report for report in reports if report.own and report.cluster == self._cluster]
        self._standings = {standing.id: standing for report in self._ours for standing in report.others}
        self._standings |= {report.own.id: report.own for report in self._ours if report.own}
        self.members = max(self._ours, key=_authority).members
        self._require_its_hosts(unheard)

    def _require_its_hosts(self, unheard: Sequence[Instance]) -> None:
        """While the real members' hosts are silent, one with a cluster of its own could be the only one to answer."""
        if self._has_instances:
            addresses = {self._address(member) for member in self.members}
            explained = len([host for host in unheard if not addresses.isdisjoint(host.addresses)])
        else:  # Over SSH, a silent host has no known address.
            explained = min(len(unheard), len(self.members) - len(self._ours))
        if len(unheard) - explained >= len(self._ours) + explained:
            raise RemoteError(
                f"the cluster on {self._ours[0].instance.id} does not have the hosts that give no answer, such as "
                f"{unheard[0].id}, so it may be the wrong one; see that they can be asked"
            )

    def is_open(self, peer_url: str) -> bool:
        return any(report.open_ports.get(peer_url) == self._cluster for report in self._ours)

    def peers(self) -> list[RaftPeer]:
        leader = self._leader()
        return [self._peer(member, leader) for member in self.members]

    def host_of(self, member: Listed) -> HostReport | None:
        """The one that says that it runs this member. Hosts that share their processes may all say so."""
        claims = [report for report in self._ours if report.own and report.own.id == member.id]
        if len(claims) > 1:
            claims = [report for report in claims if self._address(member) in report.addresses]
        return claims[0] if len(claims) == 1 else None

    def host_for_a_change(self) -> HostReport | None:
        """That of a healthy voter, and if possible the leader's."""
        voters = [member for member in self.members if not member.learner]
        hosts = [host for member in voters if (host := self.host_of(member)) and host.own and host.own.healthy]
        return max(hosts, key=_authority, default=None)

    def _leader(self) -> str:
        """One that has lost its majority goes on saying that it leads for a while, but it is not healthy."""
        leaders = {standing.id for standing in self._standings.values() if standing.leads and standing.healthy}
        if not leaders:
            named = {report.named_leader for report in self._ours if report.own and report.own.healthy}
            leaders = named - {"", *self._standings}
        return leaders.pop() if len(leaders) == 1 else ""

    def _peer(self, member: Listed, leader: str) -> RaftPeer:
        address, standing = self._address(member), self._standings.get(member.id)
        life = self._life(member, address, standing)
        return RaftPeer(
            id=member.id,
            name=member.name or member.id,
            host=member.host,
            address=address,
            instance=self._instance(member),
            voter=not member.learner,
            leader=member.id == leader and bool(life),
            life=life,
            doubt=_doubt(member, standing, life),
            spared="" if member.name else UNSTARTED,
            replaced=not life and any(address in report.addresses for report in self._all),
        )

    def _instance(self, member: Listed) -> Instance | None:
        host = self.host_of(member)
        return host.instance if host and self._has_instances else None

    def _life(self, member: Listed, address: str, standing: Standing | None) -> str:
        if standing:
            return "healthy" if standing.healthy else "running"
        for report in self._all:
            is_its_host = address in report.addresses or not set(member.peer_urls).isdisjoint(report.advertised)
            if is_its_host and report.runs_etcd and not report.own:
                return f"running on {report.instance.id}"
        answers = [report.open_ports.get(url) for report in self._ours for url in member.peer_urls]
        if "" in answers or self._cluster in answers:
            return "listening at its peer port"
        if any(member.id in other.links for other in self._standings.values()):
            return "linked to another member"
        return ""

    def _address(self, member: Listed) -> str:
        """The others' word comes first, since a host often takes its own name for a loopback address."""
        try:
            return str(ip_address(member.host))
        except ValueError:
            others = [report for report in self._ours if report.own and report.own.id != member.id]
        found = {address for report in others or self._ours for address in report.resolved.get(member.host, ())}
        return found.pop() if len(found) == 1 else ""


def _cluster_of_most_hosts(reports: Sequence[HostReport]) -> str:
    """A replacement that could not join may have started a cluster of its own."""
    answering = [report for report in reports if report.own]
    (cluster, hosts), *others = Counter(report.cluster for report in answering).most_common()
    if others and others[0][1] == hosts:
        found = ", ".join(f"{report.instance.id} in {report.cluster}" for report in answering)
        raise RemoteError(f"its hosts are in different clusters ({found}); stop the etcd that does not belong")
    return cluster


def _authority(report: HostReport) -> tuple[bool, bool]:
    """Whose list of members is the newest."""
    return (report.own.healthy, report.own.leads) if report.own else (False, False)


def _doubt(member: Listed, standing: Standing | None, life: str) -> str:
    if not member.name:
        return "has not started"
    if not standing:
        return "does not answer, on its own host or at its client port" if life else "does not answer"
    if standing.healthy:
        return ""
    return "has not caught up, or has an alarm" if standing.has_leader else "has no leader"
