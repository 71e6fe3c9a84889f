"""salt-wake: pings the accepted minions until they have re-authenticated after a key rotation."""

import math
from collections.abc import Mapping, Sequence

from fleetmend.core.config import SaltMaster
from fleetmend.core.errors import FleetmendError, RemoteError
from fleetmend.core.ledger import Ledger
from fleetmend.core.model import DONE, Action, Json, Outcome, Plan, Request
from fleetmend.core.state import Sheet
from fleetmend.core.values import chunks
from fleetmend.core.workflow import Workflow
from fleetmend.fixes.context import Context
from fleetmend.fixes.salt.answers import Answer, AnswerBook, label, newest, placed
from fleetmend.fixes.salt.conclusion import Conclusion, name_bad_keys
from fleetmend.fixes.salt.hosts import Host, bindings_of, displaced, silent_hosts
from fleetmend.fixes.salt.masters import Location, absent_masters, find_masters
from fleetmend.fixes.salt.pings import Pinger
from fleetmend.fixes.salt.seen import Seen
from fleetmend.fixes.salt.verdicts import deadline_of
from fleetmend.systems.http import each
from fleetmend.systems.salt import UNUSABLE
from fleetmend.systems.ssm import Ssm

ROTATION_TIME = 180
"""A master rotates in its next maintenance loop, which comes every 60 s by default."""
KEPT_WARNINGS = 100
"""How many of its warnings an ended wake-up repeats while its run goes on with other masters."""


class SaltWake(Workflow[Seen]):
    """One master's wake-up. It asks the other masters, its siblings, about the minions that do not answer this one."""

    name = "salt-wake"

    def __init__(
        self,
        config: SaltMaster,
        cluster: str,
        instance: str,
        context: Context,
        request: Request,
        masters: Sequence[Location] | None = None,
    ) -> None:
        """`masters` are all the configured ones, if the caller has looked them up."""
        super().__init__("salt", cluster, context.store, context.run_id)
        self.config, self.instance, self.context, self.request = config, instance, context, request
        self.pings, self.restarts = (Sheet(context.store, f"{kind}/{cluster}") for kind in ("pings", "restarts"))
        self.limits = context.config.limits_for(self.name)
        self._own = Pinger(Location(config, cluster, instance), self.pings, context)
        self.ssm, self.master = self._own.connection.ssm, self._own.connection.master
        self._masters = masters
        self._siblings: dict[str, Pinger] = {}
        self._failed: set[str] = set()

    def batch_size(self, action: str) -> int:
        return {"list-keys": 1, "ping": 1, "restart-minion": 8, "delete-key": 1000}[action]

    def announce(self) -> None:
        # Run ids go by whole seconds, and a rotation must count as later than a sweep of the same second.
        self.touch(self.asked + 0.5 * (self.request.trigger == "event"))

    def located(self) -> str:
        """The master's instance. If `build` could not find it, this says why."""
        return self._own.connection.instance()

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
        listing = self._own.list_keys()
        seen.keys, seen.rotating, seen.bad_keys = listing.keys, listing.rotating, listing.bad_keys
        seen.marks = self._own.marks(seen.state["began"], seen.keys)
        if seen.marks and all(name in seen.marks for name in seen.keys):
            others = self._other_masters()
            books = self._observe_siblings(seen, others)
            try:
                absent = absent_masters(self.cluster, others, self.context)
                for master in absent.missing:
                    seen.unheard.setdefault(master, "EC2 no longer lists it, and has not shown that it is retired")
                books += [AnswerBook(self.context.store, master).read() for master in absent.missing + absent.retired]
                self._observe_hosts(seen, books)
            except FleetmendError as error:  # The pings do not need EC2.
                seen.problem = f"the silent minions' hosts are unknown: {error}"
        return seen

    def _other_masters(self) -> list[Location]:
        """Any master may accept this one's keys. Those of other entries matter only where something is at stake."""
        masters = find_masters(self.context) if self._masters is None else self._masters
        at_stake = self.config.delete_keys or self.config.restart_minions
        others = [master for master in masters if master.cluster != self.cluster]
        return [master for master in others if at_stake or master.config.name == self.config.name]

    def _observe_siblings(self, seen: Seen, others: Sequence[Location]) -> list[dict[str, Answer]]:
        """Reads only the store. Returns the answers that each sibling has on record."""
        store, began, books = self.context.store, seen.state["began"], []
        seen.unheard, seen.restarted = dict(seen.state.get("unheard", {})), self.restarts.read()
        restarts = list(seen.restarted.values())
        labels = {name: label(name, self._own.listing) for name in seen.keys if not seen.answered(name)}
        for other in others if labels else ():
            sibling = Pinger(other, Sheet(store, f"pings/{self.cluster}/{other.cluster}"), self.context)
            self._siblings[other.cluster] = sibling
            marks, book = sibling.marks(began, seen.keys), sibling.answers.read()
            if other.cluster not in seen.unheard:
                seen.siblings[other.cluster] = marks
            for name, key in labels.items():
                if "addresses" in marks.get(name, ()) or (key in book and book[key].at > began):
                    seen.elsewhere[name] = other.cluster
            books.append(book)
            restarts += Sheet(store, f"restarts/{other.cluster}").read().values()
        seen.restarted_hosts = {was.get("host", "") for was in restarts if seen.now - was["at"] < self.limits.window}
        return books

    def _observe_hosts(self, seen: Seen, books: Sequence[Mapping[str, Answer]]) -> None:
        listing, ledger = self._own.listing, Ledger(self.context.store, f"{self.name}/{self.cluster}")
        pooled = newest(self._own.answers.read(), books)
        last = {name: pooled[key] for name in seen.keys if (key := label(name, listing)) in pooled}
        last = placed(last, bindings_of(seen.keys, ledger), self.context.ec2)
        self._own.answers.update(last, listing, seen.now)
        answers = {name: last[name].addresses if name in last else [] for name in seen.elsewhere}
        answers |= {name: mark["addresses"] for name, mark in seen.marks.items() if seen.answered(name)}
        deleting = self.config.delete_keys and seen.now >= deadline_of(seen.state, self.config)
        seen.hosts = silent_hosts(seen.keys, answers, ledger, self.context, last=last, deleting=deleting)
        if contested := [name for name, host in seen.hosts.items() if host.contested and name in last]:
            last |= {name: last[name]._replace(contested=True) for name in contested}
            self._own.answers.update(last, listing, seen.now)
        seen.displaced = displaced(seen.hosts, last, pooled)
        seen.deaf = self._behind_deaf_masters(seen, last, pooled)

    def _behind_deaf_masters(
        self, seen: Seen, last: Mapping[str, Answer], pooled: Mapping[str, Answer]
    ) -> dict[str, str]:
        """A master whose publisher hangs takes every ping and hears nothing. One answer vouches for it."""
        run_began = seen.state["asked"] - 2  # `announce` dates a request up to 1.5 s after its run's start.
        hearing = {answer.master for answer in pooled.values() if answer.at >= run_began}
        if any(map(seen.answered, seen.keys)):
            hearing.add(self.cluster)
        masters, deaf = {self.cluster, *self._siblings}, {}
        for name in seen.hosts:
            its_master = last[name].master if name in last else ""
            if its_master in masters and its_master not in hearing:
                deaf[name] = its_master
            elif not hearing:
                deaf[name] = self.cluster
        return deaf

    def plan(self, seen: Seen) -> Plan:
        state = seen.state
        if "ended" in state:
            return Plan(warnings=state.get("warnings", [])).end(state["status"], state["message"])
        if self.request.mode == "plan":
            return name_bad_keys(Plan(self._pings(list(seen.keys), state)), seen)
        if seen.now < state["due"] - 1:
            return Plan(state=state).wait(math.ceil(state["due"] - seen.now), f"round {state['round']} is not due yet")
        if seen.rotating and seen.now < state["began"] + ROTATION_TIME:
            return Plan(state=state | {"since": seen.now}).wait(2, "the master is about to rotate its key")
        silent = [name for name in seen.keys if not seen.answered(name) and self._worth_waiting(seen.hosts.get(name))]
        due = [name for name in silent if _round_of(name, seen.marks) < state["round"]]
        if due:  # Past the deadline too: a minion may have returned during the last wait.
            return Plan(self._pings(due, state), state=state).wait(1, f"pinged {len(due)} minions")
        if questions := self._questions_for_siblings(seen):
            return Plan(questions, state=state).wait(1, "asked the other masters about the silent minions")
        left = deadline_of(state, self.config) - seen.now
        if silent and left > 0:
            return _next_round(seen, silent, pause=min(2 ** state["round"], 60, math.ceil(left)))
        return self._conclude(seen)

    def _worth_waiting(self, host: Host | None) -> bool:
        """A host that is known to be stopped or gone is not, unless its key is at stake: that may have moved."""
        if host and host.verdict.kind == "proven":
            return self.config.delete_keys
        return not (host and host.instance and host.instance.state == "stopped")

    def _pings(self, names: Sequence[str], state: Json, sibling: str = "") -> list[Action]:
        why = "their keys are accepted" if state["round"] == 1 else f"silent so far; round {state['round']}"
        data = {"began": state["began"], "round": state["round"]}
        if sibling:
            why, data = f"silent here, so asked through the master {sibling}", data | {"master": sibling}
        batches = chunks(sorted(names), self.config.batch)
        return [Action("ping", _span(batch), why, quiet=True, data=data | {"ids": batch}) for batch in batches]

    def _questions_for_siblings(self, seen: Seen) -> list[Action]:
        """Each call is an action of its own, so that the engine checks the lease's time between any two."""
        actions = []
        silent = [name for name in seen.keys if not seen.answered(name) and name not in seen.elsewhere]
        for sibling, marks in seen.siblings.items():
            if due := [name for name in silent if _round_of(name, marks) < _round_of(name, seen.marks)]:
                why = "it may accept the keys of silent minions"
                actions.append(Action("list-keys", sibling, why, quiet=True, data={"master": sibling}))
                actions += self._pings(due, seen.state, sibling)
        return actions

    def _conclude(self, seen: Seen) -> Plan:
        approved = bool(self.request.approve)
        conclusion = Conclusion(seen, self.config, run=self.run, window=self.limits.window, approved=approved)
        if conclusion.undecided:
            return _next_round(seen, conclusion.undecided, pause=2)
        plan = conclusion.plan
        self.finish(plan, seen.now, asked=seen.state["asked"], warnings=plan.warnings[:KEPT_WARNINGS])
        if any(action.outcome == "planned" for action in plan.actions):
            plan.wait(1, "a wake-up follows")
        return plan

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        if "master" in actions[0].data:
            return [self._ask_sibling(actions[0])]
        if actions[0].action == "ping":
            return [self._ping(self._own, actions[0].data)]
        if actions[0].action == "restart-minion":
            outcomes, before, now = each(self._restart, actions), self.restarts.read(), self.context.clock()
            after = {name: was for name, was in before.items() if now - was["at"] < self.limits.window}
            for action, outcome in zip(actions, outcomes, strict=True):
                after[action.target] = {"at": now, "run": self.run, "error": outcome.detail, "host": action.host}
            self.restarts.save(before, after)
        else:
            left = self.master.delete({action.target: action.data["fingerprint"] for action in actions})
            outcomes = [_after_deletion(left.get(action.target), action) for action in actions]
            if any(outcome.state == "failed" for outcome in outcomes):
                self.remember(status="failed", message="the master did not delete every key")
                return outcomes
        self.touch(max(self.context.clock(), self.dirty.read() + 0.001))
        return outcomes

    def _ping(self, through: Pinger, data: Json) -> Outcome:
        return through.ping(data["ids"], self._own.listing, began=data["began"], round=data["round"])

    def _ask_sibling(self, action: Action) -> Outcome:
        """One failure counts for the whole wake-up: the ping that it cost might have been the one to be answered."""
        name = action.data["master"]
        if name in self._failed:
            return Outcome("unknown", f"the master {name} could not be asked")
        try:
            if action.action == "ping":
                return self._ping(self._siblings[name], action.data)
            return Outcome("done", f"{len(self._siblings[name].list_keys().keys)} accepted keys")
        except RemoteError as error:
            self._failed.add(name)
            self.remember(unheard=self.recall().get("unheard", {}) | {name: str(error)})
            return Outcome("unknown", str(error))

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


def _round_of(name: str, marks: Mapping[str, Json]) -> int:
    return int(marks.get(name, {}).get("round", 0))


def _next_round(seen: Seen, silent: Sequence[str], *, pause: int) -> Plan:
    following = seen.state | {"round": seen.state["round"] + 1, "due": seen.now + pause}
    return Plan(state=following).wait(pause, f"{len(silent)} minions are silent")


def _after_deletion(fingerprint: str | None, action: Action) -> Outcome:
    if fingerprint == action.data["fingerprint"]:
        return Outcome("failed", "the master still has the key")
    if fingerprint == UNUSABLE:
        return Outcome("kept", "its key file has gone bad")
    return Outcome("kept", "another key has taken its name") if fingerprint else DONE


def _span(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{len(names)} minions, {names[0]} to {names[-1]}"


def build(context: Context, request: Request) -> list[SaltWake]:
    """One fix for each master. Masters that go by tags are looked up here; if that fails, their fix says why."""
    masters = find_masters(context)
    fixes = [SaltWake(config, cluster, instance, context, request, masters) for config, cluster, instance in masters]
    # A master that cannot say which it is, or that is not known by that id, wakes them all.
    named = [fix for fix in fixes if fix.instance in request.instance_ids]
    return named or (fixes if request.trigger == "event" or not request.instance_ids else [])
