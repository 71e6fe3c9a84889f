"""Turns any number of EC2's termination events into few wake-ups.

A wake-up pings every minion, and each request starts it again, so a termination does not ask for one at once. It leaves
a note. One run at a time *gathers* the notes, and goes on as a wake-up of the masters that have lost a minion's host.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fleetmend.core.context import Context
from fleetmend.core.ledger import Ledger
from fleetmend.core.model import Action, Fix, Outcome, Plan, Request
from fleetmend.core.state import Cell, Lease, Store, pack
from fleetmend.core.work import Key, read_work
from fleetmend.fixes.salt.masters import find_masters
from fleetmend.fixes.salt.records import PREFIX
from fleetmend.fixes.salt.spec import SPEC, TERMINATED
from fleetmend.fixes.salt.state import State

NOTES = "terminated"
"""The space of the store that has an item for each instance."""
PATIENCE = 3600
"""Seconds for which a run waits for other wake-ups to end. EC2 shows a terminated instance for about as long."""
LOOK_AGAIN = 30
SLACK = 120
"""Seconds by which the gathering run may be late before another takes over."""
KEPT_FOR = 30 * 86400


class Gathering(NamedTuple):
    """What the store has about a run that gathers."""

    since: float
    masters: list[str] | None = None
    """Those that it wakes. None until it has chosen."""


class Standing(NamedTuple):
    """Where one termination's run stands after a pass."""

    why: str = ""
    wait: int = 0


def run_that_wakes(master: str, store: Store) -> str | None:
    """The run that began the master's unfinished work, if it has any."""
    key = Key(SPEC.name, master, "")
    stored = Cell(store, "work", str(key)).read()
    work = None if stored is None else read_work(key, stored, State)
    return work.run if work and not work.ended else None


class Terminations(Fix[Standing]):
    """A termination event's run, until it has chosen its masters. It changes nothing but the store.

    Only one of its two leases keeps anybody out. The engine holds every fix's `lease` for one pass, and makes others
    wait for it. Of 500 events none is to wait, so each run names its own. `_turn` is the right to gather. It lasts
    from pass to pass, and a run that finds it taken leaves its note and ends.
    """

    name = SPEC.name

    def __init__(self, context: Context, request: Request) -> None:
        super().__init__("salt", cluster="")
        self.lease = f"run/{context.run_id}"
        self._context = context
        self._request = request
        self._settings = [config for config in context.config.salt if config.delete_keys]
        self._own = Cell(context.store, "gathering", context.run_id)
        self._turn = Lease(context.store, "salt-terminations", context.clock, owner=context.run_id)

    def chosen(self) -> list[str] | None:
        """The masters that an earlier pass of this run has chosen to wake. None until then."""
        gathering = self._gathering() if self._settings else None
        return gathering.masters if gathering else None

    def observe(self) -> Standing:
        if not self._settings or self._request.mode == "plan":
            return Standing()
        now = self._context.clock()
        gathering = self._gathering()
        if gathering is None:
            self._context.store.put(NOTES, self._request.extra[TERMINATED], pack(True), now + PATIENCE)
        settle = max(config.settle for config in self._settings)
        if not self._turn.take(now + max(settle, LOOK_AGAIN) + SLACK):
            return Standing("another run gathers the terminations")
        if gathering is None:
            self._own.write(Gathering(since=now), now + KEPT_FOR)
            return Standing("further terminations are waited for", wait=max(1, math.ceil(settle)))
        return self._choose(gathering, now)

    def plan(self, seen: Standing) -> Plan:
        return Plan().wait(seen.wait, seen.why) if seen.wait else Plan(message=seen.why)

    def apply(self, actions: Sequence[Action]) -> Sequence[Outcome]:
        raise TypeError("a termination has no steps of its own")

    def _choose(self, gathering: Gathering, now: float) -> Standing:
        store = self._context.store
        masters = [master.cluster for master in find_masters(self._context) if master.config.delete_keys]
        busy = [master for master in masters if run_that_wakes(master, store) is not None]
        if busy and now - gathering.since < PATIENCE:
            return Standing(f"the terminations wait for the wake-up of {busy[0]} to end", wait=LOOK_AGAIN)
        # Before the notes are read: a termination that comes after that must find that nobody gathers.
        self._turn.release()
        if busy:
            return Standing(f"the wake-up of {busy[0]} has not ended in an hour; the terminations are left to a sweep")
        notes = dict(store.scan(NOTES))
        bereft = [master for master in masters if notes.keys() & self._hosts_of(master)]
        if bereft:
            self._own.write(gathering._replace(masters=bereft), now + KEPT_FOR)
        for instance, note in notes.items():
            store.swap(NOTES, instance, note, None)
        if not bereft:
            return Standing("no minion is known to have run on the terminated instances")
        return Standing("a minion's host was terminated, so a wake-up follows", wait=1)

    def _gathering(self) -> Gathering | None:
        stored = self._own.read()
        return None if stored is None else Gathering(*stored)

    def _hosts_of(self, master: str) -> set[str]:
        return {binding.instance for binding in Ledger(self._context.store, PREFIX + master).known.values()}
