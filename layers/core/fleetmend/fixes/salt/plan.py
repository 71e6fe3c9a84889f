"""What salt-wake does next. docs/salt-wake.md draws the phases."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleetmend.core.steps import Decision, Step
from fleetmend.core.values import chunks
from fleetmend.core.wording import counted
from fleetmend.core.work import Wait
from fleetmend.fixes.salt.conclusion import Conclusion, about_denied_keys, name_bad_keys
from fleetmend.fixes.salt.pings import NOT_PINGED, PingRecord
from fleetmend.fixes.salt.seen import SaltSeen
from fleetmend.fixes.salt.state import Changes, State, WakeUp
from fleetmend.fixes.salt.steps import ListKeys, Ping
from fleetmend.fixes.salt.verdicts import deadline_of

ROTATION_TIME = 180
"""A master rotates in its next maintenance loop, which comes every 60 s by default."""
OUTAGE_TIME = 120
"""Seconds for which a master that cannot list its keys is waited for."""
LONGEST_DELAY = 60
"""Seconds between two rounds. The delay doubles until it gets there."""
MOST_FAILED_PINGS = 10
MOST_LAPS = 5
"""How many wake-ups one request gets. The last of them restarts and deletes nothing."""


def plan(state: State | None, seen: SaltSeen) -> Decision[State]:
    if state and seen.cancelled:
        return _cancel(state, seen)
    if seen.preview:
        return _preview(seen)
    if seen.approval and seen.approval.cancelled:
        return Decision[State]().refuse("The work that this approval was for was cancelled. To go on, approve again.")
    if state is None:
        return _first_pass(seen)
    if seen.triggers.count > state.triggers:
        return _settling(_new_request(seen).changed(changes=state.changes), seen)
    if state.phase == "acting":
        return _acting(state, seen)
    if state.starts_again(seen.triggers.count):
        return _settling(state.changed(wake_up=_new_wake_up(seen)), seen)
    return _settling(state, seen) if state.phase == "settling" else _pinging(state, seen)


def _new_request(seen: SaltSeen) -> State:
    """A ping from before a rotation proves nothing, so each request gets a wake-up that begins after it."""
    return State(phase="settling", triggers=seen.triggers.count, asked_at=seen.pass_began, wake_up=_new_wake_up(seen))


def _new_wake_up(seen: SaltSeen) -> WakeUp:
    start = seen.settled_at
    return WakeUp(began=start, due=start, deadline_from=start, vouched_from=seen.pass_began)


def _preview(seen: SaltSeen) -> Decision[State]:
    """An apply is a new request, so it begins with the first round, also while work is under way."""
    if seen.outage:
        return Decision[State]().end("failed", seen.outage)
    pings = _pings(list(seen.keys), _new_wake_up(seen), seen)
    return name_bad_keys(Decision(remaining=pings, warnings=about_denied_keys(seen.denied)), seen)


def _first_pass(seen: SaltSeen) -> Decision[State]:
    previous = seen.previous
    if previous and previous.ended and previous.state.triggers >= seen.triggers.count:
        # Other runs took this request up and ended it, before this one had a pass at the work.
        status = "refused" if previous.state.phase == "cancelled" else previous.ended.status
        return Decision[State](warnings=list(previous.ended.warnings)).end(status, previous.ended.message)
    if seen.outage and not seen.by_event:  # After an event, the master may have just started and not listen yet.
        return _fail(_new_request(seen), seen.outage)
    return _settling(_new_request(seen), seen)


def _settling(state: State, seen: SaltSeen) -> Decision[State]:
    """Rotations come in bursts, and one wake-up after the last does for all."""
    due = state.wake_up.due
    step = 2 * state.lap  # Each wake-up is two steps: what comes before its pings, and the pings.
    if seen.is_due(due):
        return _pinging(state.changed(step=step, steps=step), seen)
    wait = Wait(what="the key rotations to settle", since=seen.now, until=due)
    settling = state.changed(phase="settling", step=step - 1, steps=step, wait=wait)
    return Decision(settling).wait(math.ceil(due - seen.now), "the first pings wait for further key rotations")


def _unreachable(state: State, seen: SaltSeen) -> Decision[State]:
    state = state.changed(phase="unreachable").waiting("the master to answer", seen.now, OUTAGE_TIME)
    if state.overdue(seen.now):
        return _fail(state, f"{seen.outage}. It was tried for {OUTAGE_TIME} s; the next event or sweep tries again")
    return Decision(state).wait(10, seen.outage)


def _rotating(state: State, seen: SaltSeen) -> Decision[State]:
    """A ping before the rotation is wasted, so the minions' time starts after it."""
    began = state.wake_up.began
    wait = Wait(what="the master to rotate its key", since=began, until=began + ROTATION_TIME)
    rotating = state.changed(phase="rotating", wait=wait).with_wake_up(deadline_from=seen.now)
    return Decision(rotating).wait(2, "the master is about to rotate its key")


def _pinging(state: State, seen: SaltSeen) -> Decision[State]:
    wake_up = state.wake_up
    deadline = deadline_of(wake_up, seen)
    if not seen.is_due(wake_up.due):
        return Decision(state).wait(math.ceil(wake_up.due - seen.now), f"round {wake_up.round} of pings is not due yet")
    if seen.outage:
        return _unreachable(state, seen)
    if wake_up.failed_pings >= MOST_FAILED_PINGS:
        return _fail(state, f"the master failed to send {MOST_FAILED_PINGS} pings in a row: {wake_up.ping_error}")
    if seen.rotating and seen.now < wake_up.began + ROTATION_TIME:
        return _rotating(state, seen)

    wait = Wait(what="the minions to answer", since=wake_up.deadline_from, until=deadline)
    state = state.changed(phase="pinging", wait=wait)
    silent = [name for name in seen.silent() if _worth_waiting(name, seen)]
    # Past the deadline too: a minion may have returned during the last wait.
    if due := [name for name in silent if _round_of(name, seen.pings) < wake_up.round]:
        message = f"round {wake_up.round} pings {counted(len(due), 'minion')}"
        return Decision(state, _pings(due, wake_up, seen)).wait(1, message)
    if questions := _ask_other_masters(wake_up, seen):
        return Decision(state, questions).wait(1, "the other masters are asked about the silent minions")
    if silent and seen.now < deadline:
        delay = min(2**wake_up.round, LONGEST_DELAY, math.ceil(deadline - seen.now))
        return _next_round(state, seen, silent, delay=delay)
    return _conclude(state, seen)


def _conclude(state: State, seen: SaltSeen) -> Decision[State]:
    conclusion = Conclusion(state, seen)
    if conclusion.undecided:
        return _next_round(state, seen, conclusion.undecided, delay=2)
    report = conclusion.report
    steps = [*conclusion.restarts, *conclusion.deletions]
    ready = [*conclusion.restarts, *(deletion for deletion in conclusion.deletions if not deletion.needs_approval)]
    if ready and state.lap >= MOST_LAPS:
        due = counted(len(ready), "restart or deletion is", "restarts or deletions are")
        left = f"{due} still due after {counted(state.lap, 'wake-up')}"
        if state.changes.went_well():  # Hosts keep ending, and each wake-up has found more.
            report.end("done", f"{left}; the rest is left to the next one")
        else:
            report.end("failed", f"{left}. `fleetmend history {seen.run}` shows why; the next sweep tries again")
    elif steps:
        changes = state.changes.changed(unconfirmed=state.changes.unconfirmed + len(steps))
        acting = state.changed(phase="acting", wait=None, steps_to_clear=len(steps), changes=changes)
        decision = replace(report, state=acting.changed(step=state.step + 1, steps=state.step + 2), steps=steps)
        return decision.wait(1, "a wake-up follows any restart or deletion") if ready else decision
    return replace(report, state=state.changed(phase="failed" if report.status == "failed" else "done"))


def _acting(state: State, seen: SaltSeen) -> Decision[State]:
    """The steps were taken, or a crash or a pause cut them short. Either way, only new pings show what is left."""
    if state.key_survived:
        return _fail(state, "the master did not delete every key")
    return _settling(state.changed(lap=state.lap + 1, wake_up=_new_wake_up(seen)), seen)


def _fail(state: State, why: str) -> Decision[State]:
    return Decision(state.changed(phase="failed")).end("failed", why)


def _cancel(state: State, seen: SaltSeen) -> Decision[State]:
    """It needs nothing of the master. It ends every request so far, so that none of them starts the work again."""
    cancelled = state.changed(phase="cancelled", triggers=seen.triggers.count)
    return Decision(cancelled, message=f"{_account_of(state.changes)} The next event or sweep wakes the minions.")


def _account_of(changes: Changes) -> str:
    sentences = []
    if changes.restarted.count:
        sentences.append(f"These minions were restarted: {changes.restarted}.")
    if changes.deleted.count:
        sentences.append(f"These keys were deleted, and cannot be put back: {changes.deleted}.")
    if changes.unconfirmed:
        planned = counted(changes.unconfirmed, "planned restart or deletion is", "planned restarts or deletions are")
        sentences.append(f"{planned} not confirmed; `fleetmend history` shows what was begun.")
    return " ".join(sentences) or "No minion was restarted, and no key was deleted."


def _worth_waiting(name: str, seen: SaltSeen) -> bool:
    """A host that is known to be stopped or gone is not, unless its key is at stake: that may have moved."""
    host = seen.hosts.get(name)
    if host is None:
        return True
    if host.verdict.kind == "proven":
        return seen.config.delete_keys
    return host.instance is None or host.instance.state != "stopped"


def _next_round(state: State, seen: SaltSeen, silent: Sequence[str], *, delay: int) -> Decision[State]:
    following = state.with_wake_up(round=state.wake_up.round + 1, due=seen.now + delay)
    verb = "is" if len(silent) == 1 else "are"
    return Decision(following).wait(delay, f"{len(silent)} of {counted(len(seen.keys), 'minion')} {verb} silent")


def _pings(names: Sequence[str], wake_up: WakeUp, seen: SaltSeen, *, through: str = "") -> list[Step]:
    why = "their keys are accepted" if wake_up.round == 1 else f"silent so far; round {wake_up.round}"
    if through:
        why = f"silent here, so asked through the master {through}"
    return [
        Ping(target=_span(batch), why=why, ids=tuple(batch), began=wake_up.began, round=wake_up.round, master=through)
        for batch in chunks(sorted(names), seen.config.batch)
    ]


def _ask_other_masters(wake_up: WakeUp, seen: SaltSeen) -> list[Step]:
    """Each call is a step of its own, so that the engine checks the lease's time between any two."""
    steps: list[Step] = []
    silent = [name for name in seen.silent() if name not in seen.answered_elsewhere]
    for master, pings in seen.pings_elsewhere.items():
        if due := [name for name in silent if _round_of(name, pings) < _round_of(name, seen.pings)]:
            steps.append(ListKeys(target=master, why="it may accept the keys of silent minions", master=master))
            steps += _pings(due, wake_up, seen, through=master)
    return steps


def _round_of(name: str, pings: Mapping[str, PingRecord]) -> int:
    return pings.get(name, NOT_PINGED).round


def _span(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{counted(len(names), 'minion')}, {names[0]} to {names[-1]}"
