"""Finds a cluster's hosts and inspects its members. In mid-roll, what cannot be seen is noted, and raises nothing."""

from collections.abc import Sequence
from dataclasses import replace

from fleetmend.core.config import Dependant, EtcdCluster
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance, Provider
from fleetmend.fixes.etcd.seen import Absence, AbsentHost, DependantUnit, SeenCluster
from fleetmend.fixes.etcd.state import State
from fleetmend.systems.calls import each
from fleetmend.systems.etcd import Etcd, Member


class Hosts:
    """The hosts of one cluster. No command goes to an exempt one, not even an inspection."""

    def __init__(self, config: EtcdCluster, provider: Provider, etcd: Etcd) -> None:
        self._config, self._provider, self._etcd = config, provider, etcd

    def members(self) -> list[Instance]:
        if self._config.ssh:
            return _named(self._config.ssh.hosts)
        return self._provider.select(self._config.instances, self._config.host_tags)

    def existing(self, ids: Sequence[str]) -> list[Instance]:
        """As EC2 has them at this moment. Over SSH nothing can say that a host is gone, so each one exists."""
        if self._config.ssh:
            return _named(ids)
        found = self._provider.own(list(dict.fromkeys(ids))) if ids else []
        return sorted((instance for instance in found if instance.state != "terminated"), key=lambda host: host.id)

    def before_a_roll(self, seen: SeenCluster) -> SeenCluster:
        """Raises `RemoteError` if a call fails."""
        members = self.members()
        dependants = self.dependants(members)
        seen = self._with_absences(seen, members, dependants)
        if seen.blind_spot:
            return seen
        self.require_ca_files(dependants)
        return replace(seen, members=self._etcd.inspect(members, roll=""))

    def require_ca_files(self, dependants: Sequence[tuple[Instance, Dependant]]) -> None:
        """A wrong path would otherwise show only once the members have changed. Raises `RemoteError`."""
        files = [(host, entry.ca) for host, entry in dependants if entry.ca and not host.ignored]
        each(lambda file: self._etcd.require_file(*file), files)

    def in_a_roll(self, seen: SeenCluster, state: State) -> SeenCluster:
        try:
            seen, members = self._listed(seen, state)
        except RemoteError as error:
            unknown = AbsentHost(Absence.UNREACHABLE, str(error))
            return replace(seen, problem=str(error), absent=dict.fromkeys(state.hosts, unknown))
        reachable = [member for member in members if member.id not in seen.absent]
        # Each reading of ACM is an export, so it is left out while a step is only being waited for.
        only_waiting = state.pending is not None and state.pending.answer in ("done", "waiting")
        check_source = not (self._config.acm and only_waiting)
        try:
            inspected = self._etcd.inspect(reachable, state.roll, check_source=check_source)
            return replace(seen, members=inspected, sources_read=check_source)
        except RemoteError as error:
            return self._one_by_one(replace(seen, problem=str(error)), reachable, state.roll)

    def _listed(self, seen: SeenCluster, state: State) -> tuple[SeenCluster, list[Instance]]:
        try:
            members = self.members()
        except RemoteError as error:  # Also when one of `instances`, or every tagged host, is gone.
            seen = replace(seen, problem=str(error))
            members = self.existing([*state.hosts, *self._config.instances])
        try:
            dependants = self.dependants(members)
        except RemoteError as error:
            seen = replace(seen, problem=seen.problem or str(error))
            dependants = []
        others = self.existing(sorted(set(state.hosts) - {member.id for member in members}))
        unlisted = {host.id: AbsentHost(Absence.UNLISTED, f"{host.id} is not among the members") for host in others}
        seen = self._with_absences(seen, members, dependants)
        return replace(seen, absent={**seen.absent, **unlisted}), members

    def dependants(self, members: Sequence[Instance]) -> list[tuple[Instance, Dependant]]:
        """Each host with its entry. A dependant that names no hosts runs on the members."""
        found: list[tuple[Instance, Dependant]] = []
        for dependant in self._config.dependants:
            hosts = _named(dependant.hosts) or members
            if dependant.tags or dependant.instances:
                hosts = self._provider.select(dependant.instances, dependant.tags)
            found += [(host, dependant) for host in hosts]
        return found

    def _with_absences(
        self, seen: SeenCluster, members: Sequence[Instance], dependants: Sequence[tuple[Instance, Dependant]]
    ) -> SeenCluster:
        """Adds the dependants, and each host that is exempt or out of reach."""
        hosts = {host.id: host for host in members} | {host.id: host for host, _ in dependants}
        absent = {host.id: AbsentHost(Absence.EXEMPT, exemption(host)) for host in hosts.values() if host.ignored}
        for host_id, why in self._etcd.ssm.unreachable([name for name in hosts if name not in absent]).items():
            absent[host_id] = AbsentHost(Absence.UNREACHABLE, why)
        return replace(
            seen,
            absent={host.id: absent[host.id] for host in members if host.id in absent},
            dependants=[DependantUnit(host.id, entry.unit, entry.ca or "") for host, entry in dependants],
            absent_dependants={host.id: absent[host.id] for host, _ in dependants if host.id in absent},
        )

    def _one_by_one(self, seen: SeenCluster, instances: Sequence[Instance], roll: str) -> SeenCluster:
        """One host that fails must not hide the others from a roll that has to back out."""

        def inspect(instance: Instance) -> Member | AbsentHost:
            try:
                return self._etcd.inspect([instance], roll, check_source=False)[0]
            except RemoteError as error:
                return AbsentHost(Absence.UNREACHABLE, str(error))

        found = dict(zip((instance.id for instance in instances), each(inspect, instances), strict=True))
        absent = {host: answer for host, answer in found.items() if isinstance(answer, AbsentHost)}
        members = [answer for answer in found.values() if isinstance(answer, Member)]
        return replace(seen, members=members, absent={**seen.absent, **absent}, sources_read=False)


def _named(hosts: Sequence[str]) -> list[Instance]:
    """Hosts that SSH reaches. They have no tags, and each finds its own address."""
    return [Instance(host, "running") for host in sorted(set(hosts))]


def exemption(host: Instance) -> str:
    return f"{host.id} is exempt by fleetmend=ignore"
