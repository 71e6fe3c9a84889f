"""The hosts that AWS is taking, and that fleetmend no longer holds. Nobody may count on a vote at their addresses.

Another hook can keep such a host running for hours. If its server joins a raft only then, no drain has seen the seat.
"""

from collections.abc import Collection, Sequence
from typing import TypedDict

from fleetmend.core.context import Context
from fleetmend.core.state import Cell
from fleetmend.fixes.shared.raft import RELEASED_FOR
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

        def with_it(stored: _Release | None) -> _Release:
            latest = max(until, stored["until"]) if stored and stored["instance"] == instance else until
            return _Release(instance=instance, since=since, until=latest)

        outlasts_any_note = max(until, self._context.clock() + RELEASED_FOR)
        for address in addresses:
            self._cell(address).change(with_it, expires=outlasts_any_note)

    def forget(self, instance: str, addresses: Collection[str], *, back_at: float) -> None:
        """The host is in service again, as from a warm pool. An event from before the notice says nothing."""

        def without_it(release: _Release | None) -> _Release | None:
            is_over = release and release["instance"] == instance and release["since"] <= back_at
            return None if is_over else release

        for address in addresses:
            self._cell(address).change(without_it)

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
