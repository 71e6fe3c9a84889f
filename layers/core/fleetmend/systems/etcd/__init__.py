"""etcd's members, as on_member.sh shows and changes them through the template's etcd document."""

from collections.abc import Sequence

from fleetmend.core.config import EtcdCluster
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.remote import HostScript, ScriptExited, Transport
from fleetmend.systems.calls import each
from fleetmend.systems.etcd import report
from fleetmend.systems.etcd.commands import (
    ChangeCommand,
    FailedPartWay,
    Install,
    Left,
    OutcomeUnknown,
    Refusal,
    Refused,
    Restart,
    Restoration,
)
from fleetmend.systems.etcd.member import Admission, Handshake, Material, Member, Side, Source

__all__ = [
    "MEMBER_SCRIPT",
    "Admission",
    "ChangeCommand",
    "Etcd",
    "FailedPartWay",
    "Handshake",
    "Install",
    "Left",
    "Material",
    "Member",
    "OutcomeUnknown",
    "Refusal",
    "Refused",
    "Restart",
    "Restoration",
    "Side",
    "Source",
]

MEMBER_SCRIPT = HostScript(name="etcd", package=__name__, shell="on_member.sh")


class Etcd:
    """One cluster's hosts. A `roll` is 16 hex digits, and names the staged files, backups and markers on each host.

    `change`, `restore`, `restage`, `restart_dependant` and `clean_up` are safe to repeat. Each raises `Refused`,
    `FailedPartWay` or `OutcomeUnknown`.
    """

    def __init__(self, config: EtcdCluster, ssm: Transport) -> None:
        self.config = config
        self.ssm = ssm

    def inspect(self, instances: Sequence[Instance], roll: str, *, check_source: bool = True) -> list[Member]:
        """Changes no live file. Raises `RemoteError` if any host cannot be inspected.

        A roll's first inspection of a host stages the source's files, and they stay the wanted ones until `restage`.
        With an empty `roll`, the wanted files are the source's, and nothing is kept. `check_source` fills in
        `Member.source`; with ACM that costs an export on each host, so turn it off while you only wait.
        """

        def inspect_one(instance: Instance) -> Member:
            others = (other for other in instances if other.id != instance.id)
            peers = {other.id: f"{other.address}:{self.config.peer_port}" for other in others if other.address}
            output = self.run(
                instance, roll, Operation="inspect", Peers=" ".join(peers.values()), CheckSource=_flag(check_source)
            )
            return report.read_member(instance, output, peers)

        members = each(inspect_one, instances)
        return [report.without_early_refusals(member, members) for member in members]

    def change(self, instance: Instance, roll: str, change: ChangeCommand) -> None:
        """Backs up, installs, and asks systemd for the restart. It does not wait for the member to come back."""
        voters = change.restart.if_healthy if change.restart else ()
        self._command(
            instance,
            roll,
            Operation="change",
            Marker=change.marker,
            Epoch=change.epoch,
            Expect=change.digest,
            ExpectStaged=change.staged_digest,
            Install=change.install,
            Restart=_flag(change.restart is not None),
            Voters=" ".join(f"{voter.address}:{self.config.client_port}" for voter in voters),
        )

    def restore(self, instance: Instance, roll: str, *, epoch: int) -> Restoration:
        """Takes back the epoch's installs, also unfinished ones and those of release 406b47b. It restarts nothing.

        A CA file that is put back is newer than the process, so the member then shows as `stale`.
        """
        return report.read_restoration(self._command(instance, roll, Operation="restore", Epoch=epoch))

    def restage(self, instance: Instance, roll: str, *, source_digest: str) -> None:
        """Stages the source's files in place of the staged ones, if they still have this `Source.digest`.

        Live files and backups stay. A change that was planned for the old staged files and has not begun is refused.
        """
        self._command(instance, roll, Operation="restage", ExpectStaged=source_digest)

    def restart_dependant(self, instance: Instance, roll: str, *, unit: str, marker: str) -> str:
        """Restarts the unit once for each marker. The answer is empty until the unit is active, and then names its
        new process."""
        return self._command(instance, roll, Operation="dependant", Unit=unit, Marker=marker).strip()

    def clean_up(self, instance: Instance, roll: str) -> None:
        """Deletes the roll's staged files and backups. The host then refuses the roll's commands, late ones too,
        and an inspection keeps nothing. It suits a dependant's host as well, and one that the roll never reached.

        Without it, a host deletes them at its first command after the roll has sent none for eight days.
        """
        self._command(instance, roll, Operation="clean")

    def run(self, instance: Instance, roll: str, **parameters: object) -> str:
        """Sends the document with these parameters, and returns what it printed."""
        config = self.config
        client = config.files
        peer = config.peer_files or config.files
        paths = [client.cert, client.key, client.ca, peer.cert, peer.key, peer.ca]
        acm = config.acm.get(instance.id) if isinstance(config.acm, dict) else config.acm
        if config.acm and not acm and parameters.get("Operation") not in ("dependant", "restore", "clean"):
            raise RemoteError(f"etcd {config.name}: acm lists no certificate for {instance.id}")
        common = {
            "Unit": config.unit,
            "User": config.user,
            "Files": " ".join(paths),
            "Endpoints": f"{instance.address}:{config.client_port} {instance.address}:{config.peer_port}",
            "Source": acm or config.puppet or "",
            "Roll": roll,
        }
        return self.ssm.run(instance.id, common | parameters)

    def _command(self, instance: Instance, roll: str, **parameters: object) -> str:
        try:
            return self.run(instance, roll, **parameters)
        except ScriptExited as error:
            if error.exit_status in list(Refusal):
                raise Refused(str(error), why=Refusal(error.exit_status)) from error
            raise FailedPartWay(str(error)) from error
        except RemoteError as error:
            raise OutcomeUnknown(str(error), status=error.status, code=error.code) from error


def _flag(value: bool) -> str:
    return "true" if value else "false"
