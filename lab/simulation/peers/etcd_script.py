"""What seats.sh prints on an etcd cluster's hosts, with etcd's own check of a removal. It stands in for SSM."""

import json
from urllib.parse import urlsplit

from fleetmend.core.errors import RemoteError
from lab.simulation.story import broken

LINK_LASTS = 4.4
"""Seconds for which a frozen member still counts as connected. This is the blind spot of etcd's strict check."""
CLUSTER = "c1"


class EtcdScript:
    """The list of members shows no health, and is given without a quorum too."""

    def __init__(self, world, cross):
        self._world = world
        self._raft = world.raft
        self._cross = cross

    def unreachable(self, hosts):
        def offline():
            return {host: f"the SSM agent of {host} is not online" for host in hosts if not self._node_on(host)}

        return self._cross("who is online", offline)

    def run(self, instance, parameters):
        operation = parameters["Operation"]
        operations = {"locate": self._locate, "read": self._read, "remove": self._remove, "hand-over": self._hand_over}
        if operation not in operations:
            raise broken("nothing else", f"fleetmend sent {operation}, and may only read, remove and hand over")

        def output():
            if not (node := self._node_on(instance)):
                raise RemoteError(f"{instance} did not finish", code="unfinished")
            return "\n".join(operations[operation](node, parameters))

        return self._cross(f"{operation} on {instance}", output, writes=operation in ("remove", "hand-over"))

    def _node_on(self, instance):
        nodes = (node for node in self._raft.nodes if node.host.state == "running" and not node.host.cut_off)
        return next((node for node in nodes if node.host.id == instance), None)

    def _locate(self, node, parameters):
        runs = int(_runs(node))
        lines = [f"address {node.host.address}", "login root", f"sockets {runs}", f"etcds {runs}"]
        if not runs:
            return [*lines, "process "]
        return [*lines, "process 7", "pid 7", f"setting initial-advertise-peer-urls={_url(node.known_as)}"]

    def _read(self, node, parameters):
        if not node.up:
            return [f"process {'7' * _runs(node)}"]
        lines = [f"own {self._standing(node)}", *self._list()]
        for seat in self._raft.seats:
            address, found = self._resolve(seat.known_as), self._at(_url(seat.known_as))
            if address != seat.known_as:
                lines.append(f"resolved {seat.known_as} {address or ''}")
            port = f"open {address} {CLUSTER * found.up}" if found else "closed"
            lines.append(f"port {_url(seat.known_as)} {port}")
            if found and found.up and address not in parameters["Asked"].split():
                leader = self._raft.leader
                lines += [f"other {self._standing(found)}", f"leader {int(leader.id, 16) if leader else 0}"]
        return lines

    def _resolve(self, name):
        return None if self._world.dns_is_out and not name[0].isdigit() else self._world.resolve(name)

    def _at(self, url):
        address = self._resolve(urlsplit(url).hostname)
        listening = (node for node in self._raft.nodes if node.listens and _runs(node))
        return next((node for node in listening if node.host.address == address), None)

    def _is_linked(self, seat):
        """A killed process closes its connections at once."""
        hangs = seat.node.process == "frozen" or seat.node.host.cut_off
        return seat.up or (hangs and self._world.story.now < seat.contact + LINK_LASTS)

    def _standing(self, node):
        leader = self._raft.leader if self._raft.seat(node.id) else None
        words = [f"id={node.id}", *(("healthy", "led") if leader else ())]
        words += ["leads"] if leader and leader.id == node.id else []
        links = [f"link={seat.id}" for seat in self._raft.seats if seat.id != node.id and self._is_linked(seat)]
        return " ".join(words + links)

    def _list(self):
        members = [
            {"id": int(seat.id, 16), "peerURLs": [_url(seat.known_as)]}
            | ({"name": seat.name} if seat.started else {})
            | ({} if seat.voter else {"isLearner": True})
            for seat in self._raft.seats
        ]
        return [f"cluster {CLUSTER}", f"members {json.dumps({'members': members})}"]

    def _objection(self, node, parameters):
        for url in parameters["Voters"].split():
            if not ((voter := self._at(url)) and voter.up):
                return f"the voter at {url} does not answer"
        return "" if node.up and self._raft.leader else "the member on this host is not healthy"

    def _remove(self, node, parameters):
        seat = self._raft.seat(parameters["Member"])
        if self._at(parameters["Target"]) or (seat and self._is_linked(seat)):
            return ["held it answers"]
        if objection := self._objection(node, parameters):
            return [f"held {objection}"]
        if seat is None:
            return ["gateway etcdserver: member not found (HTTP 404)", *self._list()]
        others = [other for other in self._raft.seats if other.voter and other.id != seat.id]
        if seat.voter and sum(other.started for other in others) <= len(others) // 2:
            return ["gateway etcdserver: re-configuration failed due to not enough started members (HTTP 500)"]
        self._raft.remove(seat)
        return ["accepted", *self._list()]

    def _hand_over(self, node, parameters):
        if objection := self._objection(node, parameters):
            return [f"held {objection}"]
        if self._raft.leader.id == node.id:
            self._raft.hand_over(self._raft.seat(parameters["Member"]))
        return ["accepted"]


def _runs(node):
    """A member that has not been added exits at once."""
    return node.process != "off" and node.has_data


def _url(host):
    return f"http://{host}:2380"
