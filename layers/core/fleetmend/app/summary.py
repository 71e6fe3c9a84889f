"""A report in sentences, as both the command and a notification give it."""

from collections.abc import Iterator, Sequence

from fleetmend.app.commands import with_flags
from fleetmend.app.prose import wrapped
from fleetmend.app.rows import Row
from fleetmend.core.model import EVERY_CLUSTER, REVIEW_THE_LIST
from fleetmend.core.public import Mode, PublicAction, PublicReport, PublicResult
from fleetmend.core.wording import counted
from fleetmend.fixes.registry import find, is_workflow


def title_of(fix: str, cluster: str) -> str:
    """A workflow that takes a host through all of its clusters is on none of them."""
    has_no_cluster = not cluster or (cluster == EVERY_CLUSTER and is_workflow(fix))
    return fix if has_no_cluster else f"{fix} on {cluster}"


def standing(result: PublicResult, mode: Mode) -> str:
    """The status and the counts. A plan is not called done, since nothing was."""
    totals, status = result["totals"], result["status"]
    counts = [f"{count} {outcome}" for outcome, count in totals["outcomes"].items()]
    if totals["skipped"]:
        counts.append(f"{totals['skipped']} left alone")
    if status == "done" and mode == "plan":
        return ", ".join(counts) or "nothing to do"
    if status == "done" and not counts:
        return "done (nothing to do)"
    return f"{status} ({', '.join(counts)})" if counts else status


def _why(action: PublicAction) -> str:
    """The evidence for an action, and then what became of it."""
    weak = " (which is not proof)" if action["weak"] else ""
    detail = f"; {action['outcome']}: {action['detail']}" if action["detail"] else ""
    return action["evidence"] + weak + detail


def action_rows(actions: Sequence[PublicAction], flags: str) -> list[Row]:
    return [
        Row(
            outcome=action["outcome"],
            action=action["action"],
            target=action["target"],
            why=with_flags(_why(action), flags),
        )
        for action in actions
    ]


def message_lines(result: PublicResult, shown: Sequence[PublicAction], width: int, flags: str) -> Iterator[str]:
    """Each reason that the `shown` actions do not give already. The command that approves is left to `next_steps`."""
    given = {with_flags(f"{action['action']} {action['target']}: {action['detail']}", flags) for action in shown}
    for reason in with_flags(result["message"], flags).split(" | "):
        if reason not in given:
            yield from wrapped(reason.partition(REVIEW_THE_LIST)[0], width, indent=2)


def next_steps(report: PublicReport) -> list[str]:
    """What a refusal, a failure or a removal leaves to the reader. The commands may still lack their flags."""
    steps = []
    results = report["results"]
    if any(map(_can_be_undone, results)):
        steps.append(f"To restore what was removed, as far as that can be done: fleetmend undo {report['run']}")
    if failed := dict.fromkeys(result["fix"] for result in results if result["status"] == "failed"):
        known = [fix for fix in failed if find(fix)]
        steps.append(f"To check addresses, tokens and rights: {' '.join(['fleetmend doctor', *known])}")
    reasons = (reason.partition(REVIEW_THE_LIST) for result in results for reason in result["message"].split(" | "))
    steps += dict.fromkeys(REVIEW_THE_LIST + command for _, asks, command in reasons if asks)
    return steps


def _can_be_undone(result: PublicResult) -> bool:
    spec = find(result["fix"])
    return bool(spec and spec.undo and result["totals"]["outcomes"].get("done"))


def more_rows(count: int) -> str:
    return f"{counted(count, 'more target is', 'more targets are')} not listed here."
