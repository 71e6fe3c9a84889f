"""Carries a master's records over when its name changes.

All that is stored of a master goes by its name, and that changes when its entry is renamed, or gains or loses a
second master. With its records lost, a master would know less and delete more. So it copies what every name that is
no longer configured has about its keys. The records go by the key, so it does not matter whose name that was.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import takewhile
from typing import Any

from fleetmend.core.ledger import Binding, Ledger
from fleetmend.core.model import Action, Fix, Outcome, Plan
from fleetmend.core.state import Cell, Sheet, Store, digest
from fleetmend.fixes.salt.answers import LastAnswers, minion_of
from fleetmend.fixes.salt.masters import Location
from fleetmend.fixes.salt.spec import SPEC
from fleetmend.systems.salt import KeyListing

WORK = "salt-wake/"
"""How the keys of this fix start, in the store's space `work`."""


class LeftBehind(Fix[None]):
    """Answers a run that would carry on a wake-up under a name that is no longer configured."""

    name = SPEC.name

    def __init__(self, cluster: str, run: str) -> None:
        super().__init__("salt", cluster)
        self._run = run

    def observe(self) -> None:
        return None

    def plan(self, seen: None) -> Plan:
        return Plan().refuse(
            f"No master is named {self.cluster} any more, so its wake-up cannot go on. A master that was renamed "
            f"is woken under its new name. To end this one, run: fleetmend cancel {self._run}"
        )

    def apply(self, actions: Sequence[Action]) -> Sequence[Outcome]:
        raise TypeError("work that was left behind has no steps")


def take_over_records(own: Location, masters: Sequence[Location], listing: KeyListing, store: Store) -> None:
    """Once for each earlier name, and again if that has been in use since. The originals stay."""
    _place(store, own.cluster).change(lambda _: _place_of(own))
    configured = {master.cluster for master in (own, *masters)}
    earlier = {name: work for name, work in _names_on_record(store).items() if name not in configured}
    if not earlier:
        return
    taken_over = Cell(store, "taken-over", WORK + own.cluster)
    done = taken_over.read() or {}
    names = [name for name, work in earlier.items() if done.get(name) != work]
    if not names:
        return
    minions = listing.keys.keys() | listing.unusable().keys()
    name_at = {_place_of(master): master.cluster for master in masters}
    new_names = {name: name_at.get(_place(store, name).read(), name) for name in earlier}
    for name in names:
        answers = {
            key: answer._replace(master=new_names.get(answer.master, answer.master))
            for key, answer in LastAnswers(store, name).read().items()
            if minion_of(key) in minions
        }
        LastAnswers(store, own.cluster).take_over(answers)
        _copy_restarts_and_news(store, source=name, target=own.cluster)
    _copy_bindings(store, sources=names, target=own.cluster, minions=minions)
    taken_over.write(earlier)  # Last, so that a crash has it all done again.


def _names_on_record(store: Store) -> dict[str, str]:
    """Each name that has had a wake-up, in any release, with a digest that changes when it has another."""
    items = takewhile(lambda item: item[0].startswith(WORK), store.scan("work", WORK))
    return {key.removeprefix(WORK).rpartition("/")[0]: digest(work) for key, work in items}


def _place(store: Store, name: str) -> Cell:
    """Where the master of that name was, which tells what it is called now."""
    return Cell(store, "place", WORK + name)


def _place_of(master: Location) -> str:
    return f"{master.instance} {master.config.config_dir}"


def _copy_restarts_and_news(store: Store, *, source: str, target: str) -> None:
    """Where both have a row, the later one stands. A denial has no time, so there the target's does."""
    later: dict[str, Callable[[Any, Any], Any]] = {
        "restarts": lambda own, other: max(own, other, key=lambda restart: restart["at"]),
        "silences": max,
        "denials": lambda own, other: own,
    }
    for kind, choose in later.items():
        sheet = Sheet(store, f"{kind}/{target}")
        before = sheet.read()
        rows = Sheet(store, f"{kind}/{source}").read()
        sheet.save(before, before | {key: choose(before.get(key, row), row) for key, row in rows.items()})


def _copy_bindings(store: Store, *, sources: Sequence[str], target: str, minions: Collection[str]) -> None:
    offered = defaultdict(list)
    for source in sources:
        for node, binding in Ledger(store, WORK + source).known.items():
            if minion_of(node) in minions:
                offered[node].append(binding)
    sheet = Sheet(store, f"ledger/{WORK}{target}")
    before = sheet.read()
    after = dict(before)
    for node, bindings in offered.items():
        if chosen := _safest(Binding(*before[node]) if node in before else None, bindings):
            after[node] = list(chosen)
    sheet.save(before, after)


def _safest(own: Binding | None, offered: Sequence[Binding]) -> Binding | None:
    """Bindings have no time. So the master's own stands, and others that disagree can only exempt."""
    exempt = [binding for binding in offered if binding.tagged]
    if own:
        return own._replace(tagged=own.tagged or any(binding.instance == own.instance for binding in exempt))
    if exempt:
        return exempt[0]
    return offered[0] if len({binding.instance for binding in offered}) == 1 else None
