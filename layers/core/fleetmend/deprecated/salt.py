"""`Seen` and `SaltWake` with dicts for state. Use `fixes.salt.plan.plan`, with a `State` and a `RollCall`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fleetmend.core.context import Context
from fleetmend.core.machine import Observed, Turn
from fleetmend.core.model import Action, Json, Outcome, Plan, Request
from fleetmend.core.work import Work
from fleetmend.fixes.salt import fix
from fleetmend.fixes.salt.hosts import Host
from fleetmend.fixes.salt.pings import NO_KEYS, Mark
from fleetmend.fixes.salt.restarts import Restart
from fleetmend.fixes.salt.seen import RollCall
from fleetmend.fixes.salt.state import State
from fleetmend.fixes.salt.steps import Ping, RestartMinion


@dataclass
class Seen:
    """A roll call, with the state, the marks and the restarts as the first release stored them."""

    now: float
    state: Json
    keys: dict[str, str] = field(default_factory=dict)
    rotating: bool = False
    marks: dict[str, Json] = field(default_factory=dict)
    hosts: dict[str, Host] = field(default_factory=dict)
    problem: str = ""
    restarted: Json = field(default_factory=dict)
    observed: Observed[State, RollCall] | None = field(default=None, repr=False, compare=False)
    """All that `observe` saw. If it is there, the plan goes by the stored state and not by `state`."""

    def answered(self, name: str) -> bool:
        return "addresses" in self.marks.get(name, ())


class SaltWake(fix.SaltWake):
    """Plans by today's rules: a mark with no `at` and `missed` is no evidence, so that minion is pinged again."""

    def observe(self) -> Seen:  # type: ignore[override]
        observed = super().observe()
        turn, call = observed.turn, observed.seen or self.what_is_asked(observed.turn)
        start = call.settled_at
        state: Json = {"asked": turn.now, "began": start, "round": 1, "due": start}
        if observed.seen is None and turn.previous:
            state = _as_released(turn.previous)
        elif turn.state and not turn.state.starts_again(turn.triggers.count):
            state = _under_way(turn.state)
        return Seen(
            now=turn.now,
            state=state,
            keys=dict(call.keys),
            rotating=call.rotating,
            marks={name: mark.stored() for name, mark in call.marks.items()},
            hosts=dict(call.hosts),
            problem=call.problem,
            restarted={name: restart._asdict() for name, restart in call.restarted.items()},
            observed=observed,
        )

    def plan(self, seen: Seen) -> Plan:  # type: ignore[override]
        if seen.observed is None and "ended" in seen.state:
            return Plan().end(seen.state["status"], seen.state["message"])
        observed = seen.observed or self._observed_from(seen)
        call = observed.seen and replace(
            observed.seen,
            now=seen.now,
            keys=seen.keys,
            rotating=seen.rotating,
            marks={name: Mark(**mark) for name, mark in seen.marks.items()},
            hosts=seen.hosts,
            problem=seen.problem,
            restarted={name: Restart(**restart) for name, restart in seen.restarted.items()},
        )
        plan = super().plan(Observed(observed.turn, call))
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

    def _observed_from(self, seen: Seen) -> Observed[State, RollCall]:
        turn = Turn(now=seen.now, state=State.from_first_release({"asked": seen.state["began"]} | seen.state))
        return Observed(turn, self.what_is_asked(turn))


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
    return [SaltWake(one.config, one.cluster, one.instance, context, request) for one in fix.build(context, request)]
