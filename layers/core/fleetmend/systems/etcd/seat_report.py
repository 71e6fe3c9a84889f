"""What one host says about its cluster's seats: the lines that seats.sh prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from fleetmend.core.hosts import Instance
from fleetmend.systems.etcd.facts import Facts


@dataclass(frozen=True, kw_only=True)
class Standing:
    """What a member says of itself. Every id is in hex, without leading zeros."""

    id: str
    healthy: bool = False
    """It has just served a read that went through raft. So a majority follows a leader, and its log has caught up."""
    leads: bool = False
    has_leader: bool = False
    links: frozenset[str] = frozenset()
    """The members to which it has an active link."""

    @classmethod
    def of(cls, line: str) -> Self | None:
        words = line.split()
        ids = [word.removeprefix("id=") for word in words if word.startswith("id=")]
        if not ids:
            return None
        links = frozenset(word.removeprefix("link=") for word in words if word.startswith("link="))
        return cls(
            id=ids[0], healthy="healthy" in words, leads="leads" in words, has_leader="led" in words, links=links
        )


@dataclass(frozen=True, kw_only=True)
class Listed:
    """One entry in the list of members."""

    id: str
    name: str
    """Empty until it has started."""
    peer_urls: tuple[str, ...]
    learner: bool = False

    @property
    def host(self) -> str:
        return next((urlsplit(url).hostname or "" for url in self.peer_urls), "")


@dataclass(frozen=True, kw_only=True)
class HostReport:
    """One host that has answered. Without `own`, no etcd has answered there."""

    instance: Instance
    address: str = ""
    """At which it was reached, which over SSH only the host can say."""
    runs_etcd: bool = False
    """Also if the process is frozen or starting, or if one may be hidden behind the client port."""
    advertised: Sequence[str] = ()
    """The peer URLs in its process's settings."""
    problem: str = ""
    """Why it has no `own`."""
    own: Standing | None = None
    cluster: str = ""
    members: Sequence[Listed] = ()
    others: Sequence[Standing] = ()
    """Of the members whose hosts are not asked."""
    named_leader: str = ""
    open_ports: Mapping[str, str] = field(default_factory=dict)
    """The peer URLs that accept a connection, each with the cluster id that it gave, if any."""
    resolved: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The addresses of each DNS name."""

    @property
    def addresses(self) -> set[str]:
        return {self.address, *self.instance.addresses} - {""}


def read_report(located: HostReport, facts: Facts) -> HostReport:
    """Adds what the operation `read` has printed."""
    own, members = Standing.of(facts.text("own")), members_in(facts)
    if not own or not members:
        return HostReport(
            instance=located.instance,
            address=located.address,
            runs_etcd=bool(own or facts.text("process")),
            advertised=located.advertised,
            problem=f"etcd does not answer at its {'peer' if own else 'client'} port, or refuses its own certificate",
        )
    ports = [line.split() for line in facts.all("port")]
    names = [line.split() for line in facts.all("resolved")]
    leader = next((number for number in facts.all("leader") if number.isdecimal()), "")
    return HostReport(
        instance=located.instance,
        address=located.address,
        runs_etcd=True,
        advertised=located.advertised,
        own=own,
        cluster=facts.text("cluster"),
        members=members,
        others=[standing for line in facts.all("other") if (standing := Standing.of(line))],
        named_leader=f"{int(leader):x}" if leader else "",
        open_ports={url: "".join(found[2:]) for url, *found in ports if found[:1] == ["open"]},
        resolved={name.lower(): addresses for name, *addresses in names},
    )


def members_in(facts: Facts) -> list[Listed]:
    """Empty unless the whole list could be read. Python keeps all 64 bits of a bare number."""
    try:
        return [
            Listed(
                id=f"{entry['id']:x}",
                name=entry.get("name", ""),
                peer_urls=tuple(entry["peerURLs"]),
                learner=bool(entry.get("isLearner")),
            )
            for entry in facts.json("members")["members"]
        ]
    except (LookupError, TypeError, ValueError):
        return []
