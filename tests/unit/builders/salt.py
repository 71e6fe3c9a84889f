"""Minions in a wake-up that began at NOW: `plan(answered("web"), silent("db", "running"), after=300)`."""

from typing import NamedTuple

from fleetmend.core.hosts import Instance
from fleetmend.core.testimony import alive, gone, weigh
from fleetmend.fixes.salt.hosts import Host
from fleetmend.fixes.salt.seen import Seen
from tests.unit.builders import NOW, build


class Minion(NamedTuple):
    name: str
    mark: dict | None = None
    host: Host | None = None


def unpinged(name):
    return Minion(name)


def answered(name, round=1):
    return Minion(name, {"round": round, "addresses": []})


def silent(name, state=None, exempt=False, round=1, missed=9):
    """`state` is what EC2 says of its host, if that is known."""
    instance = Instance(f"i-{name}", state, tags={"fleetmend": "ignore"} if exempt else {})
    testimony = ((gone if state == "terminated" else alive)(f"its host is {state}"),)
    host = Host(weigh(testimony), instance, instance.id, testimony)
    return Minion(name, {"round": round, "missed": missed}, host if state else None)


def plan(*minions, after=0, round=1, rotating=False, pinged=None, **settings):
    """The last ping ended `pinged` seconds into the wake-up; by default, just now."""
    at = NOW + (after if pinged is None else pinged)
    state = {"asked": NOW, "began": NOW, "due": NOW, "round": round}
    seen = Seen(NOW + after, state, {minion.name: "0a1b2c3d" for minion in minions}, rotating)
    seen.marks = {minion.name: minion.mark | {"at": at} for minion in minions if minion.mark}
    seen.hosts = {minion.name: minion.host for minion in minions if minion.host}
    return build("salt-wake", {"salt": [{"local": True} | settings]}, state).plan(seen)
