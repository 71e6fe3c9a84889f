"""Each key's last answer, and the instance that it came from.

A key can move to another host, so only the end of the host that it last answered from says that it is dead. An answer
is stored before EC2 is asked about it, and so counts even if EC2 fails.

So a key's instance is stored twice: here, and in the ledger. The answer is the source. It has a time, so that the
masters can share it and take the newest. The ledger's is a copy, which `hosts` sets from the answer before each use,
because the witnesses that all fixes share read the ledger. The ledger adds what only this master has seen: since when
the minion is silent, and when EC2 showed its instance as terminated. It alone names the host of a key that has no
answer on record, such as one that last answered the first release.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from fleetmend.core.hosts import Instance, Provider, instance_in
from fleetmend.core.ledger import Binding
from fleetmend.core.model import Json
from fleetmend.core.state import Store
from fleetmend.fixes.salt.records import Record, sheet
from fleetmend.systems.salt import KeyListing

LOOPBACK = "127.0.0.1"
KEPT_FOR = 86400
"""Seconds for which an answer is kept for the other masters' sake, though this one no longer accepts the key."""
MOST_SOURCES = 8
"""How many instances are kept for one key. The terminated ones are forgotten first, and then the oldest."""


class Answer(NamedTuple):
    """A minion's answer to a ping. Stored as a list: new fields go last, with a default."""

    at: float
    addresses: list[str]
    """Those that it reported, or once `instance` is known, that instance's own."""
    instance: str = ""
    """Empty until EC2 has shown which instance it came from."""
    exempt: bool = False
    """That instance was exempt when EC2 showed it."""
    contested: bool = False
    """Its instance is terminated, and another one that may have the key was seen at its address. That ends the proof,
    also for a later pass in which EC2 leaves the other one out, unless that one's own minion answers."""
    master: str = ""
    """The name of the master that it came through."""
    place: str = ""
    """That master's `Location.place`, which finds it after a rename."""
    sources: Mapping[str, bool] = {}
    """Every instance that the key has answered from, oldest first, and whether EC2 has shown it as terminated.
    A clone has the same key, so the end of the last one does not say that the key is dead."""

    def other_sources(self) -> list[str]:
        """The instances besides its own that may still have the key."""
        return [source for source, terminated in self.sources.items() if not terminated and source != self.instance]

    def with_sources(self, more: Mapping[str, bool]) -> "Answer":
        sources = {
            **self.sources,
            **{source: ended or self.sources.get(source, False) for source, ended in more.items()},
        }
        first_to_go = sorted(sources, key=lambda source: not sources[source])
        forgotten = first_to_go[:-MOST_SOURCES]
        return self._replace(sources={source: ended for source, ended in sources.items() if source not in forgotten})

    def likely_address(self, binding: Binding | None) -> str:
        """The one that is likely its host's own: the ledger's, or else the only one. Empty if there is none."""
        if binding and binding.address in self.addresses:
            return binding.address
        candidates = set(self.addresses) - {LOOPBACK}
        return candidates.pop() if len(candidates) == 1 else ""


def key_id(name: str, listing: KeyListing) -> str:
    """What an answer is stored under. It is the same on every master that accepts this key."""
    return f"{name} {listing.digests.get(name) or listing.keys[name]}"


def minion_of(key: str) -> str:
    """The name in a `key_id`."""
    return key.rpartition(" ")[0]


class LastAnswers:
    """The last answer that is known of each key that one master accepts, by `key_id`."""

    def __init__(self, store: Store, cluster: str) -> None:
        self._sheet = sheet(store, Record.ANSWERS, cluster)
        self._master = cluster
        self._stored: dict[str, Answer] = {}
        self._rows: Json = {}
        """As they are stored, which may be without the last fields."""

    def read(self) -> dict[str, Answer]:
        self._rows = self._sheet.read()
        self._stored = {key: Answer(*row) for key, row in self._rows.items()}
        return self._stored

    def note(self, answers: Mapping[str, list[str]], listing: KeyListing, now: float, *, place: str) -> None:
        """Stores what a ping has just brought: the addresses of each minion that answered."""
        if not answers:
            return
        # Read afresh: another master's wake-up writes here too, and a save loses to any entry that has changed.
        updated = dict(self.read())
        for name, addresses in answers.items():
            key = key_id(name, listing)
            earlier = updated.get(key)
            # An answer with no address, as in a blackout, does not undo what an earlier one showed.
            best = earlier.addresses if earlier and set(addresses) <= {LOOPBACK} else addresses
            sources = earlier.sources if earlier else {}
            updated[key] = Answer(at=now, addresses=best, master=self._master, place=place, sources=sources)
        self._save(updated)

    def update(self, by_name: Mapping[str, Answer], listing: KeyListing, now: float) -> None:
        """Stores these, and forgets the old answers of other keys. Call it after `read`.

        A key whose file is bad is not forgotten, because the file may be restored.
        """
        unusable = listing.unusable()
        kept = {
            key: answer
            for key, answer in self._stored.items()
            if now - answer.at < KEPT_FOR or minion_of(key) in unusable
        }
        self._save(kept | {key_id(name, listing): answer for name, answer in by_name.items()})

    def take_over(self, answers: Mapping[str, Answer]) -> None:
        """Adds those that were stored under an earlier name, by `key_id`. What was contested stays so."""
        merged = newest(self.read(), [answers])
        for key, answer in answers.items():
            if answer.contested and answer.at == merged[key].at:
                merged[key] = merged[key]._replace(contested=True)
        self._save(merged)

    def _save(self, answers: dict[str, Answer]) -> None:
        rows = {key: list(answer) for key, answer in answers.items()}
        self._sheet.save(self._rows, rows)
        self._rows = rows
        self._stored = answers


def newest(own: Mapping[str, Answer], others: Iterable[Mapping[str, Answer]]) -> dict[str, Answer]:
    """Each key's last answer to any master. What is contested, each master finds out for itself."""
    merged = dict(own)
    for answers in others:
        for key, answer in answers.items():
            if key not in merged:
                merged[key] = answer._replace(contested=False)
            elif _supersedes(answer, merged[key]):
                merged[key] = answer._replace(contested=False).with_sources(merged[key].sources)
            else:
                merged[key] = merged[key].with_sources(answer.sources)
    return merged


def _supersedes(answer: Answer, other: Answer) -> bool:
    """Of two copies of one answer, the one that has its instance wins."""
    if answer.at == other.at:
        return bool(answer.instance) and not other.instance
    return answer.at > other.at


def with_instances(
    answers: Mapping[str, Answer], bindings: Mapping[str, Binding], provider: Provider
) -> dict[str, Answer]:
    """The same answers by name. One that lacks its instance gets it, if EC2 shows that now."""
    lacking = {name: answer for name, answer in answers.items() if not answer.instance}

    # A host of containers reports many addresses, so the likely one is tried first, and alone.
    likely = {name: {answer.likely_address(bindings.get(name))} for name, answer in lacking.items()}
    instances = _by_address(likely, lacking, provider)

    reported = {name: set(answer.addresses) - {LOOPBACK} for name, answer in lacking.items() if name not in instances}
    untried = {name: addresses for name, addresses in reported.items() if addresses != likely[name]}
    instances |= _by_address(untried, lacking, provider)

    instances |= _by_name([name for name, addresses in reported.items() if not addresses], provider)

    completed = dict(answers)
    for name, instance in instances.items():
        answer = answers[name].with_sources({instance.id: False})
        completed[name] = answer._replace(
            addresses=[instance.address], instance=instance.id, exempt=instance.ignored, contested=False
        )
    return completed


def other_sources_shown(answers: Mapping[str, Answer], provider: Provider) -> dict[str, Instance]:
    """What EC2 shows of the instances that these keys answered from before, by id."""
    ids = {source for answer in answers.values() for source in answer.other_sources()}
    return {instance.id: instance for instance in provider.by_id(ids)}


def with_terminations(
    answers: Mapping[str, Answer], shown: Mapping[str, Instance], bindings: Mapping[str, Binding]
) -> dict[str, Answer]:
    """Notes which sources are terminated, since EC2 shows that only for an hour."""
    terminated = {instance.id for instance in shown.values() if instance.state == "terminated"}
    terminated |= {binding.instance for binding in bindings.values() if binding.terminated}
    return {
        name: answer.with_sources({source: True for source in answer.sources if source in terminated})
        for name, answer in answers.items()
    }


def _by_address(
    to_try: Mapping[str, Collection[str]], answers: Mapping[str, Answer], provider: Provider
) -> dict[str, Instance]:
    """For each minion, the one instance that held any of its addresses `to_try` when it answered."""
    holders = defaultdict(list)
    for instance in provider.by_address({address for addresses in to_try.values() for address in addresses} - {""}):
        holders[instance.address].append(instance)
    instances = {}
    for name, addresses in to_try.items():
        held_now = [holder for address in addresses for holder in holders[address]]
        held_then = [holder for holder in held_now if holder.since <= answers[name].at]
        # Overlapping networks can give one address two holders, and then only the name can tell them apart.
        candidates = [holder for holder in held_then if holder.id == instance_in(name)] or held_then
        if len(candidates) == 1:
            instances[name] = candidates[0]
    return instances


def _by_name(names: Collection[str], provider: Provider) -> dict[str, Instance]:
    """For minions that report no address: the instance in the name, if that still runs after the answer."""
    named = provider.by_id({instance_in(name) for name in names} - {""})
    running = {instance.id: instance for instance in named if instance.state == "running"}
    return {name: running[instance_in(name)] for name in names if instance_in(name) in running}
