"""The servers of Nomad or Consul: a raft, with a gossip and an autopilot that both learn late."""

from dataclasses import dataclass

from lab.simulation.fleet.hosts import Host

GOSSIP_LAG = 42
AUTOPILOT_LAG = 20
ELECTION = 3
RESEATED_AFTER = 8
PROMOTED_AFTER = 10
LEAVES_RAFT_AFTER = 5
EXITS_AFTER = 13
"""Seconds after which a Consul server that was told to leave answers the call, and its process ends."""
CLEANED_UP_AFTER = 7
SWEPT_AFTER = 240
"""Seconds after which a clean-up fix takes a terminated server's seat, where autopilot does not."""
RECOVERED_AFTER = 300
"""Seconds after which an operator rebuilds a raft that has lost its majority for good."""


@dataclass(eq=False)
class Server:
    """`status` is gossip's word, or empty if gossip does not list it. `seat` is empty, `learner` or `voter`."""

    host: Host
    lag: float
    status: str = "alive"
    seat: str = ""
    since: float = 0
    """When its seat last changed."""
    seat_moment: int = -1
    hangs: bool = False
    """This one agent does, while the rest of its host is well."""
    down_at: float = 0
    down_moment: int = -1
    up_moment: int = -1
    """When gossip last began to call it alive."""
    told_to_leave: float | None = None
    """Since when, until its agent next starts."""
    exited: bool = False

    @property
    def up(self):
        return self.host.up and not self.hangs and not self.exited

    @property
    def has_left(self):
        return self.told_to_leave is not None

    def goes_down(self, now, moment):
        if self.up:
            self.down_at = now
            self.down_moment = moment

    @property
    def id(self):
        return f"raft-{self.host!r}"

    @property
    def name(self):
        return f"{self.host!r}.global"

    @property
    def returns(self):
        """The leader seats every live member of its gossip."""
        return not self.seat and self.status == "alive" and self.up


class Raft:
    """One cluster's servers."""

    def __init__(self, system, story, random, *, cleans_up, election=ELECTION, promotion=PROMOTED_AFTER):
        self.system = system
        self.story = story
        self.random = random
        self.cleans_up = cleans_up
        self.election = election
        self.promotion = promotion
        self.hands_over = False
        """Whether a leader that leaves does so first. Otherwise the others wait out an election."""
        self.restarts = False
        """Whether a supervisor starts an agent again that has left."""
        self.on_restart = lambda host: None
        self.servers = {}
        self.elected_at = 0
        self._leader = None
        self._leaderless_since = 0

    @property
    def seated(self):
        return [server for server in self.servers.values() if server.seat]

    @property
    def voters(self):
        return [server for server in self.servers.values() if server.seat == "voter"]

    @property
    def has_majority(self):
        voters = self.voters
        return sum(voter.up for voter in voters) > len(voters) // 2

    @property
    def leader(self):
        leader = self._leader
        return leader if leader and leader.up and leader.seat == "voter" and self.has_majority else None

    def hand_over(self, next_leader):
        self._leader = next_leader
        self.elected_at = self.story.now
        self.story.tell(f"{next_leader.host} leads {self.system}")

    def healthy(self, server):
        """Autopilot's word."""
        return server.status == "alive" and (server.up or self.story.now < server.down_at + AUTOPILOT_LAG)

    def join(self, host):
        server = self.servers.setdefault(host, Server(host, self.random.uniform(5, GOSSIP_LAG)))
        server.status = "alive"
        server.up_moment = self.story.moment
        server.hangs = server.exited = False
        server.told_to_leave = None
        return server

    def takes_another(self):
        return True

    def leave(self, server):
        """Nothing guards the quorum."""
        if not server.has_left:
            server.told_to_leave = self.story.now
            others = [voter for voter in self.voters if voter.up and not voter.has_left]
            if self.hands_over and server is self.leader and others:
                self.hand_over(self.random.choice(others))

    def _go_on_leaving(self, server):
        """Without a leader, its seat stays."""
        since = self.story.now - server.told_to_leave
        if server.exited:
            if self.restarts and server.host.up:
                self.story.tell(f"{self.system} is started again on {server.host}")
                self.on_restart(server.host)
        elif server.up and since >= LEAVES_RAFT_AFTER:
            server.status = "left"
            if server.seat and self.leader:
                self.seat(server, "")
            if since >= EXITS_AFTER:
                server.goes_down(self.story.now, self.story.tell(f"{self.system} exits on {server.host}"))
                server.exited = True

    def seat(self, server, seat):
        server.seat = seat
        server.since = self.story.now
        server.seat_moment = self.story.tell(f"{server.host} has {f'a {seat}' if seat else 'no'} seat in {self.system}")

    def force_leave(self, server, *, prune):
        """A live member refutes a plain leave. A pruned one stays out until its agent next starts."""
        if prune or not server.up:
            server.status = "" if prune else "left"
            if server.seat and self.leader:
                self.seat(server, "")

    def tick(self):
        now = self.story.now
        self._elect()
        for host, server in list(self.servers.items()):
            if server.has_left:
                self._go_on_leaving(server)
            if server.up and server.status in ("failed", "left") and not server.has_left:
                server.status = "alive"
                server.up_moment = self.story.moment
            elif not server.up and server.status == "alive" and now >= server.down_at + server.lag:
                server.status = "failed"
            if not self.leader:
                continue
            if server.returns and now >= server.since + RESEATED_AFTER and self.takes_another():
                self.seat(server, "learner")
            elif server.seat == "learner" and server.up and now >= server.since + self.promotion:
                self.seat(server, "voter")
            elif server.seat and self._is_dropped(server):
                self.seat(server, "")
                server.status = server.status and "left"
            elif not server.seat and host.state == "terminated" and now > server.down_at + 4 * SWEPT_AFTER:
                del self.servers[host]

    def _is_dropped(self, server):
        dead_for = self.story.now - server.down_at
        if server.status != "failed":
            return server.status != "alive"
        if self.cleans_up:
            return dead_for >= server.lag + CLEANED_UP_AFTER
        return server.host.state != "running" and dead_for >= SWEPT_AFTER

    def _elect(self):
        if self.leader:
            self._leaderless_since = None
            return
        if self._leaderless_since is None:
            self._leaderless_since = self.story.now
        waited = self.story.now - self._leaderless_since
        voters = self.voters
        if self.has_majority and waited >= self.election:
            self.hand_over(self.random.choice([voter for voter in voters if voter.up]))
        elif waited >= RECOVERED_AFTER and sum(map(_may_vote_again, voters)) <= len(voters) // 2:
            self.rebuild()

    def rebuild(self):
        """As `peers.json` does: the servers that run become the voters."""
        if running := [server for server in self.servers.values() if server.up and not server.has_left]:
            for server in self.seated:
                self.seat(server, "")
            for server in running:
                server.status = "alive"
                self.seat(server, "voter")
            self.hand_over(running[0])


def _may_vote_again(voter):
    return voter.host.state == "running" and not voter.exited
