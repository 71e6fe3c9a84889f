"""What etcd-restart remembers: what it has sent, and what it can put back. What is due is read from the members."""

from typing import Literal, Self

from pydantic import Field

from fleetmend.core import model, work
from fleetmend.core.model import Json, Outcome
from fleetmend.core.remote import DELIVERY
from fleetmend.core.work import Record
from fleetmend.fixes.etcd.first_release import upgraded
from fleetmend.fixes.etcd.steps import AnyCommand, MemberChange
from fleetmend.systems.certificates import as_text
from fleetmend.systems.etcd import Install, Material, Member

Phase = Literal[
    "awaiting-window",
    "staging",
    "trusting",
    "installing",
    "restarting-dependants",
    "distrusting",
    "restarting",
    "restarting-all",
    "cleaning-up",
    "backing-out",
    "cancelling",
    "done",
    "failed",
    "cancelled",
]
Fate = Literal["installed", "restored", "left"]
"""What has become of the new files that a backup is for: in place for now, taken back, or in place for good."""
LONGEST_GAP = 90
"""Seconds between two looks of a run that is at work. After a longer gap nobody was watching, or a clock is off."""
LASTING = 10
"""Seconds for which a sign must be seen before a harmful step, unless `timeout` is shorter."""
LONGEST_COMMAND = DELIVERY + 30
"""Seconds after which a command has run or never will: it may start until DELIVERY, and then wait for a lock."""
LONGEST_CREDIT = 5
"""The most seconds that count towards that from one look to the next. The rest may be a slow look before the command
left, or the next caller's clock."""


class Files(Record):
    """The public part of one port's files, in the form that `certificates.read` takes."""

    chain: str
    ca: str

    @classmethod
    def of(cls, material: Material) -> "Files":
        return cls(chain=as_text(material.chain), ca=as_text(material.ca))

    @classmethod
    def by_port(cls, member: Member) -> "dict[str, Files]":
        return {port: cls.of(side.live) for port, side in member.sides.items()}


class Backup(Record):
    """The files that one step replaces on one member. The host has the copies."""

    member: str
    epoch: int
    """The number of that step."""
    install: Install
    before: dict[str, Files] | None
    """By port. The first release did not note them."""
    fate: Fate = "installed"
    why_left: str = ""
    """While it is still `installed`: why the last try to restore it failed."""

    @classmethod
    def of(cls, member: Member, step: MemberChange) -> "Backup":
        return cls(member=str(member), epoch=step.number, install=step.install, before=Files.by_port(member))

    @property
    def has_certificate(self) -> bool:
        return self.install in (Install.LEAF, Install.ALL)

    @property
    def has_ca(self) -> bool:
        return self.install != Install.LEAF

    def __str__(self) -> str:
        if self.has_certificate and self.has_ca:
            return f"the new certificate and CA file of {self.member}"
        return f"the new {'certificate' if self.has_certificate else 'CA file'} of {self.member}"


class Pending(Record):
    """The step that is being sent, or has been, and has not been seen to work."""

    step: AnyCommand = Field(discriminator="kind")
    raft_index: int
    """A member has caught up once it has applied this much."""
    sent_at: float
    """It moves on with time that may not have passed for the command: see `LONGEST_CREDIT`."""
    restarting: tuple[str, ...] = ()
    """The raft ids of the members that it restarts. No drain counts on them."""
    unanswered: int = 1
    """Deliveries of which nothing has been heard."""
    answer: model.State | None = None
    detail: str = ""
    process: str = ""
    """What was last seen healthy after the restart."""
    relapsed: bool = False
    """The healthy look before that one showed another process."""

    def may_still_run(self, now: float) -> bool:
        return self.unanswered > 0 and now < self.sent_at + LONGEST_COMMAND

    def answered(self, outcome: Outcome) -> "Pending":
        if outcome.state == "unknown":
            return self.changed(detail=outcome.detail)
        return self.changed(unanswered=self.unanswered - 1, answer=outcome.state, detail=outcome.detail)


class Taken(Record):
    """A change that has worked."""

    member: str
    install: Install
    restart: bool


class Sign(Record):
    """Something that a look has shown, and no look since has contradicted."""

    what: str
    since: float


class State(work.State):
    """One roll. `waits` explains `wait` and `sign`, and `back_out` the fields from `failure` to `doubtful`."""

    phase: Phase
    roll: str = ""
    """Names the staged files, backups and markers on the hosts."""
    hosts: tuple[str, ...] = ()
    """The members, as of the last look at which they were the cluster's voters."""
    looked: float | None = None
    """When the last look began."""
    triggers: int = 0
    """How many events had come by the last look."""

    sent: int = 0
    """The number of the last command."""
    pending: Pending | None = None
    sign: Sign | None = None
    taken: tuple[Taken, ...] = ()
    dependants: tuple[str, ...] = ()
    """Those that have been restarted."""
    ca_changed: bool = False
    """So the dependants are due."""
    other_cas: str = ""
    """CAs that the source lacks and that issued no member's certificate, as `certificates.read` takes them."""

    backups: tuple[Backup, ...] = ()
    committed: bool = False
    """A dependant or a member may trust the new CA alone, so nothing goes back to the old CA."""
    committed_to: tuple[Files, ...] = ()
    """The staged files at that time, for each such CA. Newer ones may have been staged since."""
    failure: str = ""
    """Why it backs out. Empty if it stopped where it was."""
    interrupted: tuple[str, ...] = ()
    """The members whose last step did not work. Their files go back first."""
    stopped: tuple[str, ...] = ()
    """Those among them that the step restarted. One that stays down is started again, once."""
    second_start: int | None = None
    """The number of that command."""
    doubtful: tuple[str, ...] = ()
    """Dependants that may have been restarted, and were not seen to run again."""

    generation: str = ""
    """Names the certificates that this roll installs."""
    generations: dict[str, str] = Field(default_factory=dict)
    """The same, for each member."""
    loaded: str = ""
    """The generation of the last roll that went through."""

    @classmethod
    def from_first_release(cls, stored: Json) -> Self:
        return cls.model_validate(upgraded(stored))

    @property
    def holds_its_certificates(self) -> bool:
        """Whether only a person may try the same certificates again."""
        return self.phase == "cancelled" or bool(self.failure)

    def is_of_the_interrupted_step(self, backup: Backup) -> bool:
        return backup.member in self.interrupted and backup.epoch == self.sent

    def looking(self, now: float) -> Self:
        """Moves each timer on by the time that must not count for it.

        A gap in which nobody looked counts as one second, for a deadline and for a sign alike.
        """
        gap = 0 if self.looked is None else now - self.looked
        unwatched = 0 if 0 <= gap <= LONGEST_GAP else gap - 1
        uncredited = gap - min(max(gap, 0), LONGEST_CREDIT)
        state = self.changed(looked=now)
        if self.wait:
            state = state.changed(wait=self.wait.changed(until=self.wait.until + unwatched))
        if self.sign:
            state = state.changed(sign=self.sign.changed(since=self.sign.since + unwatched))
        if self.pending:
            state = state.changed(pending=self.pending.changed(sent_at=self.pending.sent_at + uncredited))
        return state

    def seeing(self, what: str, now: float) -> Self:
        """The same sign keeps its time. Another one starts afresh."""
        if self.sign and self.sign.what == what:
            return self
        return self.changed(sign=Sign(what=what, since=now))

    def sign_has_lasted(self, now: float, timeout: float) -> bool:
        """Never at the first look that shows it."""
        return self.sign is not None and now - self.sign.since >= min(LASTING, timeout)

    def seeing_it_run(self, process: str, now: float) -> Self:
        assert self.pending
        pending = self.pending.changed(process=process, relapsed=self.pending.process not in ("", process))
        return self.changed(pending=pending).seeing(f"healthy: {process}", now)

    def unstable_for(self, now: float, stable_for: float) -> float:
        """Seconds until a healthy look at the same process shows that its restart has worked."""
        return self.sign.since + stable_for - now if self.sign and stable_for else 0

    def committing(self, staged: Material) -> Self:
        files = Files.of(staged)
        others = [earlier for earlier in self.committed_to if earlier.ca != files.ca]
        return self.changed(committed=True, committed_to=[*others, files])

    def advanced(self) -> Self:
        return self.changed(step=self.step + 1, steps=max(self.steps, self.step + 1), wait=None)

    def past_its_step(self) -> Self:
        """The pending step has worked."""
        assert self.pending
        step = self.pending.step
        state = self.advanced().changed(pending=None, sign=None)
        if not isinstance(step, MemberChange):
            return state.changed(dependants=(*self.dependants, step.target))
        taken = (Taken(member=name, install=step.install, restart=step.restarts) for name in step.member_names)
        return state.changed(taken=(*self.taken, *taken))

    def without_its_step(self) -> Self:
        """The pending step was never taken, so it has replaced nothing."""
        assert self.pending
        number = self.pending.step.number
        return self.changed(pending=None, backups=[backup for backup in self.backups if backup.epoch != number])

    def with_fate(self, fate: Fate, *, member: str, epoch: int, why: str) -> Self:
        backups = [
            backup.changed(fate=fate, why_left=why) if (backup.member, backup.epoch) == (member, epoch) else backup
            for backup in self.backups
        ]
        return self.changed(backups=backups)
