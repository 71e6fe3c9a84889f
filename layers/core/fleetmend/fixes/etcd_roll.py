"""Plans the next step of an etcd roll, from what the members show and what the roll has done.

In the roll's state, `pending` is the step that was sent and has not been seen to work. `touched` names the members
whose files can be put back, from the backups of this `epoch`. `trust` says that a CA has changed, and `leaves` that
a certificate has.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from fleetmend.core.config import EtcdCluster
from fleetmend.core.model import MAX_FAILURES, Action, Json, Plan, Quorum, Request, Skip
from fleetmend.core.values import stamp
from fleetmend.core.window import opens
from fleetmend.core.workflow import Workflow
from fleetmend.fixes import etcd_checks as checks
from fleetmend.fixes.etcd_checks import Change
from fleetmend.systems.etcd import Member

NO_WAY = (
    "{member} already has a certificate that its own process does not trust, so no member could rejoin after a "
    "restart. Put the old certificate back and roll through a bundle of both CAs, or set coordinated_restart to "
    "restart all members at once"
)


@dataclass
class Seen:
    now: float
    state: Json
    uploaded: float = 0
    refusal: str = ""
    members: Sequence[Member] = ()
    dependants: list[tuple[str, str]] = field(default_factory=list)
    """The instance and unit of each."""


@dataclass
class Roll:
    config: EtcdCluster
    request: Request
    workflow: Workflow[Seen]

    def settling(self, seen: Seen) -> int:
        """A certificate, its key and its CA arrive one after another, and on one host after another."""
        quiet = self.workflow.underway or self.request.mode == "plan" or self.request.trigger == "person"
        return 0 if quiet else max(0, math.ceil(seen.uploaded + self.config.settle - seen.now))

    def plan(self, seen: Seen) -> Plan:
        if delay := self.settling(seen):
            return Plan().wait(delay, "waiting for the uploads to end")
        if seen.refusal:
            recent = self.workflow.underway and seen.now - seen.state["moved"] < self.config.timeout
            return Plan().refuse(seen.refusal, retry_after=10 if recent else 0)
        state = seen.state if self.workflow.underway and self.request.mode == "apply" else {}
        if pending := state.get("pending"):
            if waiting := self._follow(seen, pending):
                return waiting
            state = state | {"pending": None}
        if state.get("failure"):
            return self._back_out(seen, state)
        if faults := list(dict.fromkeys(checks.faults(seen.members, seen.now))):
            why = f"nothing was restarted: {faults[0]}"
            plan = Plan(skipped=[Skip(*fault.split(": ", 1)) for fault in faults]).refuse(why)
            return (
                self._back_out(seen, state | {"failure": faults[0]}) if state.get("moves") else self._drop(seen, plan)
            )
        plan = self._next(seen, state)
        plan.warnings = checks.expiring(seen.members, seen.now + self.config.warn_before)
        return plan

    def _next(self, seen: Seen, state: Json) -> Plan:
        members, last, goal = seen.members, seen.state, checks.generation(seen.members)
        retried = self.request.trigger == "person" and not self.workflow.witnessed(last)
        if last.get("status") == "failed" and last["failed"] == goal and not retried:
            why = f"{last['message']}. Apply etcd-restart by hand to try again"
            return Plan().end("failed" if self.workflow.witnessed(last) else "refused", why)
        locked, down = checks.locked_out(members, seen.now), [str(member) for member in members if not member.healthy]
        if locked and not self.config.coordinated_restart:
            return self._drop(seen, Plan().refuse(NO_WAY.format(member=locked)))
        steps = self._together(seen) if locked else self._steps(seen, state, goal != last.get("generation"))
        if not locked and (objection := f"{', '.join(down)} is not healthy" if down else _strangers(members)):
            if state.get("moves") and seen.now - state["moved"] > self.config.timeout:
                return self._back_out(seen, state | {"failure": objection})
            if state.get("moves"):
                return Plan().wait(2, objection)
            return self._drop(seen, Plan().refuse(f"nothing was restarted: {objection}"))
        if not steps:
            plan = Plan(message="every member has loaded its certificates" if state else "")
            plan = self.workflow.finish(plan, seen.now, generation=goal) if state else plan
            return plan.wait(1, "more was uploaded meanwhile") if state and seen.uploaded > state["began"] + 1 else plan
        quorum = _quorum(members)
        if len(members) < 3 and any(step.voter for step in steps):
            why = f"a restart takes a cluster of {len(members)} out of service; set allow_downtime to accept that"
            return self._drop(seen, Plan().refuse(why))
        start = opens(self.config.window, seen.now) if self.config.window else seen.now
        closed = f"the maintenance window opens at {stamp(start)}" if start > seen.now else ""
        if self.request.mode == "plan":
            return Plan(steps, quorum=quorum, message=closed)
        if closed:
            return Plan().wait(min(math.ceil(start - seen.now), 3600), closed)
        if not state:
            # The next inspection stages the files that the whole roll then uses.
            roll = hashlib.sha256(f"{self.workflow.run}{seen.now}".encode()).hexdigest()[:16]
            begun = {"id": roll, "began": seen.now, "moved": seen.now, "generation": last.get("generation")}
            return Plan(state=begun).wait(1, f"starting a roll of {len(steps)} steps")
        return self._send(seen, state, steps[0], quorum)

    def _steps(self, seen: Seen, state: Json, changed: bool) -> list[Action]:
        """All that remains, in order."""
        members = seen.members
        trust = list(checks.trust_changes(members, seen.now))
        leaves = list(checks.leaf_changes(members))
        distrust = list(checks.distrust_changes(members, [str(c.member) for c in trust if c.install == "bundle"]))
        restarted = [*state.get("restarted", ()), *(str(c.member) for c in trust + leaves + distrust if c.restart)]
        always = self.config.restart == "always" and changed
        forced = list(checks.forced_changes(members, restarted)) if always else []
        dependants = self._dependants(seen, state) if trust or distrust or always or state.get("trust") else []
        # While an expired certificate is installed, a member that restarts cannot rejoin.
        refused = any(side.handshake == "refused" for member in members for side in member.sides.values())
        first = leaves + trust if refused else trust + leaves
        # A dependant can move once the members serve the new CA's certificates, and must before the old CA goes.
        return [*map(self._action, first), *dependants, *map(self._action, distrust + forced)]

    def _together(self, seen: Seen) -> list[Action]:
        why = "no rolling restart can work, and coordinated_restart is set"
        install = "all" if self.config.acm or self.config.puppet else "none"
        data = {"members": {str(m): _before(m) for m in seen.members}, "install": install, "restart": True}
        return [Action("restart-all", self.config.name, why, data=data), *self._dependants(seen, {})]

    def _dependants(self, seen: Seen, state: Json) -> list[Action]:
        why = "it must load the new certificates too"
        steps = [
            Action("restart-dependant", f"{unit} on {i}", why, host=i, data={"unit": unit})
            for i, unit in seen.dependants
        ]
        return [step for step in steps if step.target not in state.get("dependants", ())]

    def _action(self, change: Change) -> Action:
        member, name = str(change.member), "restart-member" if change.restart else "install-certificate"
        data = {"members": {member: _before(change.member)}, "install": change.install, "restart": change.restart}
        accepted = self.config.allow_downtime and len(change.member.roster) < 3
        voter = member if change.restart and not accepted else ""
        role = "the leader" if change.member.leads else "a follower"
        return Action(name, member, f"{role}; {change.why}", voter=voter, returns=True, host=member, data=data)

    def _send(self, seen: Seen, state: Json, action: Action, quorum: Quorum | None) -> Plan:
        moves, data, members = state.get("moves", 0) + 1, action.data, list(action.data.get("members", ()))
        if moves > 6 * len(seen.members) + len(seen.dependants) and not state.get("failure"):
            return self._back_out(seen, state | {"failure": "the members' files keep changing"})
        installs, last_leaf = data.get("install", "none") != "none", state.get("leaves")
        # Once something trusts the new CA alone, the old certificates must never come back.
        if last_leaf and not state.get("failure") and ("unit" in data or data["install"] == "ca"):
            state = state | {"epoch": moves, "touched": [], "leaves": False}
        data |= {"roll": state["id"], "marker": f"{state['id']}-{moves}", "epoch": state.get("epoch", 0)}
        index = max((int(member.status.get("raftIndex", 0)) for member in seen.members), default=0)
        state = state | {
            "moves": moves,
            "moved": seen.now,
            "touched": sorted({*state.get("touched", ()), *(members if installs else ())}),
            "restarted": sorted({*state.get("restarted", ()), *(members if data.get("restart") else ())}),
            "leaves": state.get("leaves") or data.get("install") in ("leaf", "all"),
            "trust": state.get("trust") or bool(data.get("restart") and _retrusts(action, seen.members)),
            "pending": {"action": asdict(action), "index": index, "tries": 1},
        }
        return Plan([action], quorum=quorum, state=state).wait(1, f"{action.action} {action.target}")

    def _follow(self, seen: Seen, pending: Json) -> Plan | None:
        """What to do about the step that was sent. None if it has worked, or if it has failed for good."""
        state, action = seen.state, Action(**pending["action"])
        before, waited = action.data.get("members", {}), seen.now - state["moved"]
        members = [member for member in seen.members if str(member) in before]
        if state.get("failure") and not pending.get("mending"):
            return None
        if "unit" in action.data:
            if action.target in state.get("dependants", ()):
                return None
            unstarted, problem = True, f"{action.target} is not running again"
        else:
            unstarted = any(member.digest == before[str(member)]["digest"] for member in members)
            problems = (_unready(m, before[str(m)], action.data["restart"], pending["index"]) for m in members)
            problem = next(filter(None, problems), "")
        if not problem and not unstarted:
            return None
        unsent = not pending.get("sent") and pending["tries"] <= MAX_FAILURES
        if unstarted and (unsent or ("unit" in action.data and waited < self.config.timeout)):
            # The marker makes a second delivery harmless. If the first may never have left, the time starts again.
            again = state | {"pending": pending | {"tries": pending["tries"] + 1}, "moved": seen.now}
            plan = Plan([action], quorum=_quorum(seen.members), state=again if unsent else None)
            return plan.wait(1, problem or f"{action.action} {action.target}")
        if waited < self.config.timeout:
            return Plan().wait(1, problem or f"{action.target} has not taken the step yet")
        if state.get("failure"):
            return None
        failed = state | {"failure": problem or f"{action.target} never took the step", "pending": None}
        return self._back_out(seen, failed)

    def _back_out(self, seen: Seen, state: Json) -> Plan:
        """Put the files back everywhere, start what this roll has stopped, and say how things stand."""
        why = f"stopped: {state['failure']}"
        if state.get("touched"):
            data = {"roll": state["id"], "epoch": state.get("epoch", 0), "restore": state["touched"]}
            action = Action("restore-files", ", ".join(state["touched"]), why, data=data)
            return Plan([action], state=state).wait(1, why)
        lost = [
            m
            for m in seen.members
            if not m.healthy and str(m) in set(state.get("restarted", ())) & set(state.get("restored", ()))
        ]
        if lost and not state.get("revived") and not lost[0].problems:
            action = self._action(Change(lost[0], "none", True, "it is down, and has its old files back"))
            action.voter = ""  # It has no vote to lose.
            plan = self._send(seen, state | {"revived": True}, action, None)
            assert plan.state
            plan.state["pending"]["mending"] = True
            return plan
        healthy = [str(member) for member in seen.members if member.healthy]
        down = ", ".join(str(member) for member in seen.members if not member.healthy)
        files = (
            f"the files of {', '.join(state['restored'])} are back"
            if state.get("restored")
            else "no file needed putting back"
        )
        if state.get("epoch"):
            files += ", and the new certificates stay because the old CA is no longer trusted everywhere"
        stand = f"{len(healthy)} of {len(seen.members)} members are healthy{f' (not {down})' if down else ''}"
        plan = Plan().end("failed", f"{why}; {files}; {stand}")
        return self.workflow.finish(
            plan, seen.now, failed=checks.generation(seen.members), generation=state["generation"]
        )

    def _drop(self, seen: Seen, plan: Plan) -> Plan:
        """A roll that has changed nothing just ends."""
        untouched = self.workflow.underway and not seen.state.get("moves")
        return self.workflow.finish(plan, seen.now, generation=seen.state["generation"]) if untouched else plan


def _quorum(members: Sequence[Member]) -> Quorum:
    return Quorum(next((str(m) for m in members if m.leads), ""), {str(m): m.healthy for m in members})


def _before(member: Member) -> Json:
    return {"digest": member.digest, "process": member.process}


def _retrusts(action: Action, members: Sequence[Member]) -> bool:
    stale = any(side.stale for m in members if str(m) in action.data["members"] for side in m.sides.values())
    return stale or action.data["install"] != "none"


def _unready(member: Member, before: Json, restarted: bool, index: int) -> str:
    if restarted and member.process in ("", before["process"]):
        return f"{member} has not started again"
    if not member.healthy:
        return f"{member} is not healthy"
    if int(member.status.get("raftAppliedIndex") or member.status["raftIndex"]) < index:
        return f"{member} has not caught up"
    if restarted and (
        not checks.serves_its_files(member) or any(s.stale or s.handshake != "accepted" for s in member.sides.values())
    ):
        return f"{member} has not loaded its files"
    return ""


def _strangers(members: Sequence[Member]) -> str:
    """Every voter must be among the hosts that were checked, and every host in the one cluster."""
    found = {member.id for member in members}
    for member in members:
        if (voters := {entry["ID"] for entry in member.roster if not entry.get("isLearner")}) != found:
            return f"{member} counts {len(voters)} voting members, which are not the {len(members)} configured hosts"
    return ""
