"""Carries a master's records over when its name changes. `records` lists them.

A name changes when its entry is renamed, or gains or loses a second master. With its records lost, a master would know
less and delete more. So it copies what every *earlier name* has about its keys. Those rows go by the key, so it does
not matter whose name that was.

An earlier name is one that is no longer configured. A name that passes to another master stays configured, so its
records are first set aside under a name that no config can have.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from fleetmend.core.ledger import Binding, Ledger
from fleetmend.core.state import Store, digest, unpack
from fleetmend.fixes.salt.answers import LastAnswers, minion_of
from fleetmend.fixes.salt.masters import Location
from fleetmend.fixes.salt.records import ABOUT_MINIONS, PREFIX, Record, cell, pings_through, sheet
from fleetmend.systems.salt import KeyListing


class _Name(NamedTuple):
    """What the store has about a name itself."""

    place: str = ""
    """Where its master was. The first release did not store that."""
    version: str = ""
    """It changes when the name has had another wake-up."""


def take_over_records(own: Location, masters: Sequence[Location], listing: KeyListing, store: Store) -> None:
    """Call it before a wake-up changes any record. The originals stay.

    So that a wake-up does not copy everything again, the store notes which names and keys this master has dealt with.
    A name that is new, or has been in use since, gives all that it has. The others give only the rows of new keys.
    """
    configured = {master.cluster: master for master in (*masters, own)}
    on_record = _claim_names(store, configured.values())
    earlier = {name: known for name, known in on_record.items() if name not in configured}
    if not earlier:
        return

    names_done = cell(store, Record.TAKEN_OVER, own.cluster)
    names_before = names_done.read() or {}
    names = {name: digest([known.version, own.place]) for name, known in earlier.items()}
    new_names = [name for name in names if names_before.get(name) != names[name]]

    keys_done = sheet(store, Record.TAKEN_OVER, own.cluster)
    keys_before = keys_done.read()
    keys = dict.fromkeys(listing.unusable(), "") | listing.keys
    new_keys = {minion for minion in keys if keys_before.get(minion) != keys[minion]}

    # The minions whose rows are due, by earlier name.
    due: dict[str, Collection[str]] = dict.fromkeys(earlier, new_keys) if new_keys else {}
    due |= dict.fromkeys(new_names, keys)
    for name, minions in due.items():
        _copy_answers(store, source=name, target=own.cluster, minions=minions)
    _copy_bindings(store, sources=due, target=own.cluster)
    for name in new_names:
        _copy_restarts_and_news(store, source=name, target=own.cluster)
        if earlier[name].place == own.place:
            _copy_masters(store, source=name, target=own.cluster)

    # Last, so that a crash has it all done again.
    keys_done.save(keys_before, keys)
    if new_names:
        names_done.write(names)


def _claim_names(store: Store, masters: Collection[Location]) -> dict[str, _Name]:
    """Stores where each of these masters is, and returns every name on record.

    Whichever master wakes first does so for all, since it may be the one that has given a name up.
    """
    on_record = _names_on_record(store)
    moved = [
        master
        for master in masters
        if not master.lookup_failed and on_record.get(master.cluster, _Name()).place != master.place
    ]
    for master in moved:
        if before := on_record.get(master.cluster):
            _set_aside(store, master.cluster, before)
        if before and before.place:
            _forget_pings(store, master.cluster, on_record)
        cell(store, Record.PLACE, master.cluster).write(_Name(master.place))
    return _names_on_record(store) if moved else on_record


def _names_on_record(store: Store) -> dict[str, _Name]:
    """Each name that has had a place, or a wake-up in any release."""
    names = {key.removeprefix(PREFIX): _Name(*unpack(raw)) for key, raw in store.scan(Record.PLACE.value)}
    for key, work in takewhile(lambda item: item[0].startswith(PREFIX), store.scan("work", PREFIX)):
        name = key.removeprefix(PREFIX).rpartition("/")[0]
        names[name] = names.get(name, _Name())._replace(version=digest(work))
    return names


def _set_aside(store: Store, name: str, before: _Name) -> None:
    """The name's next master would drop the rows of every key that it does not accept."""
    aside = f"{name}~{digest(before.place)}"
    rows = {record: sheet(store, record, name).read() for record in ABOUT_MINIONS}
    if not any(rows.values()):
        return
    for record in ABOUT_MINIONS:
        target = sheet(store, record, aside)
        stored = target.read()
        target.save(stored, stored | rows[record])
    _copy_masters(store, source=name, target=aside)
    cell(store, Record.PLACE, aside).write(before)


def _forget_pings(store: Store, name: str, all_names: Collection[str]) -> None:
    """A wake-up that is under way must not take one master's missed pings for another's."""
    through_it = [pings_through(store, asking, other=name) for asking in all_names]
    for pings in (sheet(store, Record.PINGS, name), *through_it):
        pings.save(pings.read(), {})


def _copy_answers(store: Store, *, source: str, target: str, minions: Collection[str]) -> None:
    answers = {key: answer for key, answer in LastAnswers(store, source).read().items() if minion_of(key) in minions}
    if answers:
        LastAnswers(store, target).take_over(answers)


def _copy_masters(store: Store, *, source: str, target: str) -> None:
    if known := cell(store, Record.MASTERS, source).read():
        cell(store, Record.MASTERS, target).change(lambda own: (own or {}) | known)


def _copy_restarts_and_news(store: Store, *, source: str, target: str) -> None:
    """Where both have a row, the later one stands. A denial has no time, so there the target's does."""
    later: dict[Record, Callable[[Any, Any], Any]] = {
        Record.RESTARTS: lambda own, other: max(own, other, key=lambda restart: restart["at"]),
        Record.SILENCES: max,
        Record.DENIALS: lambda own, other: own,
    }
    for record, choose in later.items():
        own = sheet(store, record, target)
        before = own.read()
        rows = sheet(store, record, source).read()
        own.save(before, before | {key: choose(before.get(key, row), row) for key, row in rows.items()})


def _copy_bindings(store: Store, *, sources: Mapping[str, Collection[str]], target: str) -> None:
    """`sources` has the minions to copy from each name."""
    offered = defaultdict(list)
    for source, minions in sources.items():
        for node, binding in Ledger(store, PREFIX + source).known.items():
            if minion_of(node) in minions:
                offered[node].append(binding)
    if not offered:
        return
    own = sheet(store, Record.LEDGER, target)
    before = own.read()
    after = dict(before)
    for node, bindings in offered.items():
        if chosen := _safest(Binding(*before[node]) if node in before else None, bindings):
            after[node] = list(chosen)
    own.save(before, after)


def _safest(own: Binding | None, offered: Sequence[Binding]) -> Binding | None:
    """Which binding of a key to keep. None has a time, so the choice is the one that can delete least.

    - The master's own stands. An earlier name can only add that the same instance is exempt.
    - Otherwise an exempt one is taken, since it keeps the key.
    - Otherwise one is taken only if all name the same instance.
    """
    exempt = [binding for binding in offered if binding.tagged]
    if own:
        is_exempt = own.tagged or any(binding.instance == own.instance for binding in exempt)
        return own._replace(tagged=is_exempt)
    if exempt:
        return exempt[0]
    all_agree = len({binding.instance for binding in offered}) == 1
    return offered[0] if all_agree else None
