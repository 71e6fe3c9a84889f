"""etcd's raft seats, as seats.sh shows and changes them on the members' hosts, through SSM or SSH."""

from collections.abc import Collection, Sequence

from fleetmend.core.config import EtcdCluster
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.systems.etcd.facts import Facts
from fleetmend.systems.etcd.flags import plain_urls
from fleetmend.systems.etcd.seat_hosts import SeatHosts
from fleetmend.systems.etcd.seat_reading import Reports
from fleetmend.systems.etcd.seat_report import Listed, members_in
from fleetmend.systems.peers import NotYet, PeerCluster, RaftPeer, Reading

REMOVAL_IS_OFF = "fleetmend removes no etcd member unless the cluster's config has `members: remove`"
_PASSING = ("unhealthy cluster", "not enough started members", "timed out", "leader changed", "no leader", "deadline")
"""In etcd's answer to a change that may work a little later. The first also comes while its links are under 5 s old."""


class EtcdSeats(PeerCluster):
    """One cluster. It has no endpoint: each host asks its own member, and knocks at the others' peer ports."""

    system = "etcd"
    config: EtcdCluster
    grows_only_while_all_answer = True

    def __init__(self, config: EtcdCluster, context: Context) -> None:
        self.config = config
        self.removal_is_off = "" if config.members == "remove" else REMOVAL_IS_OFF
        self._hosts = SeatHosts(config, context)
        self._last: Reports | None = None

    def read(self) -> Reading:
        self._last = None
        reports, unheard = self._hosts.reports()
        self._last = Reports(reports, unheard, has_instances=not self.config.ssh)
        peers = self._last.peers()
        return Reading(peers=peers, cannot_grow=self._why_it_cannot_grow(peers))

    def probe(self, reading: Reading) -> Reading:
        """Every reading is first-hand already."""
        return reading

    def remove_seat(self, peer: RaftPeer) -> bool:
        """The host first checks again that the peer is silent, and that the healthy voters are not."""
        reports, host = self._reports, self._host_for_a_change()
        counted_on = [other.id for other in reports.peers() if other.is_healthy_voter and other.id != peer.id]
        target = self._member(peer.id).peer_urls
        if len(plain_urls(target)) < len(target):
            raise RemoteError(f"{peer.name} has a peer URL that cannot be probed. {self._by_hand(peer)}")
        try:
            facts = self._hosts.run(
                host, Operation="remove", Member=peer.id, Target=" ".join(target), Voters=self._urls_of(counted_on)
            )
        except RemoteError:
            if self.read().peer(peer.id):
                raise
            return True
        if facts.has("held"):
            raise NotYet(f"{host.id} has held the removal back: {facts.text('held')}")
        left = [member.id for member in members_in(facts)] or [other.id for other in self.read().peers]
        if peer.id not in left:
            return True
        if facts.has("accepted") or _may_pass(facts):
            return False
        raise RemoteError(f"{peer.name} could not be removed: {_refusal(facts, host)}. {self._by_hand(peer)}")

    def hand_over(self, leader: RaftPeer, successor: RaftPeer) -> str:
        host = self._reports.host_of(self._member(leader.id))
        if host is None:
            return f"only the leader's own host can move the leadership, and that of {leader.name} is out of reach"
        voters = self._urls_of([successor.id])
        facts = self._hosts.run(host.instance, Operation="hand-over", Member=successor.id, Voters=voters)
        if facts.has("accepted"):
            return ""
        now_leading = self.read().leader
        if now_leading and now_leading.id != leader.id:
            return ""
        return facts.text("held") or f"{_refusal(facts, host.instance)}. Run: etcdctl move-leader {successor.id}"

    @property
    def has_a_leader(self) -> bool:
        """In the last reading, if that has worked."""
        return self._last is not None and any(peer.leader for peer in self._last.peers())

    def why_changes_would_fail(self) -> str:
        """After a reading. It tries a read that needs the same way in, and the same rights, as a change."""
        host = self._host_for_a_change()
        facts = self._hosts.run(host, Operation="read", Rehearse="true")
        return "" if facts.has("accepted") else _refusal(facts, host)

    def removal_command(self, peer: RaftPeer) -> str:
        return f"etcdctl member remove {peer.id}"

    def instances(self) -> Collection[str] | None:
        if self.config.ssh:
            return None
        found = {host.id for host in self._hosts.selected()}
        # A list that names a host that is gone says nothing about its replacement.
        return found if found >= set(self.config.instances) else None

    @property
    def _reports(self) -> Reports:
        if self._last is None:
            raise RemoteError(f"etcd {self.config.name} has not been read")
        return self._last

    def _member(self, member_id: str) -> Listed:
        return next(member for member in self._reports.members if member.id == member_id)

    def _urls_of(self, ids: Sequence[str]) -> str:
        """One peer URL of each member. It may advertise some at which it does not listen."""
        choices = [
            sorted(plain_urls(self._member(one).peer_urls), key=self._reports.is_open, reverse=True) for one in ids
        ]
        return " ".join(urls[0] for urls in choices if urls)

    def _host_for_a_change(self) -> Instance:
        host = self._reports.host_for_a_change()
        if host is None:
            raise RemoteError(f"no healthy voter of etcd {self.config.name} is on a host that can be asked")
        return host.instance

    def _by_hand(self, peer: RaftPeer) -> str:
        return f"As etcd's user root, run: {self.removal_command(peer)}"

    def _why_it_cannot_grow(self, peers: Sequence[RaftPeer]) -> str:
        """A roll adds a host, then terminates an old one, and then frees its seat."""
        if self.removal_is_off:
            return "each old member would keep its seat, and etcd would refuse the next new one. Set `members: remove`"
        if self.config.ssh or self.config.instances:
            return "its hosts are listed one by one, so a new one would never be asked. Select them by `tags`"
        if absent := next((peer for peer in peers if peer.spared or not peer.life), None):
            return (
                f"etcd adds no member while {absent.name} {absent.doubt}. Start it or, if it is gone for good, run: "
                f"{self.removal_command(absent)}"
            )
        return ""


def _may_pass(facts: Facts) -> bool:
    answer = facts.text("etcdctl") or facts.text("gateway")
    return answer.endswith("(HTTP 000)") or any(words in answer for words in _PASSING)


def _refusal(facts: Facts, host: Instance) -> str:
    gateway = f"on {host.id}, etcd's gateway answered {facts.text('gateway') or 'nothing'}"
    if facts.has("etcdctl"):
        return f"{gateway}, and etcdctl, with the member's own certificate, {facts.text('etcdctl')}"
    return gateway if "etcdserver:" in gateway or _may_pass(facts) else f"{gateway}, and etcdctl is not installed"
