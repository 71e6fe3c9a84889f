"""A host as a roll sees it, whichever systems it runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from fleetmend.core.hosts import Instance
from fleetmend.fixes.shared.participant import Membership, View
from fleetmend.fixes.shared.raft import Seat


@dataclass(frozen=True, eq=False)
class RolledHost:
    """An instance, and what it is in each cluster that knows it, by the cluster's key."""

    instance: Instance
    memberships: Mapping[str, Membership]

    @classmethod
    def of(cls, instance: Instance, views: Sequence[View]) -> Self:
        return cls(instance, {view.raft.lease: found for view in views if (found := view.membership(instance.id))})

    @property
    def id(self) -> str:
        return self.instance.id

    @property
    def name(self) -> str:
        return next((membership.name for membership in self.memberships.values()), self.id)

    @property
    def exempt(self) -> bool:
        return self.instance.ignored or any(membership.exempt for membership in self.memberships.values())

    @property
    def is_member(self) -> bool:
        """It is a server or a live client of some cluster."""
        return any(membership.is_server or membership.is_client for membership in self.memberships.values())

    @property
    def is_failing_voter(self) -> bool:
        return any(membership.seat and membership.seat.doubt for membership in self.memberships.values())

    @property
    def leads(self) -> list[str]:
        """The keys of the clusters that it leads."""
        return [key for key, membership in self.memberships.items() if membership.seat and membership.seat.leader]

    def seat_in(self, cluster: str) -> Seat | None:
        membership = self.memberships.get(cluster)
        return membership.seat if membership else None
