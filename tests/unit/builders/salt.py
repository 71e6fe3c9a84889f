"""Minions in a wake-up that began at NOW: `plan(answered("web"), silent("db", "running"), after=300)`."""

from typing import NamedTuple

from fleetmend.core.hosts import Instance
from fleetmend.core.testimony import Verdict
from fleetmend.fixes.salt.hosts import Host
from fleetmend.fixes.salt.wake import Seen
from tests.unit.builders import NOW, build


class Minion(NamedTuple):
    name: str
    mark: dict | None = None
    host: Host | None = None


def unpinged(name):
    return Minion(name)


def answered(name, round=1):
    return Minion(name, {"round": round, "addresses": []})


def silent(name, state=None, exempt=False, round=1):
    """`state` is what EC2 says of its host, if that is known."""
    instance = Instance(f"i-{name}", state, tags={"fleetmend": "ignore"} if exempt else {})
    verdict = Verdict("proven" if state == "terminated" else "keep", f"its host is {state}")
    return Minion(name, {"round": round}, Host(verdict, instance, instance.id) if state else None)


def plan(*minions, after=0, round=1, rotating=False, **settings):
    state = {"asked": NOW, "began": NOW, "due": NOW, "round": round}
    seen = Seen(NOW + after, state, {minion.name: "0a1b2c3d" for minion in minions}, rotating)
    seen.marks = {minion.name: minion.mark for minion in minions if minion.mark}
    seen.hosts = {minion.name: minion.host for minion in minions if minion.host}
    return build("salt-wake", {"salt": [{"local": True} | settings]}, state).plan(seen)
