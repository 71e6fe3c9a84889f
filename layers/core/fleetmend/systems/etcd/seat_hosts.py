"""Finds an etcd cluster's hosts, and runs seats.sh on them. No command goes to an exempt one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from fleetmend.core.config import EtcdCluster, TlsFiles
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import NO_SUCH_HOST, Instance
from fleetmend.core.remote import HostScript, Transport
from fleetmend.systems.calls import each
from fleetmend.systems.etcd.facts import Facts
from fleetmend.systems.etcd.layout import Layout, read_layout
from fleetmend.systems.etcd.seat_report import HostReport, read_report
from fleetmend.systems.remote.ssh import Ssh

SEATS_SCRIPT = HostScript(name="etcd-seats", package="fleetmend.systems.etcd", shell="seats.sh")
SILENT_FOR = 30
"""Seconds for which a host that has let a command time out is not waited for again."""


class SeatHosts:
    """The hosts of one cluster."""

    def __init__(self, config: EtcdCluster, context: Context) -> None:
        self._config = config
        self._context = context
        self._located: dict[str, tuple[HostReport, Layout]] = {}
        """Kept for as long as the host's etcd answers, so that a later reading takes one command."""
        self._timed_out: dict[str, float] = {}

    @cached_property
    def _transport(self) -> Transport:
        ssh = self._config.ssh
        return Ssh(SEATS_SCRIPT, ssh) if ssh else self._context.transport(SEATS_SCRIPT)

    def selected(self) -> list[Instance]:
        """Those that the config selects, and that still exist."""
        config, provider = self._config, self._context.provider
        if config.ssh:
            return [Instance(host, "running") for host in sorted(set(config.ssh.hosts))]
        if config.instances:
            return [host for host in provider.own(config.instances) if host.state != "terminated"]
        try:
            return provider.select((), config.host_tags)
        except RemoteError as error:
            if error.code != NO_SUCH_HOST:
                raise
            return []

    def reports(self) -> tuple[list[HostReport], list[Instance]]:
        """Of the hosts that answer, and then the other running hosts. Raises unless a member answers on one."""
        selected = self.selected()
        reasons = {host.id: why for host in selected if (why := self._why_not_asked(host))}
        if candidates := [host.id for host in selected if host.id not in reasons]:
            reasons |= self._transport.unreachable(candidates)
        asked = [host for host in selected if host.id not in reasons]

        def ask(host: Instance) -> HostReport | None:
            try:
                return self._read_seats(host, asked)
            except RemoteError as error:
                reasons[host.id] = str(error)
                if error.code == "unfinished":
                    self._timed_out[host.id] = self._context.clock()
                elif error.code == "InvalidDocument":  # No host can be asked, and the doctor knows the remedy.
                    raise
                return None

        reports = [report for report in each(ask, asked) if report]
        if not any(report.own for report in reports):
            reasons |= {report.instance.id: f"{report.instance.id}: {report.problem}" for report in reports}
            why = "; ".join(sorted(reasons.values())[:3]) or "there is no such host"
            raise RemoteError(f"no etcd member answers on {self._config.address}: {why}")
        return reports, [host for host in selected if host.id in reasons and host.state == "running"]

    def run(self, host: Instance, **parameters: object) -> Facts:
        """On a host whose member has answered in the last reading."""
        _, layout = self._located[host.id]
        files = [*_identity(layout.client.files), *_identity(layout.peer.files)]
        urls = f"{layout.client.url} {layout.peer.url} {layout.health_url}"
        return self._send(host, Urls=urls, Files=" ".join(files), **parameters)

    def _why_not_asked(self, host: Instance) -> str:
        if host.ignored:
            return f"{host.id} is exempt by fleetmend=ignore"
        if host.state != "running":
            return f"{host.id} is {host.state}"
        if host.id in self._timed_out and self._context.clock() - self._timed_out[host.id] < SILENT_FOR:
            return f"{host.id} has just let a command time out"
        return ""

    def _read_seats(self, host: Instance, asked: Sequence[Instance]) -> HostReport:
        if host.id not in self._located:
            located, layout = self._find_etcd(host)
            if layout is None:
                return located
            self._located[host.id] = (located, layout)
        facts = self.run(host, Operation="read", Asked=" ".join(one for other in asked for one in other.addresses))
        report = read_report(replace(self._located[host.id][0], instance=host), facts)
        if not report.own:
            del self._located[host.id]
        return report

    def _find_etcd(self, host: Instance) -> tuple[HostReport, Layout | None]:
        """With no layout if there is no etcd to ask."""
        facts = self._send(host, Operation="locate")
        layout = read_layout(facts, self._config)
        may_be_hidden = facts.text("sockets") != "0" and facts.text("etcds") == "0"
        located = HostReport(
            instance=host,
            address=facts.text("address"),
            runs_etcd=bool(facts.text("process")) or may_be_hidden,
            advertised=[str(url) for url in layout.peer.advertised],
            problem=layout.problem or layout.not_found,
        )
        return located, layout if located.runs_etcd and not layout.problem else None

    def _send(self, host: Instance, **parameters: object) -> Facts:
        config = self._config
        common = {
            "Unit": config.unit,
            "Supervised": "true" if config.supervised else "false",
            # The script takes 0.0.0.0 for the address at which SSH has reached its host.
            "Endpoint": f"{host.address or '0.0.0.0'}:{config.client_port}",
        }
        return Facts(self._transport.run(host.id, common | parameters))


def _identity(files: TlsFiles | None) -> tuple[str, str]:
    return (files.cert, files.key) if files else ("none", "none")
