"""Reads what salt-wake plans from: the master's keys, the records of the pings, the other masters, and EC2."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fleetmend.core.context import Context
from fleetmend.core.errors import FleetmendError, RemoteError
from fleetmend.core.ledger import Ledger
from fleetmend.fixes.salt.answers import Answer, LastAnswers, key_id, newest
from fleetmend.fixes.salt.hosts import bindings_of, replacements, silent_hosts
from fleetmend.fixes.salt.masters import Location, absent_masters, find_masters, has_ec2
from fleetmend.fixes.salt.names import take_over_records
from fleetmend.fixes.salt.pings import NOT_PINGED, Pinger, PingRecord
from fleetmend.fixes.salt.placing import other_sources_shown, with_instances, with_terminations
from fleetmend.fixes.salt.records import PREFIX, Record, pings_through, sheet
from fleetmend.fixes.salt.restarts import LastRestart, restarts_of
from fleetmend.fixes.salt.seen import SaltSeen
from fleetmend.fixes.salt.state import State, WakeUp
from fleetmend.fixes.salt.told import NEVER, Told
from fleetmend.fixes.salt.verdicts import deadline_of


class _OtherMaster(NamedTuple):
    """What the store has about another master."""

    cluster: str
    pings: Mapping[str, PingRecord]
    """Those that this wake-up has sent through it."""
    answers: Mapping[str, Answer]
    """By `key_id`. They include those to its own wake-ups."""
    restarts: Mapping[str, LastRestart]


class Observer:
    """Looks for one master. It keeps the answers and the ledger up to date, and never touches the workflow's state."""

    def __init__(self, location: Location, masters: Sequence[Location] | None, context: Context) -> None:
        self.own = Pinger(location, sheet(context.store, Record.PINGS, location.cluster), context)
        self.others: dict[str, Pinger] = {}
        """The other masters that the last look found, if any minion was silent."""
        self._location = location
        self._name_at = {location.place: location.cluster}
        """What this master and the `others` are called now, by their place."""
        self._config = location.config
        self._cluster = location.cluster
        self._masters = masters
        self._context = context

    def look(self, state: State | None, seen: SaltSeen) -> SaltSeen:
        """Adds to `seen` as much as the next step can depend on."""
        wake_up = _wake_up_that_goes_on(state, seen)
        next_round = wake_up.due if wake_up else seen.settled_at
        if not seen.preview and not seen.is_due(next_round):
            return seen
        try:
            listing = self.own.list_keys()
        except RemoteError as error:
            return replace(seen, outage=str(error))
        seen = replace(
            seen, keys=listing.keys, rotating=listing.rotating, bad_keys=listing.bad_keys, denied=listing.denied
        )
        if not seen.preview:
            take_over_records(self._location, self._all_masters(), listing, self._context.store)
        if wake_up is None:
            return seen
        seen = replace(seen, pings=self.own.records(wake_up.began, seen.keys))
        all_were_pinged = seen.pings and all(name in seen.pings for name in seen.keys)
        return self._after_a_round(wake_up, seen) if all_were_pinged else seen

    def _after_a_round(self, wake_up: WakeUp, seen: SaltSeen) -> SaltSeen:
        store = self._context.store
        masters = self._all_masters()
        locations = self._other_masters(masters)
        seen = replace(seen, restarted=restarts_of(store, self._cluster), unheard=wake_up.unheard)
        others = [self._read_other_master(location, wake_up, seen) for location in locations] if seen.silent() else []
        seen = self._with_other_masters(wake_up, seen, others)
        their_answers = [other.answers for other in others]
        all_answers = newest(self.own.answers.read(), their_answers)
        seen = self._with_what_was_told(seen, all_answers)
        if not has_ec2(self._config, self._context):
            self.own.answers.update(self._by_name(all_answers), self.own.listing, seen.now)
            return replace(seen, without_ec2=True)
        try:
            absent = absent_masters(self._cluster, locations, self._context, configured=[self._location, *masters])
            missing = dict.fromkeys(absent.missing, "EC2 no longer lists it, and has not shown that it is retired")
            seen = replace(seen, unheard={**missing, **seen.unheard})
            left_behind = [LastAnswers(store, master).read() for master in absent.missing + absent.retired]
            return self._with_hosts(wake_up, seen, newest(all_answers, left_behind))
        except FleetmendError as error:  # The pings do not need EC2.
            return replace(seen, problem=f"the silent minions' hosts are unknown: {error}")

    def _all_masters(self) -> Sequence[Location]:
        return find_masters(self._context) if self._masters is None else self._masters

    def _other_masters(self, masters: Sequence[Location]) -> list[Location]:
        """Any master may accept this one's keys. Those of other entries matter only where something is at stake."""
        at_stake = self._config.delete_keys or self._config.restart_minions
        others = [master for master in masters if master.cluster != self._cluster]
        return [master for master in others if at_stake or master.config.name == self._config.name]

    def _read_other_master(self, location: Location, wake_up: WakeUp, seen: SaltSeen) -> _OtherMaster:
        """Reads only the store. Asking that master is a step, for which this keeps its pinger."""
        store = self._context.store
        pinger = Pinger(location, pings_through(store, self._cluster, other=location.cluster), self._context)
        self.others[location.cluster] = pinger
        self._name_at.setdefault(location.place, location.cluster)
        return _OtherMaster(
            cluster=location.cluster,
            pings=pinger.records(wake_up.began, seen.keys),
            answers=pinger.answers.read(),
            restarts=restarts_of(store, location.cluster),
        )

    def _with_other_masters(self, wake_up: WakeUp, seen: SaltSeen, others: Sequence[_OtherMaster]) -> SaltSeen:
        silent = {name: key_id(name, self.own.listing) for name in seen.silent()}
        answered_elsewhere = {}
        restarts = list(seen.restarted.values())
        for other in others:
            restarts += other.restarts.values()
            for name, key in silent.items():
                answered_our_ping = other.pings.get(name, NOT_PINGED).answered
                answered_any_since = key in other.answers and other.answers[key].at > wake_up.began
                if answered_our_ping or answered_any_since:
                    answered_elsewhere[name] = other.cluster
        return replace(
            seen,
            pings_elsewhere={other.cluster: other.pings for other in others if other.cluster not in wake_up.unheard},
            answered_elsewhere=answered_elsewhere,
            restarted_hosts={restart.host for restart in restarts if seen.now - restart.at < seen.window},
        )

    def _with_what_was_told(self, seen: SaltSeen, all_answers: Mapping[str, Answer]) -> SaltSeen:
        """A silence is news once, whichever master's wake-up finds it first."""
        last_answers = self._by_name(all_answers)
        unheard = [name for name in seen.silent() if name not in seen.answered_elsewhere]
        last_heard = {name: last_answers[name].at if name in last_answers else NEVER for name in unheard}
        own, *others = (Told(self._context.store, master, self.own.listing) for master in (self._cluster, *self.others))
        told = {name for master in (own, *others) for name in master.silent(last_heard)}
        return replace(seen, last_heard=last_heard, silence_told=told, denial_told=own.denied())

    def _by_name(self, all_answers: Mapping[str, Answer]) -> dict[str, Answer]:
        """Those of the keys that this master accepts."""
        listing = self.own.listing
        return {name: all_answers[key] for name in listing.keys if (key := key_id(name, listing)) in all_answers}

    def _with_hosts(self, wake_up: WakeUp, seen: SaltSeen, all_answers: Mapping[str, Answer]) -> SaltSeen:
        """`all_answers` has every key of every master, by `key_id`. `last_answers` has this master's, by name."""
        listing = self.own.listing
        ledger = Ledger(self._context.store, PREFIX + self._cluster)
        last_answers = self._by_name(all_answers)
        bindings = bindings_of(seen.keys, ledger)
        last_answers = with_instances(last_answers, bindings, self._context.provider)
        self.own.answers.update(last_answers, listing, seen.now)  # Before EC2 is asked again, which may fail.
        other_sources = other_sources_shown(last_answers, self._context.provider)
        last_answers = with_terminations(last_answers, other_sources, bindings)
        self.own.answers.update(last_answers, listing, seen.now)

        hosts = silent_hosts(
            keys=seen.keys,
            answers=_answers_in_this_wake_up(seen, last_answers),
            ledger=ledger,
            context=self._context,
            last_answers=last_answers,
            other_sources=other_sources,
            deleting=self._config.delete_keys and seen.now >= deadline_of(wake_up, seen),
        )
        if contested := [name for name, host in hosts.items() if host.contested and name in last_answers]:
            last_answers |= {name: last_answers[name]._replace(contested=True) for name in contested}
            self.own.answers.update(last_answers, listing, seen.now)

        hearing = self._masters_that_hear(wake_up, seen, all_answers)
        return replace(
            seen,
            hosts=hosts,
            replaced_by=replacements(hosts, last_answers=last_answers, all_answers=all_answers),
            deaf_master_of=self._deaf_masters(silent=list(hosts), last_answers=last_answers, hearing=hearing),
        )

    def _masters_that_hear(self, wake_up: WakeUp, seen: SaltSeen, all_answers: Mapping[str, Answer]) -> set[str]:
        """A master whose publisher hangs takes every ping and hears nothing. One answer vouches for it."""
        hearing = {answer.master for answer in all_answers.values() if answer.at >= wake_up.vouched_from}
        if any(map(seen.answered, seen.keys)):
            hearing.add(self._cluster)
        return hearing

    def _deaf_masters(
        self, *, silent: Sequence[str], last_answers: Mapping[str, Answer], hearing: set[str]
    ) -> dict[str, str]:
        """For each silent minion, the master that it last answered, if that is deaf. If all are, at least this one."""
        masters = {self._cluster, *self.others}
        deaf_master_of = {}
        for name in silent:
            answer = last_answers.get(name)
            its_master = self._name_at.get(answer.place, answer.master) if answer else ""
            if its_master in masters and its_master not in hearing:
                deaf_master_of[name] = its_master
            elif not hearing:
                deaf_master_of[name] = self._cluster
        return deaf_master_of


def _wake_up_that_goes_on(state: State | None, seen: SaltSeen) -> WakeUp | None:
    """None if this pass plans a new one, for which no ping so far counts."""
    if state is None or seen.preview or state.starts_again(seen.triggers.count):
        return None
    return state.wake_up


def _answers_in_this_wake_up(seen: SaltSeen, last_answers: Mapping[str, Answer]) -> dict[str, list[str]]:
    """The addresses of each minion that has answered any master."""
    elsewhere = {name: last_answers[name].addresses if name in last_answers else [] for name in seen.answered_elsewhere}
    here = {name: record.addresses for name, record in seen.pings.items() if record.addresses is not None}
    return elsewhere | here
