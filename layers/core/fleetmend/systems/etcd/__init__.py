"""etcd's members, as on_member.sh shows and changes them, through SSM or SSH."""

from collections.abc import Sequence

from fleetmend.core.config import EtcdCluster, TlsFiles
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
    NewCa,
    OutcomeUnknown,
    Refusal,
    Refused,
    Restart,
    Restoration,
)
from fleetmend.systems.etcd.facts import Facts
from fleetmend.systems.etcd.layout import Layout, assumed, read_layout
from fleetmend.systems.etcd.member import Admission, CaFile, Handshake, Material, Member, Side, Source

__all__ = [
    "MEMBER_SCRIPT",
    "Admission",
    "CaFile",
    "ChangeCommand",
    "Etcd",
    "FailedPartWay",
    "Handshake",
    "Install",
    "Left",
    "Material",
    "Member",
    "NewCa",
    "OutcomeUnknown",
    "Refusal",
    "Refused",
    "Restart",
    "Restoration",
    "Side",
    "Source",
]

MEMBER_SCRIPT = HostScript(name="etcd", package=__name__, shell="on_member.sh")
_UNKNOWN_ADDRESS = "0.0.0.0"
"""The script then takes the address at which SSH has reached its host."""


class Etcd:
    """One cluster's hosts. A `roll` is 16 hex digits, and names the staged files, backups and markers on each host.

    `change`, `restore`, `restage`, `restart_dependant` and `clean_up` are safe to repeat. Each raises `Refused`,
    `FailedPartWay` or `OutcomeUnknown`.
    """

    def __init__(self, config: EtcdCluster, ssm: Transport) -> None:
        self.config = config
        self.ssm = ssm
        """The transport, which may be SSH."""
        self._layouts: dict[str, Layout] = {}
        """As of each host's last inspection, on which the next command is planned."""

    def inspect(self, instances: Sequence[Instance], roll: str, *, check_source: bool = True) -> list[Member]:
        """Changes no live file. Raises `RemoteError` if any host cannot be inspected.

        A roll's first inspection of a host stages the source's files, and they stay the wanted ones until `restage`.
        With an empty `roll`, the wanted files are the source's, and nothing is kept. `check_source` fills in
        `Member.source`; with ACM that costs an export on each host, so turn it off while you only wait.
        """
        each(lambda instance: self._locate(instance, roll), instances)
        peer_urls = {instance.id: self._layouts[instance.id].for_peers for instance in instances}

        def inspect_one(instance: Instance) -> Member:
            layout = self._layouts[instance.id]
            if layout.problem and roll:  # What the roll has done there is unknown, which is not the same as nothing.
                raise RemoteError(f"{instance.id}: {layout.problem}")
            if layout.problem:
                return report.unknown_member(instance, layout)
            peers = {other: str(url) for other, url in peer_urls.items() if url and other != instance.id}
            output = self.run(
                instance, roll, Operation="inspect", Peers=" ".join(peers.values()), CheckSource=_flag(check_source)
            )
            return report.read_member(instance, output, layout, peers)

        members = each(inspect_one, instances)
        return [report.without_early_refusals(member, members) for member in members]

    def change(self, instance: Instance, roll: str, change: ChangeCommand) -> None:
        """Backs up, installs, and asks for the restart. It does not wait for the member to come back."""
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
            Voters=" ".join(map(self._voter_urls, voters)),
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

    def restart_dependant(
        self, instance: Instance, roll: str, *, unit: str, marker: str, new_ca: NewCa | None = None
    ) -> str:
        """Restarts the unit once for each marker. The answer is empty until the unit is active, and then names its
        new process."""
        trust = {"CaFile": new_ca.file, "AddCa": new_ca.add, "Served": new_ca.served} if new_ca else {}
        return self._command(instance, roll, Operation="dependant", Unit=unit, Marker=marker, **trust).strip()

    def require_file(self, instance: Instance, path: str) -> None:
        """Raises `RemoteError` unless a dependant's CA file is there. It changes nothing."""
        self.run(instance, "", Operation="find", CaFile=path)

    def clean_up(self, instance: Instance, roll: str) -> None:
        """Deletes the roll's staged files and backups. The host then refuses the roll's commands, late ones too,
        and an inspection keeps nothing. It suits a dependant's host as well, and one that the roll never reached.

        Without it, a host deletes them at its first command after the roll has sent none for eight days.
        """
        self._command(instance, roll, Operation="clean")

    def run(self, instance: Instance, roll: str, **parameters: object) -> str:
        """Runs the script with these parameters, and returns what it printed."""
        config, operation = self.config, parameters.get("Operation")
        acm = config.acm.get(instance.id) if isinstance(config.acm, dict) else config.acm
        if config.acm and not acm and operation not in ("dependant", "find", "restore", "clean"):
            raise RemoteError(f"etcd {config.name}: acm lists no certificate for {instance.id}")
        layout = self._layouts.get(instance.id)
        if operation in ("locate", "dependant", "find") or (operation == "clean" and not layout):
            layout = assumed(config, instance.address)
        layout = layout or self._locate(instance, roll)
        if layout.problem and operation != "clean":
            raise ScriptExited(f"{instance.id}: {layout.problem}", exit_status=Refusal.HOST_FAULT)
        address = instance.address or _UNKNOWN_ADDRESS
        paths = _paths(layout.client.files) + _paths(layout.peer.files)
        given = _paths(config.files) + _paths(config.peer_files)
        common = {
            "Unit": layout.unit,
            "User": layout.user,
            "Supervised": _flag(config.supervised),
            "Files": " ".join(paths),
            "FoundFiles": " ".join(sorted(set(paths) - {*given, "none"})),
            "Endpoints": f"{address}:{config.client_port} {address}:{config.peer_port}",
            "Urls": f"{layout.client.url} {layout.peer.url} {layout.health_url}",
            "Source": acm or config.puppet or "",
            "Roll": roll,
        }
        return self.ssm.run(instance.id, common | parameters)

    def _locate(self, instance: Instance, roll: str) -> Layout:
        facts = Facts.unpacked(self.run(instance, roll, Operation="locate"))
        self._layouts[instance.id] = read_layout(facts, self.config)
        return self._layouts[instance.id]

    def _voter_urls(self, voter: Instance) -> str:
        """Where another host asks for its health, and its peer port. A client URL may be a loopback address, which
        would lead that host to its own etcd, so both have the host of the peer URL."""
        layout = self._layouts.get(voter.id) or assumed(self.config, voter.address)
        if not (peer := layout.for_peers):
            raise Refused(f"{voter.id} has no peer URL that another host could call", why=Refusal.VOTER_UNHEALTHY)
        return f"{layout.health_url._replace(host=peer.host)},{peer}"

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


def _paths(files: TlsFiles | None) -> list[str]:
    return [files.cert, files.key, files.ca or "none"] if files else ["none"] * 3
