"""What a member's host can be told to do, and how that can end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum

from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance


class Install(StrEnum):
    """Which staged files replace the live ones, for both ports."""

    NONE = "none"
    BUNDLE = "bundle"
    """The staged CA is added to what the CA file holds."""
    CA = "ca"
    LEAF = "leaf"
    """The certificate and its key."""
    ALL = "all"


@dataclass(frozen=True, kw_only=True)
class Restart:
    """A restart of the member, after any install."""

    if_healthy: Sequence[Instance]
    """The other voters. The host asks each for its health just before it installs, and again just before it restarts.
    An empty list waives that: for a member that is already down, `coordinated_restart` and `allow_downtime`."""


@dataclass(frozen=True, kw_only=True)
class ChangeCommand:
    """One step on one member. Sending the same one again finishes it if it stopped part-way, and else does nothing."""

    marker: str
    """Names the step within its roll, in hex digits and dashes. A step that was refused leaves its marker unused."""
    epoch: int
    """Groups the installs that one restore takes back. Once an epoch is restored on a host, it takes no more
    installs there, so that a late command cannot undo the restore. It still takes a restart alone."""
    digest: str
    """`Member.digest` as it was when the step was planned, also when the step is sent again."""
    staged_digest: str
    """`Member.staged_digest` likewise. Empty waives the check, for a step that release 406b47b planned."""
    install: Install
    restart: Restart | None


@dataclass(frozen=True, kw_only=True)
class NewCa:
    """What a dependant's CA file gets before its restart. Certificates are in the form of `certificates.as_text`."""

    file: str
    add: str
    """The CAs to add, unless the file has them."""
    served: str
    """A chain that the members serve now. If the file would not cover it, nothing is changed or restarted."""


class Left(StrEnum):
    """Why a restore left a file as it is."""

    CHANGED = "changed"
    """Somebody else has changed it since we installed it."""
    BAD_BACKUP = "bad-backup"
    """Its backup is empty or cut short. Release 406b47b left such backups on a full disk, and then stopped before it
    replaced the file."""
    NEEDED = "needed"
    """The old file does not fit one that stays: a key and its certificate, or a CA file and the certificate."""
    MOVED = "moved"
    """The member has other paths now."""

    @property
    def reason(self) -> str:
        return {
            Left.CHANGED: "somebody else has changed it since",
            Left.BAD_BACKUP: "its backup is damaged",
            Left.NEEDED: "the old one does not fit the certificate or key that stays",
            Left.MOVED: "etcd's settings no longer name it",
        }[self]


@dataclass(frozen=True, kw_only=True)
class Restoration:
    """How a restore ended, by path. A file that the epoch never replaced is in neither field."""

    restored: Sequence[str]
    """These hold what they held before, through this call or an earlier one."""
    left: Mapping[str, Left]


class Refusal(IntEnum):
    """Why the script changed nothing. Each is an exit status of on_member.sh."""

    LATE = 80
    """The command arrived after its deadline. Send it again."""
    BUSY = 81
    """Another command held the host's lock, and may be an earlier delivery of this one. Send it again."""
    CHANGED = 82
    """The process, the live files, the staged files or the source are not what was inspected. Inspect again."""
    VOTER_UNHEALTHY = 83
    """One of `Restart.if_healthy` did not say that it is healthy."""
    CLOSED = 84
    """The roll was cleaned up on this host, or the epoch was restored."""
    HOST_FAULT = 85
    """A full disk, a missing program, a damaged staged file, or any other failure before the first change."""


class Refused(RemoteError):
    """The script ran, and this delivery changed no live file and restarted nothing."""

    def __init__(self, message: str, *, why: Refusal) -> None:
        super().__init__(message, code="script")
        self.why = why


class FailedPartWay(RemoteError):
    """The script stopped, and may have replaced some files or asked for the restart. Each live file is whole.

    Send the same command again to finish it, or restore.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message, code="script")


class OutcomeUnknown(RemoteError):
    """The transport failed or did not say in time. The script may have run, or may start until `DELIVERY` seconds
    after the call began. Sending the same command again is safe, and `Member.finished` shows whether it ran."""
