"""Reads what salt-wake plans from: the master's keys, the marks of the pings, the other masters, and EC2."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleetmend.core.context import Context
from fleetmend.core.errors import FleetmendError, RemoteError
from fleetmend.core.ledger import Ledger
from fleetmend.core.state import Sheet
from fleetmend.fixes.salt.answers import Answer, AnswerBook, label, newest, placed
from fleetmend.fixes.salt.hosts import bindings_of, displaced, silent_hosts
from fleetmend.fixes.salt.masters import Location, absent_masters, find_masters
from fleetmend.fixes.salt.pings import NOT_PINGED, Pinger
from fleetmend.fixes.salt.restarts import restarts_of
from fleetmend.fixes.salt.seen import RollCall
from fleetmend.fixes.salt.state import State, WakeUp
from fleetmend.fixes.salt.verdicts import deadline_of


class Lookout:
    """Looks for one master. It keeps the answers and the ledger up to date, and never touches the workflow's state."""

    def __init__(self, location: Location, masters: Sequence[Location] | None, context: Context) -> None:
        self.own = Pinger(location, Sheet(context.store, f"pings/{location.cluster}"), context)
        self.siblings: dict[str, Pinger] = {}
        """The other masters that the last look found, if any minion was silent."""
        self._config, self._cluster = location.config, location.cluster
        self._masters, self._context = masters, context

    def look(self, state: State | None, seen: RollCall) -> RollCall:
        """Adds to `seen` as much as the next step can depend on."""
        goes_on = state and not seen.preview and not state.starts_again(seen.triggers.count)
        wake_up = state.wake_up if state and goes_on else None
        if not seen.preview and not seen.has_come(wake_up.due if wake_up else seen.settled_at):
            return seen
        try:
            listing = self.own.list_keys()
        except RemoteError as error:
            return replace(seen, outage=str(error))
        seen = replace(seen, keys=listing.keys, rotating=listing.rotating, bad_keys=listing.bad_keys)
        if wake_up is None:
            return seen
        seen = replace(seen, marks=self.own.marks(wake_up.began, seen.keys))
        all_were_pinged = seen.marks and all(name in seen.marks for name in seen.keys)
        return self._after_a_round(wake_up, seen) if all_were_pinged else seen

    def _after_a_round(self, wake_up: WakeUp, seen: RollCall) -> RollCall:
        others = self._other_masters()
        seen, books = self._with_siblings(wake_up, seen, others)
        try:
            absent = absent_masters(self._cluster, others, self._context)
            missing = dict.fromkeys(absent.missing, "EC2 no longer lists it, and has not shown that it is retired")
            seen = replace(seen, unheard={**missing, **seen.unheard})
            books += [AnswerBook(self._context.store, master).read() for master in absent.missing + absent.retired]
            return self._with_hosts(wake_up, seen, books)
        except FleetmendError as error:  # The pings do not need EC2.
            return replace(seen, problem=f"the silent minions' hosts are unknown: {error}")

    def _other_masters(self) -> list[Location]:
        """Any master may accept this one's keys. Those of other entries matter only where something is at stake."""
        masters = find_masters(self._context) if self._masters is None else self._masters
        at_stake = self._config.delete_keys or self._config.restart_minions
        others = [master for master in masters if master.cluster != self._cluster]
        return [master for master in others if at_stake or master.config.name == self._config.name]

    def _with_siblings(
        self, wake_up: WakeUp, seen: RollCall, others: Sequence[Location]
    ) -> tuple[RollCall, list[dict[str, Answer]]]:
        """Reads only the store. Also returns the answers that each sibling has on record."""
        store, siblings, elsewhere, books = self._context.store, {}, {}, []
        restarted = restarts_of(store, self._cluster)
        restarts = list(restarted.values())
        labels = {name: label(name, self.own.listing) for name in seen.keys if not seen.answered(name)}
        for other in others if labels else ():
            sibling = Pinger(other, Sheet(store, f"pings/{self._cluster}/{other.cluster}"), self._context)
            self.siblings[other.cluster] = sibling
            marks, book = sibling.marks(wake_up.began, seen.keys), sibling.answers.read()
            if other.cluster not in wake_up.unheard:
                siblings[other.cluster] = marks
            for name, key in labels.items():
                if marks.get(name, NOT_PINGED).answered or (key in book and book[key].at > wake_up.began):
                    elsewhere[name] = other.cluster
            books.append(book)
            restarts += restarts_of(store, other.cluster).values()
        hosts = {restart.host for restart in restarts if seen.now - restart.at < seen.window}
        seen = replace(seen, siblings=siblings, unheard=wake_up.unheard, elsewhere=elsewhere)
        return replace(seen, restarted=restarted, restarted_hosts=hosts), books

    def _with_hosts(self, wake_up: WakeUp, seen: RollCall, books: Sequence[Mapping[str, Answer]]) -> RollCall:
        listing, ledger = self.own.listing, Ledger(self._context.store, f"salt-wake/{self._cluster}")
        pooled = newest(self.own.answers.read(), books)
        last = {name: pooled[key] for name in seen.keys if (key := label(name, listing)) in pooled}
        last = placed(last, bindings_of(seen.keys, ledger), self._context.provider)
        self.own.answers.update(last, listing, seen.now)
        answers = {name: last[name].addresses if name in last else [] for name in seen.elsewhere}
        answers |= {name: mark.addresses for name, mark in seen.marks.items() if mark.addresses is not None}
        deleting = self._config.delete_keys and seen.now >= deadline_of(wake_up, seen)
        hosts = silent_hosts(seen.keys, answers, ledger, self._context, last=last, deleting=deleting)
        if contested := [name for name, host in hosts.items() if host.contested and name in last]:
            last |= {name: last[name]._replace(contested=True) for name in contested}
            self.own.answers.update(last, listing, seen.now)
        seen = replace(seen, hosts=hosts, displaced=displaced(hosts, last, pooled))
        return replace(seen, deaf=self._behind_deaf_masters(wake_up, seen, last, pooled))

    def _behind_deaf_masters(
        self, wake_up: WakeUp, seen: RollCall, last: Mapping[str, Answer], pooled: Mapping[str, Answer]
    ) -> dict[str, str]:
        """A master whose publisher hangs takes every ping and hears nothing. One answer vouches for it."""
        hearing = {answer.master for answer in pooled.values() if answer.at >= wake_up.vouched_from}
        if any(map(seen.answered, seen.keys)):
            hearing.add(self._cluster)
        masters, deaf = {self._cluster, *self.siblings}, {}
        for name in seen.hosts:
            its_master = last[name].master if name in last else ""
            if its_master in masters and its_master not in hearing:
                deaf[name] = its_master
            elif not hearing:
                deaf[name] = self._cluster
        return deaf
