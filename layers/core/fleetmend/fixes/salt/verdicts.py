"""Whether a silent minion's key may go, and whether it may be restarted: the testimony for each, weighed."""

import math
from collections.abc import Iterator

from fleetmend.core.testimony import Testimony, Verdict, alive, gone, unheard, unknown, weigh
from fleetmend.core.witness import EXEMPT
from fleetmend.fixes.salt.hosts import Host
from fleetmend.fixes.salt.pings import NOT_PINGED, PingRecord
from fleetmend.fixes.salt.seen import SaltSeen
from fleetmend.fixes.salt.state import WakeUp

LEAST_PINGS = 3
"""How many pings a minion must miss on each master, if the deadline has room for them."""
FRESH = 300
"""Seconds for which a missed ping counts, besides the time that its round may take."""
BATCH_TIME = 30
"""Seconds that each batch of a round may take."""


def deadline_of(wake_up: WakeUp, seen: SaltSeen) -> float:
    return wake_up.deadline_from + seen.config.deadline


def about_deletion(name: str, host: Host, wake_up: WakeUp, seen: SaltSeen, *, approved: bool) -> Verdict:
    """Only EC2 can say `gone`. The masters can only object."""
    doubts = [host.doubt] if host.doubt and not approved else []
    return weigh(
        [*host.testimony, *doubts, *_from_a_denied_key(name, host, seen), *_from_the_masters(name, wake_up, seen)]
    )


def about_restart(name: str, host: Host, wake_up: WakeUp, seen: SaltSeen) -> Verdict:
    """What a restart removes is the minion's process, so silence is the evidence, and it is never proof."""
    return weigh([*_from_its_host(name, host, seen), *_from_the_masters(name, wake_up, seen)])


def _from_a_denied_key(name: str, host: Host, seen: SaltSeen) -> Iterator[Testimony]:
    """The deletion frees the name for whoever offered that key, who may be a clone of a live minion."""
    if name in seen.denied and host.verdict.kind != "proven":
        yield unheard("silent, and its host is not proven to be terminated")


def _from_its_host(name: str, host: Host, seen: SaltSeen) -> Iterator[Testimony]:
    if host.instance is None or host.instance.state != "running":
        yield unknown("its host is not known to be running")
        return
    yield gone(f"silent, and {host.id} is running", weak=True)
    if host.instance.ignored:
        yield EXEMPT
    if name in seen.replaced_by:
        yield alive(f"silent, but {seen.replaced_by[name]!r} has answered from {host.id} since, with another key")


def _from_the_masters(name: str, wake_up: WakeUp, seen: SaltSeen) -> Iterator[Testimony]:
    if name in seen.answered_elsewhere:
        yield alive(f"it answers the master {seen.answered_elsewhere[name]}")
    for master, why in seen.unheard.items():
        yield unheard(f"it may be connected to the master {master}, which could not be asked: {why}")
    if name in seen.deaf_master_of:
        yield unheard(
            f"no minion at all has answered the master {seen.deaf_master_of[name]}, so its pings may reach nobody"
        )
    yield _from_pings("this master", seen.pings.get(name, NOT_PINGED), wake_up, seen)
    for master, pings in seen.pings_elsewhere.items():
        yield _from_pings(master, pings.get(name, NOT_PINGED), wake_up, seen)


def _from_pings(master: str, record: PingRecord, wake_up: WakeUp, seen: SaltSeen) -> Testimony:
    if record.answered:
        return alive(f"it answers {master}")
    if record.unusable:
        return unheard(f"it may be connected to the master {master}, whose key for it is bad: {record.unusable}")
    # A failure can hold a wake-up up, so that the deadline passes with few pings, or long after the last.
    config = seen.config
    masters = 1 + len(seen.pings_elsewhere)
    batches = math.ceil(len(seen.keys) / config.batch) * masters
    pings_that_fit = 1 + config.deadline // config.timeout
    before_the_deadline = record.at < deadline_of(wake_up, seen)
    too_few = record.missed < min(LEAST_PINGS, pings_that_fit)
    stale = seen.now - record.at > FRESH + BATCH_TIME * batches
    if before_the_deadline or too_few or stale:
        return alive(f"it may yet answer {master}", provisional=True)
    return unknown(f"it does not answer {master}")
