"""Finds the configured Salt masters, and remembers them, so that one which EC2 leaves out is missed."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from fleetmend.core.config import SaltMaster
from fleetmend.core.context import Context
from fleetmend.core.errors import RemoteError
from fleetmend.core.model import Json
from fleetmend.core.state import Cell
from fleetmend.systems.salt import MASTER_SCRIPT, Listing, Master, run_here

MISSED_FOR = 3600
"""Seconds for which a master counts after EC2 stopped showing it. By then, a terminated one looks the same."""


class Location(NamedTuple):
    """Where one master is."""

    config: SaltMaster
    cluster: str
    """Its name in reports and in the store."""
    instance: str
    """Empty if it is local, or if its entry's masters could not be looked up."""


class Connection:
    """The way to one master."""

    def __init__(self, location: Location, context: Context) -> None:
        self._location, self._context = location, context
        self.ssm = context.transport(MASTER_SCRIPT)
        run = run_here if location.config.local else partial(self.ssm.run, location.instance)
        self.master = Master(run, location.config.config_dir)

    def instance(self) -> str:
        """If `find_masters` could not find it, this says why."""
        if not self._location.instance:
            self._context.provider.select((), _tags(self._location.config))
            raise RemoteError("the master could not be looked up a moment ago")
        return self._location.instance

    def listing(self) -> Listing:
        """Raises unless the master is running."""
        if not self._location.config.local and self.ssm.offline([self.instance()]):
            raise RemoteError(f"the SSM agent of the master {self._location.instance} is not online")
        listing = self.master.keys()
        if not listing.running:
            raise RemoteError("the Salt master is not answering: nothing listens on its port")
        return listing


def find_masters(context: Context) -> list[Location]:
    """An entry whose masters cannot be looked up gets one location with no instance."""
    found = []
    for config in context.config.salt:
        instances = list(config.instances)
        if _by_tags(config):
            with suppress(RemoteError):
                instances = [instance.id for instance in context.provider.select((), _tags(config))]
        for instance in instances or [""]:
            cluster = f"{config.name}.{instance}" if instance and len(config.instances) != 1 else config.name
            found.append(Location(config, cluster, instance))
    return found


class Absent(NamedTuple):
    """The masters that were found by tags before, and are not now."""

    missing: list[str]
    """They may still have minions."""
    retired: list[str]
    """They are terminated or have lost their tags. Each is given once."""


def absent_masters(cluster: str, others: Sequence[Location], context: Context) -> Absent:
    """Also remembers the `others` for the next wake-up of the master `cluster`."""
    memory, now = Cell(context.store, "masters", f"salt-wake/{cluster}"), context.clock()
    tags = {config.name: _tags(config) for config in context.config.salt if _by_tags(config)}
    found: Json = {
        other.cluster: {"entry": other.config.name, "instance": other.instance}
        for other in others
        if other.instance and other.config.name in tags
    }
    known: Json = memory.read() or {}
    lost = {name: was for name, was in known.items() if name not in found and was["entry"] in tags}
    shown = {instance.id: instance for instance in context.provider.own([was["instance"] for was in lost.values()])}
    missing = {}
    for name, was in lost.items():
        instance, since = shown.get(was["instance"]), was.get("missed_since", now)
        if instance:
            retired = instance.state == "terminated" or not tags[was["entry"]].items() <= instance.tags.items()
        else:
            retired = now - since > MISSED_FOR
        if not retired:
            missing[name] = was | {"missed_since": since}
    if found | missing != known:
        memory.write(found | missing)
    return Absent(missing=sorted(missing), retired=sorted(lost.keys() - missing.keys()))


def _by_tags(config: SaltMaster) -> bool:
    return not config.local and not config.instances


def _tags(config: SaltMaster) -> dict[str, str]:
    return config.tags or {"fleetmend:salt": "master"}
