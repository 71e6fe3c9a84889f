"""The hosts that AWS is taking, and that fleetmend no longer holds. Nobody may count on a vote at their addresses.

Another hook can keep such a host running for hours. If its server joins a raft only then, no drain has seen the seat.
"""

from collections.abc import Collection, Sequence
from typing import TypedDict

from fleetmend.core.context import Context
from fleetmend.core.state import Cell
from fleetmend.systems.gossip import Peer


class _Release(TypedDict):
    instance: str
    since: float
    until: float


class ReleasedHosts:
    """Stored by address, so that hundreds of hosts can go at once, and a raft reads only its own servers."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def note(self, instance: str, addresses: Collection[str], *, since: float, until: float) -> None:
        """`since` is when AWS gave notice: the host may be back before we learn that it went. No note is shortened."""
        for address in addresses:
            release = _Release(instance=instance, since=since, until=until)
            earlier = self._read(address)
            if earlier and earlier["instance"] == instance:
                release["until"] = max(until, earlier["until"])
            if release != earlier:
                self._cell(address).write(release, release["until"])

    def forget(self, instance: str, addresses: Collection[str], *, back_at: float) -> None:
        """The host is in service again, as from a warm pool. An event from before the notice says nothing."""
        for address in addresses:
            release = self._read(address)
            if release and release["instance"] == instance and release["since"] <= back_at:
                self._cell(address).change(lambda _: None)

    def among(self, addresses: Collection[str]) -> set[str]:
        """Those that such a host still has, unless it has been started again. Raises if EC2 must say and does not."""
        releases = {address: release for address in addresses if (release := self._read(address))}
        if not releases:
            return set()
        hosts = self._context.provider.by_id({release["instance"] for release in releases.values()})
        return {
            address
            for address, release in releases.items()
            for host in hosts
            if host.id == release["instance"] and address in host.addresses and host.started <= release["since"]
        }

    def servers_among(self, peers: Sequence[Peer]) -> set[str]:
        """The same for the peers of Consul or Nomad, by raft id."""
        addresses = self.among({peer.address for peer in peers})
        return {peer.id for peer in peers if peer.address in addresses}

    def _read(self, address: str) -> _Release | None:
        release: _Release | None = self._cell(address).read()
        return release if release and self._context.clock() < release["until"] else None

    def _cell(self, address: str) -> Cell:
        return Cell(self._context.store, "released-hosts", address)
