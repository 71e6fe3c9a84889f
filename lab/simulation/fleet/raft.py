"""The servers of Nomad or Consul: a raft, with a gossip and an autopilot that both learn late."""

from dataclasses import dataclass

from lab.simulation.fleet.hosts import Host

GOSSIP_LAG = 42
AUTOPILOT_LAG = 20
ELECTION = 3
RESEATED_AFTER = 8
PROMOTED_AFTER = 10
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

    @property
    def up(self):
        return self.host.up and not self.hangs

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

    def __init__(self, system, story, random, *, cleans_up):
        self.system = system
        self.story = story
        self.random = random
        self.cleans_up = cleans_up
        self.servers = {}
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
        self.story.tell(f"{next_leader.host} leads {self.system}")

    def healthy(self, server):
        """Autopilot's word."""
        return server.status == "alive" and (server.up or self.story.now < server.down_at + AUTOPILOT_LAG)

    def join(self, host):
        server = self.servers.setdefault(host, Server(host, self.random.uniform(5, GOSSIP_LAG)))
        server.status = "alive"
        server.hangs = False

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
        led = self.leader is not None
        for host, server in list(self.servers.items()):
            if server.up and server.status in ("failed", "left"):
                server.status = "alive"
            elif not server.up and server.status == "alive" and now >= server.down_at + server.lag:
                server.status = "failed"
            if not led:
                continue
            if server.returns and now >= server.since + RESEATED_AFTER:
                self.seat(server, "learner")
            elif server.seat == "learner" and server.up and now >= server.since + PROMOTED_AFTER:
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
        if self.has_majority and waited >= ELECTION:
            self.hand_over(self.random.choice([voter for voter in voters if voter.up]))
        elif waited >= RECOVERED_AFTER and sum(voter.host.state == "running" for voter in voters) <= len(voters) // 2:
            self.rebuild()

    def rebuild(self):
        """As `peers.json` does: the servers that run become the voters."""
        if running := [server for server in self.servers.values() if server.up]:
            for server in self.seated:
                self.seat(server, "")
            for server in running:
                server.status = "alive"
                self.seat(server, "voter")
            self.hand_over(running[0])
