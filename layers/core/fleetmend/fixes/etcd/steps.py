"""The steps of etcd-restart. Each is safe to take twice."""

from typing import ClassVar, Literal

from fleetmend.core.model import Action
from fleetmend.core.steps import Step
from fleetmend.core.work import Record
from fleetmend.systems.etcd import Install, Member, NewCa


class Inspected(Record):
    """A member as it was when a step was planned. Its host refuses the step if it has changed since."""

    member: str
    digest: str
    staged_digest: str
    process: str

    @classmethod
    def of(cls, member: Member) -> "Inspected":
        return cls(member=str(member), digest=member.digest, staged_digest=member.staged_digest, process=member.process)


class Command(Step):
    """A step that changes a host. It gets its roll and its number as it is sent."""

    roll: str = ""
    number: int = 0
    """It is also the epoch under which the host keeps the files that the step replaces."""

    @property
    def marker(self) -> str:
        """The host keeps it, and so takes the step only once."""
        return f"{self.roll}-{self.number}"

    def does_the_same_as(self, other: "Command") -> bool:
        incidental = {"why", "roll", "number", "if_healthy", "only_asks"}
        return self.model_dump(exclude=incidental) == other.model_dump(exclude=incidental)


class MemberChange(Command):
    """Installs staged files on members, restarts them, or both."""

    restarts: ClassVar[bool] = True

    install: Install
    members: tuple[Inspected, ...]

    @property
    def member_names(self) -> list[str]:
        return [inspected.member for inspected in self.members]


class InstallCertificate(MemberChange):
    """Installs a member's certificate and key, which etcd uses from its next connection on."""

    name = "install-certificate"
    restarts = False
    kind: Literal["certificate"] = "certificate"
    replaces_expired: bool = False
    """That can only help, and the cluster may have no quorum until it is done. So it asks for no healthy member."""


class InstallCaFile(MemberChange):
    """Installs a CA file that etcd does not read, and its clients on that host do."""

    name = "install-ca-file"
    restarts = False
    kind: Literal["ca-file"] = "ca-file"


class RestartMember(MemberChange):
    """Restarts one member, after installing a CA file if it needs one."""

    name = "restart-member"
    kind: Literal["member"] = "member"
    if_healthy: tuple[str, ...] = ()
    """The other voters, which the host asks just before. Empty for a second start, and in a cluster of one or two."""

    def action(self) -> Action:
        action = super().action()
        action.voter = self.host if self.if_healthy else ""
        action.returns = True
        return action


class RestartAll(MemberChange):
    """Restarts all members at once, which is a short outage."""

    name = "restart-all"
    kind: Literal["all"] = "all"


class RestartDependant(Command):
    """Restarts a unit that talks to etcd. Sent again, it only asks whether the unit runs."""

    name = "restart-dependant"
    kind: Literal["dependant"] = "dependant"
    unit: str
    new_ca: NewCa | None = None
    goes_first: bool = False
    """It comes before the certificates. It then trusts both CAs, so the old files can still come back."""
    only_asks: bool = False
    """It has been seen to run since its restart."""

    def action(self) -> Action:
        action = super().action()
        action.quiet = self.only_asks
        return action


class RestoreFiles(Step):
    """Puts back the files that one step replaced on one member. It restarts nothing."""

    name = "restore-files"
    roll: str
    epoch: int


class Housekeeping(Step):
    """A step that touches only the roll's own directory on a host."""

    roll: str

    def action(self) -> Action:
        action = super().action()
        action.quiet = True
        return action


class Restage(Housekeeping):
    """Stages the newer files that have arrived on a member."""

    name = "restage-files"
    source_digest: str


class CleanUp(Housekeeping):
    """Deletes the staged keys and the backups."""

    name = "clean-up"
    hosts: tuple[str, ...]


AnyCommand = InstallCertificate | InstallCaFile | RestartMember | RestartAll | RestartDependant
STEPS = (InstallCertificate, InstallCaFile, RestartMember, RestartAll, RestartDependant, RestoreFiles, Restage, CleanUp)
