"""Minions in a wake-up that began at NOW: `plan(answered("web"), silent("db", "running"), after=300)`."""

from typing import NamedTuple

from fleetmend.core.config import SaltMaster
from fleetmend.core.hosts import Instance
from fleetmend.core.machine import Triggers
from fleetmend.core.testimony import alive, gone, weigh
from fleetmend.core.work import Wait
from fleetmend.fixes.salt import plan as planner
from fleetmend.fixes.salt.hosts import Host
from fleetmend.fixes.salt.pings import PingRecord
from fleetmend.fixes.salt.seen import SaltSeen
from fleetmend.fixes.salt.state import State, WakeUp
from tests.unit.builders import NOW

FINGERPRINT = "0a1b2c3d"


class Minion(NamedTuple):
    """An accepted key, with what is known of its pings and its host."""

    name: str
    pings: PingRecord | None = None
    host: Host | None = None


def unpinged(name):
    return Minion(name)


def answered(name, round=1):
    return Minion(name, PingRecord(round=round, addresses=[]))


def silent(name, state=None, exempt=False, round=1, missed=9):
    """`state` is what EC2 says of its host, if that is known."""
    instance = Instance(f"i-{name}", state, tags={"fleetmend": "ignore"} if exempt else {})
    why = f"its host is {state}"
    testimony = (gone(why) if state == "terminated" else alive(why),)
    host = Host(verdict=weigh(testimony), instance=instance, id=instance.id, testimony=testimony)
    return Minion(name, PingRecord(round=round, missed=missed), host if state else None)


def under_way(phase="pinging", round=1, due=0, failed_pings=0, **fields):
    """The state of work that one request began at NOW. Its round is `due` so many seconds later."""
    wake_up = WakeUp(
        began=NOW, round=round, due=NOW + due, deadline_from=NOW, vouched_from=NOW, failed_pings=failed_pings
    )
    wait = None if phase == "acting" else Wait(what="the minions to answer", since=NOW, until=NOW + 300)
    usual = {"triggers": 1, "asked_at": NOW, "wait": wait, "step": 2, "steps": 2}
    return State(phase=phase, wake_up=wake_up, **usual | fields)


def observation(*minions, after=0, pinged=None, **facts):
    """The last ping ended `pinged` seconds into the wake-up; by default, just now. A fact may be a setting."""
    at = NOW + (after if pinged is None else pinged)
    settings = {name: facts.pop(name) for name in SaltMaster.model_fields if name in facts}
    return SaltSeen(
        now=NOW + after,
        pass_began=NOW + after,
        config=SaltMaster(local=True, **settings),
        run="this-run",
        keys={minion.name: FINGERPRINT for minion in minions},
        pings={minion.name: minion.pings._replace(at=at) for minion in minions if minion.pings},
        hosts={minion.name: minion.host for minion in minions if minion.host},
        **{"window": 3600, "triggers": Triggers(count=1)} | facts,
    )


def plan(*minions, round=1, **facts):
    return planner.plan(under_way(round=round), observation(*minions, **facts))


def steps(decision):
    return [f"{step.name} {step.target}" for step in decision.steps]
