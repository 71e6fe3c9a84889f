"""`Seen` and `SaltWake` with dicts for state. Use `fixes.salt.plan.plan`, with a `State` and a `SaltSeen`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fleetmend.core.context import Context
from fleetmend.core.machine import Observed, Turn
from fleetmend.core.model import Action, Json, Outcome, Plan, Request
from fleetmend.core.remote import Transport
from fleetmend.core.work import Work
from fleetmend.fixes.salt import fix
from fleetmend.fixes.salt.hosts import Host
from fleetmend.fixes.salt.masters import raise_lookup_error
from fleetmend.fixes.salt.pings import NO_KEYS, PingRecord
from fleetmend.fixes.salt.restarts import LastRestart
from fleetmend.fixes.salt.seen import SaltSeen
from fleetmend.fixes.salt.state import State
from fleetmend.fixes.salt.steps import Ping, RestartMinion
from fleetmend.systems.salt import MASTER_SCRIPT


@dataclass
class Seen:
    """A `SaltSeen`, with the state, the pings (`marks`) and the restarts as the first release stored them."""

    now: float
    state: Json
    keys: dict[str, str] = field(default_factory=dict)
    rotating: bool = False
    marks: dict[str, Json] = field(default_factory=dict)
    hosts: dict[str, Host] = field(default_factory=dict)
    problem: str = ""
    restarted: Json = field(default_factory=dict)
    observed: Observed[State, SaltSeen] | None = field(default=None, repr=False, compare=False)
    """All that `observe` saw. If it is there, the plan goes by the stored state and not by `state`."""

    def answered(self, name: str) -> bool:
        return "addresses" in self.marks.get(name, ())


class SaltWake(fix.SaltWake):
    """Plans by today's rules: a mark with no `at` and `missed` is no evidence, so that minion is pinged again."""

    @cached_property
    def ssm(self) -> Transport:
        """The way to a master on EC2, even if this one is local."""
        return self.context.transport(MASTER_SCRIPT) if self.config.local else self.connection.transport

    def located(self) -> str:
        """The master's instance. If `build` could not find it, this says why."""
        if not self.instance:
            raise_lookup_error(self.config, self.context.provider)
        return self.instance

    def observe(self) -> Seen:  # type: ignore[override]
        observed = super().observe()
        turn = observed.turn
        current = observed.seen or self.what_is_asked(turn)
        start = current.settled_at
        state: Json = {"asked": turn.now, "began": start, "round": 1, "due": start}
        if observed.seen is None and turn.previous:
            state = _as_released(turn.previous)
        elif turn.state and not turn.state.starts_again(turn.triggers.count):
            state = _under_way(turn.state)
        return Seen(
            now=turn.now,
            state=state,
            keys=dict(current.keys),
            rotating=current.rotating,
            marks={name: record.stored() for name, record in current.pings.items()},
            hosts=dict(current.hosts),
            problem=current.problem,
            restarted={name: restart._asdict() for name, restart in current.restarted.items()},
            observed=observed,
        )

    def plan(self, seen: Seen) -> Plan:  # type: ignore[override]
        if seen.observed is None and "ended" in seen.state:
            return Plan().end(seen.state["status"], seen.state["message"])
        observed = seen.observed or self._observed_from(seen)
        if observed.seen:
            observed = Observed(observed.turn, _with_the_callers_changes(observed.seen, seen))
        plan = super().plan(observed)
        if plan.state:  # It is only for the caller to read: the engine stores the typed state.
            plan.state = _as_released(Work[State].model_validate(plan.state))
        return plan

    def apply(self, actions: Sequence[Action]) -> Sequence[Outcome]:
        """A released restart has no marker, and a released ping needs no `observe` before it."""
        if actions[0].action == RestartMinion.name:
            actions = [replace(action, data={"marker": self.run} | action.data) for action in actions]
        if actions[0].action == Ping.name and self._own.listing is NO_KEYS:
            self._own.list_keys()
        return super().apply(actions)

    def _observed_from(self, seen: Seen) -> Observed[State, SaltSeen]:
        turn = Turn(now=seen.now, state=State.from_first_release({"asked": seen.state["began"]} | seen.state))
        return Observed(turn, self.what_is_asked(turn))


def _with_the_callers_changes(current: SaltSeen, released: Seen) -> SaltSeen:
    return replace(
        current,
        now=released.now,
        keys=released.keys,
        rotating=released.rotating,
        pings={name: PingRecord(**mark) for name, mark in released.marks.items()},
        hosts=released.hosts,
        problem=released.problem,
        restarted={name: LastRestart(**restart) for name, restart in released.restarted.items()},
    )


def _under_way(state: State) -> Json:
    wake_up = state.wake_up
    rotation = {"since": wake_up.deadline_from} if wake_up.deadline_from != wake_up.began else {}
    return {"asked": state.asked_at, "began": wake_up.began, "round": wake_up.round, "due": wake_up.due} | rotation


def _as_released(work: Work[State]) -> Json:
    if work.ended is None:
        return _under_way(work.state)
    ending = work.ended.model_dump(include={"run", "status", "message"})
    return ending | {"ended": work.ended.at, "asked": work.state.asked_at}


def build(context: Context, request: Request) -> list[SaltWake]:
    fixes = fix.wake_ups(context, request)
    return [SaltWake(one.config, one.cluster, one.instance, context, request) for one in fixes]
