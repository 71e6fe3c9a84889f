"""The end of a wake-up: sorts the minions, and plans what the opt-ins do about the silent ones."""

from dataclasses import dataclass, field

from fleetmend.core.config import SaltMaster
from fleetmend.core.model import Action, Plan, Skip
from fleetmend.core.testimony import Verdict
from fleetmend.fixes.salt.hosts import Host
from fleetmend.fixes.salt.seen import Seen
from fleetmend.fixes.salt.verdicts import about_deletion, about_restart

GROUPS = ("answered_at_once", "woke_after_retry", "host_terminated", "running_but_silent", "silent_otherwise")


def name_bad_keys(plan: Plan, seen: Seen) -> Plan:
    plan.warnings += map(str, seen.bad_keys)
    plan.skipped += [Skip(bad.name, str(bad)) for bad in seen.bad_keys if bad.state == "accepted"]
    return plan


@dataclass
class Conclusion:
    """The last plan of a wake-up. It does not stand if any minion is `undecided`."""

    seen: Seen
    config: SaltMaster
    run: str
    window: float
    approved: bool
    plan: Plan = field(default_factory=Plan)
    undecided: list[str] = field(default_factory=list)
    """The minions that need another ping before anything is done about them."""

    def __post_init__(self) -> None:
        seen, plan = self.seen, self.plan
        plan.population, plan.groups = len(seen.keys), {group: [] for group in GROUPS}
        for name in sorted(seen.keys):
            plan.groups.setdefault(self._sort(name), []).append(name)
        plan.actions.sort(key=lambda action: action.action == "delete-key")
        counts = [f"{len(names)} {group.replace('_', ' ')}" for group, names in plan.groups.items() if names]
        plan.end("done", ", ".join(counts))
        if seen.problem and (self.config.delete_keys or self.config.restart_minions):
            plan.end("failed", seen.problem)
        elif seen.problem and plan.skipped:
            plan.warnings.append(seen.problem)
        if plan.skipped:
            plan.warnings += [
                f"the master {master} could not be asked, so no silent minion is restarted or loses its key: {why}"
                for master, why in seen.unheard.items()
            ]
        if self.config.delete_keys or self.config.restart_minions:
            plan.warnings += [
                f"no minion has answered the master {master}, so none of its minions is restarted or loses its key"
                for master in sorted(set(seen.deaf.values()) - seen.unheard.keys())
            ]
        name_bad_keys(plan, seen)

    def _sort(self, name: str) -> str:
        """Plans for one minion, and returns its group."""
        host = self.seen.hosts.get(name)
        if self.seen.answered(name):
            return "answered_at_once" if self.seen.marks[name]["round"] == 1 else "woke_after_retry"
        if name in self.seen.elsewhere:
            return "answered_elsewhere"
        if host is None:
            self.plan.skipped.append(Skip(name, "silent"))
            return "silent_otherwise"
        if host.verdict.removes or host.doubt:
            self._consider_deletion(name, host)
            return "silent_otherwise" if host.doubt else "host_terminated"
        if host.instance and host.instance.state == "running":
            self._consider_restart(name, host)
            return "running_but_silent"
        self._keep(name, host, host.verdict)
        return "silent_otherwise"

    def _consider_deletion(self, name: str, host: Host) -> None:
        if not self.config.delete_keys:
            self._keep(name, host, host.verdict)
            return
        verdict = about_deletion(name, host, self.seen, self.config, approved=self.approved)
        with_approval = about_deletion(name, host, self.seen, self.config, approved=True)
        if not with_approval.removes:
            self._keep(name, host, with_approval)
            return
        fingerprint = self.seen.keys[name]
        deletion = Action(
            "delete-key",
            target=name,
            evidence=verdict.why,
            key=f"{name} {fingerprint}",
            weak=verdict.kind != "proven",
            host=host.id,
            data={"fingerprint": fingerprint},
        )
        if not verdict.removes:
            deletion.outcome, deletion.detail = "refused", "it needs your approval"
            self.plan.refuse(
                "Some keys need your approval, because EC2 did not show where they last answered from. "
                f"Review the list, then run: fleetmend apply --approve {self.run}"
            )
        self.plan.actions.append(deletion)

    def _consider_restart(self, name: str, host: Host) -> None:
        attempt = self.seen.restarted.get(name, {"at": 0})
        if attempt.get("error") and attempt["run"] == self.run:
            self.plan.end("failed", f"restart-minion {name}: {attempt['error']}")
        if self.seen.now - attempt["at"] < self.window or host.id in self.seen.restarted_hosts:
            lately = (
                f"a restart failed lately: {error}" if (error := attempt.get("error")) else "it was restarted lately"
            )
            self.plan.skipped.append(Skip(name, f"{host.verdict.why}; {lately}", host.id))
        elif not self.config.restart_minions:
            self._keep(name, host, host.verdict)
        elif (verdict := about_restart(name, host, self.seen, self.config)).removes:
            self.plan.actions.append(Action("restart-minion", name, evidence=verdict.why, weak=True, host=host.id))
        else:
            self._keep(name, host, verdict)

    def _keep(self, name: str, host: Host, verdict: Verdict) -> None:
        self.plan.skipped.append(Skip(name, verdict.why, host.id))
        if verdict.kind == "wait":
            self.undecided.append(name)
