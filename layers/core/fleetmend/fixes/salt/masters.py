"""Finds the configured Salt masters, and remembers them, so that one which EC2 leaves out is missed."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

from fleetmend.core.config import SaltMaster
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Provider
from fleetmend.core.model import Json
from fleetmend.core.remote import Transport
from fleetmend.core.state import digest
from fleetmend.fixes.salt.records import Record, cell
from fleetmend.systems.remote.local import Local
from fleetmend.systems.remote.ssh import Ssh
from fleetmend.systems.salt import MASTER_SCRIPT, KeyListing, Master

MISSED_FOR = 3600
"""Seconds for which a master counts after EC2 stopped showing it. By then, a terminated one looks the same."""
LONGEST_NAME = 63
"""Of a cluster, as `--cluster` takes it."""


class Location(NamedTuple):
    """Where one master is."""

    config: SaltMaster
    cluster: str
    """Its name in reports and in the store."""
    instance: str
    """Or its SSH host. Empty if it is local, or if its entry's masters could not be looked up."""

    @property
    def lookup_failed(self) -> bool:
        return not self.instance and not self.config.local

    @property
    def place(self) -> str:
        """What tells this master from the others, whatever the config calls it."""
        return f"{self.instance} {self.config.config_dir}"


class Connection:
    """One master, and the transport that reaches it."""

    def __init__(self, location: Location, context: Context) -> None:
        self._location = location
        self._provider = context.provider
        self.transport = _transport(location.config, context)
        self.master = Master(partial(self.transport.run, location.instance), location.config.config_dir)

    def instance(self) -> str:
        """What the transport calls the master. If `find_masters` could not find it, this raises and says why."""
        if self._location.lookup_failed:
            raise_lookup_error(self._location.config, self._provider)
        return self._location.instance

    def listing(self) -> KeyListing:
        """Raises unless the master is running."""
        for why in self.transport.unreachable([self.instance()]).values():
            raise RemoteError(why)
        listing = self.master.listing()
        if not listing.running:
            raise RemoteError("the Salt master is not answering: nothing listens on its port")
        return listing


def _transport(config: SaltMaster, context: Context) -> Transport:
    if config.ssh:
        return Ssh(MASTER_SCRIPT, config.ssh)
    return Local(MASTER_SCRIPT) if config.local else context.transport(MASTER_SCRIPT)


def is_over_ssm(config: SaltMaster) -> bool:
    """Only then is the master's own instance known."""
    return not config.local and not config.ssh


def has_ec2(config: SaltMaster, context: Context) -> bool:
    """Whether EC2 is a witness for this master's minions."""
    return is_over_ssm(config) or (bool(context.config.accounts) and not context.without_aws)


def find_masters(context: Context) -> list[Location]:
    """An entry whose masters cannot be looked up gets one location with no instance."""
    found = []
    for config in context.config.salt:
        instances = listed = list(config.ssh.hosts if config.ssh else config.instances)
        if _by_tags(config):
            with suppress(RemoteError):
                instances = [instance.id for instance in context.provider.select((), _tags(config))]
        if not instances:
            found.append(Location(config, cluster=config.name, instance=""))
        for instance in instances:
            cluster = config.name if len(listed) == 1 else _cluster_name(config.name, instance)
            found.append(Location(config, cluster=cluster, instance=instance))
    return found


def _cluster_name(entry: str, host: str) -> str:
    name = f"{entry}.{host.replace('@', '_')}"
    return name if len(name) <= LONGEST_NAME else f"{entry}.{digest(host)}"


def raise_lookup_error(config: SaltMaster, provider: Provider) -> NoReturn:
    """Looks the entry's masters up again, in order to raise the error that `find_masters` passed over."""
    provider.select((), _tags(config))
    raise RemoteError("the master could not be looked up a moment ago")


class AbsentMasters(NamedTuple):
    """The masters that were found by tags before, and are not now."""

    missing: list[str]
    """They may still have minions."""
    retired: list[str]
    """They are terminated or have lost their tags. Each is given once."""


class _KnownMaster(NamedTuple):
    """A master that was once found by tags."""

    instance: str
    missed_since: float | None = None
    """When it was first not found. None while it is found."""

    def stored(self) -> Json:
        return {field: value for field, value in self._asdict().items() if value is not None}


def absent_masters(
    cluster: str, others: Sequence[Location], context: Context, *, configured: Sequence[Location]
) -> AbsentMasters:
    """Also remembers the `others` for the next wake-up of the master `cluster`.

    A master is known by its instance and its tags, since its own name and its entry's can change.
    """
    now = context.clock()
    wanted_tags = [_tags(config) for config in context.config.salt if _by_tags(config)]
    found = {
        other.cluster: _KnownMaster(instance=other.instance)
        for other in others
        if other.instance and _by_tags(other.config)
    }
    memory = cell(context.store, Record.MASTERS, cluster)
    rows = memory.read() or {}
    known = {name: _KnownMaster(row["instance"], row.get("missed_since")) for name, row in rows.items()}
    present = {master.instance for master in configured}
    absent = {name: master for name, master in known.items() if wanted_tags and master.instance not in present}
    instances = {shown.id: shown for shown in context.provider.own([master.instance for master in absent.values()])}

    missing = {}
    for name, master in absent.items():
        since = now if master.missed_since is None else master.missed_since
        if instance := instances.get(master.instance):
            still_tagged = any(tags.items() <= instance.tags.items() for tags in wanted_tags)
            retired = instance.state == "terminated" or not still_tagged
        else:
            retired = now - since > MISSED_FOR
        if not retired:
            missing[name] = master._replace(missed_since=since)

    remembered = found | missing
    if remembered != known:
        memory.write({name: master.stored() for name, master in remembered.items()})
    return AbsentMasters(missing=sorted(missing), retired=sorted(absent.keys() - missing.keys()))


def _by_tags(config: SaltMaster) -> bool:
    return is_over_ssm(config) and not config.instances


def _tags(config: SaltMaster) -> dict[str, str]:
    return config.tags or {"fleetmend:salt": "master"}
