"""The end of a wake-up: sorts the minions, and works out what the opt-ins do about the silent ones."""

from collections.abc import Mapping, Sequence

from fleetmend.core.model import REVIEW_THE_LIST, Skip
from fleetmend.core.steps import Decision
from fleetmend.core.testimony import Verdict
from fleetmend.core.values import stamp
from fleetmend.fixes.salt.hosts import Host
from fleetmend.fixes.salt.seen import SaltSeen
from fleetmend.fixes.salt.state import NAMES_KEPT, State
from fleetmend.fixes.salt.steps import DeleteKey, RestartMinion
from fleetmend.fixes.salt.verdicts import about_deletion, about_restart

GROUPS = ("answered_at_once", "woke_after_retry", "host_terminated", "running_but_silent", "silent_otherwise")
DENIED = "another key was denied under its name"
NO_OPT_INS_WITHOUT_EC2 = "without EC2 nothing shows a minion's host, so no key is deleted and no minion is restarted"


def about_denied_keys(digests: Mapping[str, str]) -> list[str]:
    """The warning, if there are any. A text is sent only once, so the digest makes a further key news."""
    named = [f"{name!r} (digest {digests[name][:8]})" for name in sorted(digests)]
    advice = (
        "Each is a rebuilt host, or a clone. For a rebuilt one, delete both keys with `salt-key -d`, "
        "start its minion again, and accept the new key."
    )
    return [f"A key was denied under the name of {_listed(named)}. {advice}"] if named else []


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - NAMES_KEPT} more" if len(items) > NAMES_KEPT else ""
    return ", ".join(items[:NAMES_KEPT]) + more


def name_bad_keys(decision: Decision[State], seen: SaltSeen) -> Decision[State]:
    decision.warnings += map(str, seen.bad_keys)
    decision.skipped += [Skip(bad.name, str(bad)) for bad in seen.bad_keys if bad.state == "accepted"]
    return decision


class Conclusion:
    """What a wake-up has found. It does not stand if any minion is `undecided`."""

    def __init__(self, state: State, seen: SaltSeen) -> None:
        self._state = state
        self._seen = seen
        self.report: Decision[State] = Decision(population=len(seen.keys), groups={group: [] for group in GROUPS})
        """All of the decision but its state and its steps."""
        self.restarts: list[RestartMinion] = []
        self.deletions: list[DeleteKey] = []
        self.undecided: list[str] = []
        """The minions that need another ping before anything is done about them."""

        for name in sorted(seen.keys):
            group = self._decide(name)
            self.report.groups.setdefault(group, []).append(name)
        self._sum_up()

    def _decide(self, name: str) -> str:
        """Plans for one minion, and returns its group."""
        seen = self._seen
        if seen.answered(name):
            return "answered_at_once" if seen.pings[name].round == 1 else "woke_after_retry"
        if name in seen.answered_elsewhere:
            return "answered_elsewhere"
        host = seen.hosts.get(name)
        if host is None:
            why = "silent, and without EC2 nothing says whether its host is gone" if seen.without_ec2 else "silent"
            self.report.skipped.append(Skip(name, why))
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
        """A key that would go only with an approval is listed too, so that somebody can give that."""
        seen = self._seen
        if not seen.config.delete_keys:
            self._keep(name, host, host.verdict)
            return
        if_approved = about_deletion(name, host, self._state.wake_up, seen, approved=True)
        if not if_approved.removes:
            self._keep(name, host, if_approved)
            return
        verdict = about_deletion(name, host, self._state.wake_up, seen, approved=seen.approval is not None)
        deletion = DeleteKey(
            target=name,
            why=f"{verdict.why}; the denied key of that name goes too" if name in seen.denied else verdict.why,
            host=host.id,
            denied=seen.denied.get(name, ""),
            fingerprint=seen.keys[name],
            weak=verdict.kind != "proven",
            needs_approval=not verdict.removes,
        )
        if deletion.needs_approval:
            self.report.refuse(
                "Some keys need your approval, because EC2 did not show a host that they answered from. "
                f"{REVIEW_THE_LIST}fleetmend apply --approve {seen.run}"
            )
        self._add(deletion)

    def _consider_restart(self, name: str, host: Host) -> None:
        seen = self._seen
        last = seen.restarted.get(name)
        for_this_request = last and (last.at >= self._state.asked_at or last.run == seen.run)
        in_the_window = last and seen.now - last.at < seen.window
        error = last.error if last else ""
        if error and for_this_request:
            self.report.end("failed", f"restart-minion {name}: {error}")
        if for_this_request or in_the_window or host.id in seen.restarted_hosts:
            lately = f"a restart failed lately: {error}" if error else "it was restarted lately"
            self.report.skipped.append(Skip(name, f"{host.verdict.why}; {lately}", host.id))
            return
        if not seen.config.restart_minions:
            self._keep(name, host, host.verdict)
            return
        verdict = about_restart(name, host, self._state.wake_up, seen)
        if not verdict.removes:
            self._keep(name, host, verdict)
            return
        # The marker is the same if the step is taken again after a crash, whichever run then takes it.
        marker = f"asked-at-{round(self._state.asked_at * 1000)}"
        self._add(RestartMinion(target=name, why=verdict.why, host=host.id, marker=marker))

    def _add(self, step: RestartMinion | DeleteKey) -> None:
        """The engine drops a step that an approval does not name. The plan must know, or it would try again."""
        approval = self._seen.approval
        if approval and step.action().key not in approval.targets:
            self.report.skipped.append(Skip(step.target, f"not a target of run {approval.run}", step.host))
        elif isinstance(step, RestartMinion):
            self.restarts.append(step)
        else:
            self.deletions.append(step)

    def _keep(self, name: str, host: Host, verdict: Verdict) -> None:
        self.report.skipped.append(Skip(name, verdict.why, host.id))
        if verdict.kind == "wait":
            self.undecided.append(name)

    def _sum_up(self) -> None:
        """Gives the report its message and its warnings."""
        seen = self._seen
        report = self.report
        opted_in = seen.config.delete_keys or seen.config.restart_minions
        counts = [f"{len(names)} {group.replace('_', ' ')}" for group, names in report.groups.items() if names]
        if seen.problem and opted_in:
            report.end("failed", seen.problem)
        elif seen.problem and report.skipped:
            report.warnings.append(seen.problem)
        # A refusal or a failure is news whenever its message changes, which the counts do with any other minion.
        if report.status == "done" and not self.restarts and not self.deletions:
            report.end("done", ", ".join(counts))
        if seen.without_ec2 and opted_in:
            report.warnings.append(NO_OPT_INS_WITHOUT_EC2)
        if report.skipped:
            report.warnings += [
                f"the master {master} could not be asked, so no silent minion is restarted or loses its key: {why}"
                for master, why in seen.unheard.items()
            ]
        if opted_in:
            report.warnings += [
                f"no minion has answered the master {master}, so none of its minions is restarted or loses its key"
                for master in sorted(set(seen.deaf_master_of.values()) - seen.unheard.keys())
            ]
        self._name_new_silences()
        self._name_denied_keys()
        name_bad_keys(report, seen)

    def _name_new_silences(self) -> None:
        """The time of the last answer tells one silence of a minion from its next."""
        seen = self._seen
        left_alone = [skip.target for skip in self.report.skipped if skip.target in seen.last_heard]
        new = {name: seen.last_heard[name] for name in left_alone if name not in seen.silence_told}
        named = [f"{name!r} (last heard {stamp(at) if at else 'never'})" for name, at in new.items()]
        if named:
            self.report.warnings.append(f"Newly silent: {_listed(named)}")

    def _name_denied_keys(self) -> None:
        seen = self._seen
        report = self.report
        report.skipped = [
            skip._replace(reason=f"{skip.reason}; {DENIED}") if skip.target in seen.denied else skip
            for skip in report.skipped
        ]
        answering = [name for name in sorted(seen.denied) if seen.answered(name) or name in seen.answered_elsewhere]
        report.skipped += [Skip(name, f"it answers, but {DENIED}") for name in answering]
        untold = {name: digest for name, digest in seen.denied.items() if name not in seen.denial_told}
        report.warnings += about_denied_keys(untold)
