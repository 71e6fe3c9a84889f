"""What the HTTP APIs of Nomad and Consul share."""

from urllib.parse import urlsplit

from fleetmend.core.errors import RemoteError

AUTOPILOT_ROUND = 2


def rejected(status, text):
    return RemoteError(f"HTTP {status} {text}", status=status)


class ServersApi:
    """Answers about one raft."""

    def __init__(self, world, raft, port):
        self.world = world
        self.raft = raft
        self.port = port

    def _address(self, server):
        return f"{server.host.address}:{self.port}" if server else ""

    def _reach(self, url):
        """The server at this address, or None for the load balancer."""
        address = urlsplit(url).hostname
        if self.world.is_out(self.raft.system):
            raise RemoteError("connection refused", code="unreachable")
        if address in (None, "nomad", "consul"):
            return None
        found = next((server for server in self.raft.servers.values() if server.host.address == address), None)
        if not (found and found.up and self.world.setup.servers_in_reach):
            raise RemoteError("timed out", code="unreachable")
        return found

    def _leader_known_to(self, server):
        return self._address(self.raft.leader) if server is None or server.seat else ""

    def _need_leader(self):
        if not self.raft.leader:
            raise rejected(500, "No cluster leader")

    def _peers(self):
        return [self._address(server) for server in self.raft.seated]

    def _seats(self):
        leader = self.raft.leader
        return {
            "Servers": [
                {
                    "ID": server.id,
                    "Address": self._address(server),
                    "Voter": server.seat == "voter",
                    "Leader": server is leader,
                    "Healthy": self.raft.healthy(server),
                    "LastContact": self._last_contact(server),
                }
                for server in self.raft.seated
            ]
        }

    def _last_contact(self, server):
        """Another figure at each of the leader's rounds, for as long as the server answers."""
        heard_at = self.world.story.now if server.up else server.down_at
        return "0s" if server is self.raft.leader else f"{heard_at // AUTOPILOT_ROUND}ms"
