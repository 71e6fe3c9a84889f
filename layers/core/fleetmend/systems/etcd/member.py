"""What an inspection shows of one etcd member."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from urllib.parse import urlsplit

from fleetmend.core.hosts import Instance
from fleetmend.core.model import Json
from fleetmend.systems.certificates import Chain


class Handshake(StrEnum):
    """What a port does with a client certificate."""

    ACCEPTED = "accepted"
    """It answered a request."""
    REFUSED = "refused"
    """It turned the certificate down three times, and never accepted it."""
    UNKNOWN = ""
    """No connection, a reset, a timeout or a strange answer. This says nothing about the certificate."""


class CaFile(Enum):
    """What a port's CA file is to etcd."""

    LOADED = "loaded"
    """etcd reads it as it starts, and lets in only callers that it covers."""
    UNREAD = "unread"
    """The config names one, and etcd has no trusted CA. It is there for etcd's clients."""
    NONE = "none"


@dataclass(frozen=True)
class Material:
    """A certificate with its chain, its key, and a CA file. What cannot be read or parsed is empty."""

    chain: Chain
    key: str
    """The public half."""
    ca: Chain


@dataclass(frozen=True)
class Side:
    """The client port or the peer port, if it has certificate files."""

    live: Material
    """The files that etcd reads."""
    wanted: Material
    """The staged files, which a change installs. The same as `live` if nothing is staged."""
    served: Chain
    """What the port presents to a caller."""
    handshake: str
    """A `Handshake`: what this port does with the certificate in `live`. Only a TLS alert counts as a refusal."""
    stale: bool
    """etcd loads the CA file, and that is newer than the process."""
    ca_file: CaFile = CaFile.LOADED

    @property
    def checks_callers(self) -> bool:
        return self.ca_file == CaFile.LOADED

    @property
    def has_ca_file(self) -> bool:
        return self.ca_file != CaFile.NONE


@dataclass(frozen=True)
class Admission:
    """What another member's peer port does when this member calls it, from its own host.

    A refusal is a TLS alert (an untrusted issuer, `--peer-cert-allowed-cn`), or an orderly close straight after the
    handshake, which is how etcd treats a caller whose address is not in its certificate. Open raft streams are not
    checked again, so a member that is refused stays healthy until it next connects. A plain port accepts whoever
    reaches it.
    """

    live: Handshake
    """For the installed peer certificate. After an install, this says whether the new one works."""
    wanted: Handshake
    """For the staged certificate. It is UNKNOWN until both members' CA files cover it and the other has loaded its
    own, so REFUSED means that trusting the new CA will not help. The same as `live` once it is installed."""


@dataclass(frozen=True)
class Source:
    """What Puppet's directory or ACM holds at this moment. It is not validated, and may be half written."""

    material: Material
    digest: str
    """It equals `Member.staged_digest` unless other files have arrived since the staging."""


@dataclass(frozen=True)
class Member:
    """One host's etcd process and files."""

    instance: Instance
    process: str
    """Tells one run of etcd from the next. Empty if none runs."""
    digest: str
    """Of the process and all live files. A change applies only to the state that has it."""
    problems: Sequence[str]
    """A live file is missing, unreadable or in two roles, or nothing could be staged."""
    sides: Mapping[str, Side]
    """`client` and `peer`, less a port that has no TLS or makes its own certificate."""
    healthy: bool
    """It says so, it gave its status, and what its peer port does is not unknown."""
    status: Json
    roster: Sequence[Json]
    """etcd's member list, as this member gives it."""
    admissions: Mapping[str, Admission] = field(default_factory=dict)
    """By the instance id of each other member of the same inspection."""
    staged_digest: str = ""
    """Of the staged files. Empty if there are none."""
    source: Source | None = None
    """None if no source is configured, it was not checked, or it could not be read."""
    source_problem: str = ""
    """Why the source could not be read this time. The staged files are still good."""
    finished: frozenset[str] = frozenset()
    """The markers of this roll's steps that have run to their end on this host. A restart has then been asked
    for, and may not have happened yet. Release 406b47b's script left this mark as it began a step."""
    unfinished: frozenset[str] = frozenset()
    """The markers of changes that stopped part-way, and were not restored. The key may not match the certificate
    until the change is sent again or restored. A marker that is in neither set has changed nothing so far."""
    ailment: str = ""
    """Why it is not healthy."""
    cannot_restart: str = ""
    """Why a restart of the unit would not be a restart of this process."""
    advertised: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The URLs that its flags give for each port."""

    @property
    def not_healthy(self) -> str:
        """For a member that is not: the sentence that says so, and why."""
        return f"{self} is not healthy: {self.ailment}" if self.ailment else f"{self} is not healthy"

    @property
    def first_side(self) -> Side | None:
        """The client port, or else the peer port."""
        return next(iter(self.sides.values()), None)

    @property
    def id(self) -> str:
        return str(self.status.get("header", {}).get("member_id", ""))

    @property
    def raft_id(self) -> str:
        """In hex, as etcdctl and the seats have it."""
        return f"{int(self.id):x}" if self.id.isdecimal() else self.id

    @property
    def leads(self) -> bool:
        return bool(self.id) and self.id == self.status.get("leader")

    @property
    def hosts(self) -> dict[str, list[str]]:
        """The names that others reach each port by."""
        own = next((entry for entry in self.roster if entry["ID"] == self.id), {})
        urls = {side: own.get(f"{side}URLs") or self.advertised.get(side, ()) for side in self.sides}
        return {side: [urlsplit(url).hostname or "" for url in urls[side]] for side in self.sides}

    def __str__(self) -> str:
        return self.instance.id
