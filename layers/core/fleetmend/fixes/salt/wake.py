"""salt-wake: pings the accepted minions until they have re-authenticated after a key rotation."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from fleetmend.core.config import SaltMaster
from fleetmend.core.errors import FleetmendError, RemoteError
from fleetmend.core.ledger import Ledger
from fleetmend.core.model import DONE, Action, Json, Outcome, Plan, Request, Skip
from fleetmend.core.state import Sheet
from fleetmend.core.values import chunks
from fleetmend.core.workflow import Workflow
from fleetmend.fixes.context import Context
from fleetmend.fixes.salt.hosts import Host, silent_hosts
from fleetmend.systems.http import each
from fleetmend.systems.salt import Master, run_here
from fleetmend.systems.ssm import Ssm

ROTATION_TIME = 180
"""A master rotates in its next maintenance loop, which comes every 60 s by default."""
GROUPS = ("answered_at_once", "woke_after_retry", "host_terminated", "running_but_silent", "silent_otherwise")


@dataclass
class Seen:
    now: float
    state: Json
    """`began` names the wake-up, `round` is the one in hand, and it may start at `due`."""
    keys: dict[str, str] = field(default_factory=dict)
    rotating: bool = False
    marks: dict[str, Json] = field(default_factory=dict)
    """For each minion that this wake-up has pinged: the last `round`, and `addresses` if it answered."""
    hosts: dict[str, Host] = field(default_factory=dict)
    problem: str = ""
    restarted: Json = field(default_factory=dict)

    def answered(self, name: str) -> bool:
        return "addresses" in self.marks.get(name, ())


class SaltWake(Workflow[Seen]):
    name = "salt-wake"

    def __init__(self, config: SaltMaster, cluster: str, instance: str, context: Context, request: Request) -> None:
        super().__init__("salt", cluster, context.store, context.run_id)
        self.config, self.instance, self.context, self.request = config, instance, context, request
        self.ssm = Ssm(context.aws, f"{context.config.stack}-salt")
        self.master = Master(run_here if config.local else partial(self.ssm.run, instance), config.config_dir)
        self.pings, self.restarts = (Sheet(context.store, f"{kind}/{cluster}") for kind in ("pings", "restarts"))
        self.stored: Json = {}
        self.limits = context.config.limits_for(self.name)

    def batch_size(self, action: str) -> int:
        return {"ping": 1, "restart-minion": 8, "delete-key": 1000}[action]

    def announce(self) -> None:
        # Run ids go by whole seconds, and a rotation must count as later than a sweep of the same second.
        self.touch(self.asked + 0.5 * (self.request.trigger == "event"))

    def observe(self) -> Seen:
        seen = Seen(self.context.clock(), self.recall())
        asked = self.dirty.read() or 0
        if asked > seen.state.get("asked", -1) or self.request.mode == "plan":
            # A master that has only just started may not listen yet, so an event is worth a few tries.
            self.underway = self.underway or self.request.trigger == "event"
            # A ping from before a rotation proves nothing, so every trigger starts the wake-up again.
            settle = self.config.settle if self.request.trigger == "event" else 0
            seen.state = {"asked": asked, "began": max(seen.now, asked + settle), "round": 1}
            seen.state["due"] = seen.state["began"]
        if "ended" in seen.state or (seen.now < seen.state["due"] - 1 and self.request.mode == "apply"):
            return seen
        if not self.config.local and self.ssm.offline([self.located()]):
            raise RemoteError(f"the SSM agent of the master {self.instance} is not online")
        seen.keys, seen.rotating, running, _ = self.master.keys()
        if not running:
            raise RemoteError("the Salt master is not answering: nothing listens on its port")
        self.stored = self.pings.read()
        seen.marks = {n: m for n, m in self.stored.items() if m["began"] == seen.state["began"] and n in seen.keys}
        if seen.marks and all(name in seen.marks for name in seen.keys):
            answers = {name: mark["addresses"] for name, mark in seen.marks.items() if seen.answered(name)}
            try:
                ledger = Ledger(self.context.store, f"{self.name}/{self.cluster}")
                seen.hosts, seen.restarted = (
                    silent_hosts(seen.keys, answers, ledger, self.context),
                    self.restarts.read(),
                )
            except FleetmendError as error:  # The pings do not need EC2.
                seen.problem = f"the silent minions' hosts are unknown: {error}"
        return seen

    def located(self) -> str:
        """The master's instance. If `build` could not find it, this says why."""
        if not self.instance:
            self.context.ec2.select((), _tags(self.config))
            raise RemoteError("the master could not be looked up a moment ago")
        return self.instance

    def plan(self, seen: Seen) -> Plan:
        state = seen.state
        if "ended" in state:
            return Plan().end(state["status"], state["message"])
        if self.request.mode == "plan":
            return Plan(self._pings(list(seen.keys), state))
        if seen.now < state["due"] - 1:
            return Plan(state=state).wait(math.ceil(state["due"] - seen.now), f"round {state['round']} is not due yet")
        left = (state.get("since") or state["began"]) + self.config.deadline - seen.now
        late = left <= 0
        if seen.rotating and seen.now < state["began"] + ROTATION_TIME:
            return Plan(state=state | {"since": seen.now}).wait(2, "the master is about to rotate its key")
        silent = [name for name in seen.keys if not seen.answered(name) and _may_answer(seen.hosts.get(name))]
        due = [name for name in silent if seen.marks.get(name, {}).get("round", 0) < state["round"]]
        if due:  # Past the deadline too: a minion may have returned during the last wait.
            return Plan(self._pings(due, state), state=state).wait(1, f"pinged {len(due)} minions")
        if silent and not late:
            pause = min(2 ** state["round"], 60, math.ceil(left))
            following = state | {"round": state["round"] + 1, "due": seen.now + pause}
            return Plan(state=following).wait(pause, f"{len(silent)} minions are silent")
        return self._conclude(seen)

    def _pings(self, names: Sequence[str], state: Json) -> list[Action]:
        why = "their keys are accepted" if state["round"] == 1 else f"silent so far; round {state['round']}"
        data = {"began": state["began"], "round": state["round"]}
        batches = chunks(sorted(names), self.config.batch)
        return [Action("ping", _span(batch), why, quiet=True, data=data | {"ids": batch}) for batch in batches]

    def _conclude(self, seen: Seen) -> Plan:
        plan = Plan(population=len(seen.keys), groups={group: [] for group in GROUPS})
        restarts, deletions = list[Action](), list[Action]()
        for name, finger in sorted(seen.keys.items()):
            host = seen.hosts.get(name)
            if seen.answered(name):
                plan.groups[GROUPS[seen.marks[name]["round"] > 1]].append(name)
            elif host and host.verdict.removes:
                plan.groups["host_terminated"].append(name)
                why, weak = host.verdict.why, host.verdict.kind == "weak"
                if self.config.delete_keys:
                    data = {"fingerprint": finger}
                    deletions.append(Action("delete-key", name, why, f"{name} {finger}", weak, host=host.id, data=data))
                else:
                    plan.skipped.append(Skip(name, why, host.id))
            elif host and host.instance and host.instance.state == "running":
                plan.groups["running_but_silent"].append(name)
                attempt = seen.restarted.get(name, {"at": 0})
                recent = seen.now - attempt["at"] < self.limits.window
                if attempt.get("error") and attempt["run"] == self.run:
                    plan.end("failed", f"restart-minion {name}: {attempt['error']}")
                if self.config.restart_minions and not recent and not host.instance.ignored:
                    why = f"silent, and {host.id} is running"
                    restarts.append(Action("restart-minion", name, why, weak=True, host=host.id))
                else:
                    plan.skipped.append(Skip(name, host.verdict.why + "; it was restarted lately" * recent, host.id))
            else:
                plan.groups["silent_otherwise"].append(name)
                plan.skipped.append(Skip(name, host.verdict.why if host else "silent", host.id if host else ""))
        counts = [f"{len(names)} {group.replace('_', ' ')}" for group, names in plan.groups.items() if names]
        plan.end("done", ", ".join(counts))
        if seen.problem and (self.config.delete_keys or self.config.restart_minions):
            plan.end("failed", seen.problem)
        elif seen.problem and plan.skipped:
            plan.warnings.append(seen.problem)
        plan.actions = restarts + deletions
        self.finish(plan, seen.now, asked=seen.state["asked"])
        return plan.wait(1, "a wake-up follows") if plan.actions else plan

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        if actions[0].action == "ping":
            return [self._ping(actions[0].data)]
        if actions[0].action == "restart-minion":
            outcomes, before, now = each(self._restart, actions), self.restarts.read(), self.context.clock()
            after = {name: was for name, was in before.items() if now - was["at"] < self.limits.window}
            for action, outcome in zip(actions, outcomes, strict=True):
                after[action.target] = {"at": now, "run": self.run, "error": outcome.detail}
            self.restarts.save(before, after)
        else:
            left = self.master.delete({action.target: action.data["fingerprint"] for action in actions})
            outcomes = [_after_deletion(left.get(action.target), action) for action in actions]
            if any(outcome.state == "failed" for outcome in outcomes):
                self.remember(status="failed", message="the master did not delete every key")
                return outcomes
        self.touch(max(self.context.clock(), self.dirty.read() + 0.001))
        return outcomes

    def _ping(self, data: Json) -> Outcome:
        started = time.monotonic()
        answers = self.master.ping(data["ids"], self.config.timeout)
        marks = {name: {"began": data["began"], "round": data["round"]} for name in data["ids"]}
        for name in answers.keys() & marks.keys():
            marks[name]["addresses"] = answers[name]
        current = {name: mark for name, mark in self.stored.items() if mark["began"] == data["began"]} | marks
        self.pings.save(self.stored, current)
        self.stored = current
        time.sleep(max(0, len(marks) / self.config.rate - (time.monotonic() - started)))
        return Outcome("done", f"{len(answers)} of {len(marks)} answered")

    def _restart(self, action: Action) -> Outcome:
        """Through SSM, because Salt is what does not work."""
        ssm = Ssm(self.context.aws, f"{self.context.config.stack}-salt-minion")
        try:
            if ssm.offline([action.host]):
                return Outcome("failed", "its SSM agent is not online in this account and region")
            ssm.run(action.host, {"Marker": self.run})
        except RemoteError as error:
            return Outcome("failed", str(error))
        return DONE


def _may_answer(host: Host | None) -> bool:
    """A host that is known to be gone or stopped is not worth the wait."""
    return not host or not (host.verdict.kind == "proven" or (host.instance and host.instance.state == "stopped"))


def _after_deletion(fingerprint: str | None, action: Action) -> Outcome:
    if fingerprint == action.data["fingerprint"]:
        return Outcome("failed", "the master still has the key")
    return Outcome("kept", "another key has taken its name") if fingerprint else DONE


def _span(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{len(names)} minions, {names[0]} to {names[-1]}"


def _tags(config: SaltMaster) -> dict[str, str]:
    return config.tags or {"fleetmend:salt": "master"}


def build(context: Context, request: Request) -> list[SaltWake]:
    """One fix for each master. Masters that go by tags are looked up here; if that fails, their fix says why."""
    fixes = []
    for config in context.config.salt:
        instances = list(config.instances)
        if not config.local and not instances:
            with suppress(RemoteError):
                instances = [found.id for found in context.ec2.select((), _tags(config))]
        for instance in instances or [""]:
            cluster = f"{config.name}.{instance}" if instance and len(config.instances) != 1 else config.name
            fixes.append(SaltWake(config, cluster, instance, context, request))
    # A master that cannot say which it is, or that is not known by that id, wakes them all.
    named = [fix for fix in fixes if fix.instance in request.instance_ids]
    return named or (fixes if request.trigger == "event" or not request.instance_ids else [])
