"""`fleetmend cancel RUN`: finds a run's work, and builds the workflows that back out of it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fleetmend.app.commands import cancel_command
from fleetmend.app.unfinished import all_work
from fleetmend.core.context import Context
from fleetmend.core.errors import UsageError
from fleetmend.core.journal import Journal, Note
from fleetmend.core.machine import Machine, Turn
from fleetmend.core.model import Action, Fix, Outcome, Plan, Request
from fleetmend.core.state import Cell, Store
from fleetmend.core.steps import Decision, Step
from fleetmend.core.work import EARLIER_RELEASE, Key, State, Work, fix_of
from fleetmend.fixes.registry import is_workflow, spec_of


class OrphanedWork(Machine[State, str]):
    """Ends work whose cluster the config no longer has. Nothing can be put back there."""

    step_types = ()

    def __init__(self, key: Key, work: Work[State], context: Context, request: Request) -> None:
        self.name = fix_of(key, work)
        self.stored_as = key.fix
        self.state_type = type(work.state)
        systems = spec_of(key.fix).systems
        super().__init__(
            systems[0] if systems else key.fix,
            key.cluster,
            store=context.store,
            clock=context.clock,
            run=context.run_id,
            request=request,
            subject=key.subject,
        )

    def look(self, turn: Turn[State]) -> str:
        return f"{self.cluster} is not among the configured clusters, so nothing was put back there."

    def decide(self, turn: Turn[State], seen: str) -> Decision[State]:
        state = turn.state.changed(phase="cancelled") if turn.state else None
        return Decision(state, message=seen)

    def take(self, steps: Sequence[Step]) -> list[Outcome]:
        return []


class SupersededWork(Fix[None]):
    """Answers a cancel's last pass when its work has ended and newer work has taken its place in the store."""

    def __init__(self, note: Note) -> None:
        self.name = note.fix
        super().__init__("cancel", note.cluster)
        self.lease = f"cancel/{note.run}"

    def observe(self) -> None:
        return None

    def plan(self, seen: None) -> Plan:
        return Plan(message="The work has ended, and newer work has begun since.")

    def apply(self, actions: Sequence[Action]) -> list[Outcome]:
        return []


class NoWork(UsageError):
    """The store has no work that this run began or carried on."""


def work_of(store: Store, run: str) -> list[tuple[Key, Work[State]]]:
    """What the run began, or carried on. Raises if there is nothing. Other work's damaged record is no obstacle."""
    damaged: list[str] = []
    stored = list(all_work(store, damaged))
    if found := [(key, work) for key, work in stored if _belongs(store, run, key, work)]:
        return found
    others = ", ".join(sorted({f"{work.run} ({fix_of(key, work)})" for key, work in stored if not work.ended})[:5])
    hints = [_why_no_work(store, run), f"Under way: {others}." if others else "Nothing is under way.", *damaged[:3]]
    raise NoWork(f"run {run} has no work to cancel: {' '.join(hints)}")


def _why_no_work(store: Store, run: str) -> str:
    try:
        heads = Journal(store).passes(run)
    except UsageError:
        return "it is not on record in this store. A stack's runs need --stack."
    fixes = sorted({head["fix"] for head in heads})
    if not any(map(is_workflow, fixes)):
        return f"it ran {', '.join(fixes)}, and only a workflow can be cancelled. A pause stops a clean-up."
    if all(head["request"].get("mode", "plan") == "plan" for head in heads):
        return "it only planned."
    return "it began none, or its work has ended."


def _belongs(store: Store, run: str, key: Key, work: Work[State]) -> bool:
    if run == work.run or Cell(store, "joined", f"{run}/{key}").read() == {"work": work.run}:
        return True
    if work.started_by != EARLIER_RELEASE:
        return False
    with suppress(UsageError):  # Only the audit record says which runs the first release had at this work.
        passes = Journal(store).passes(run)
        heads = [head for head in passes if head["fix"] == key.fix and head["cluster"] == key.cluster]
        return any(not key.subject or key.subject in head["request"].get("instance_ids", ()) for head in heads)
    return False


def build_cancel(context: Context, request: Request, names: Sequence[str] = ()) -> list[Fix[Any]]:
    """With `names`, only the work of those fixes: a function's role reaches no other fix's systems."""
    assert request.cancel
    extra = request.options()
    if request.approve:
        extra.add("approve")
    if extra:
        raise UsageError(f"cancel does not take {', '.join(sorted(extra))}")
    try:
        found = work_of(context.store, request.cancel)
    except NoWork:
        if notes := [note for note in Journal(context.store).notes_on(context.run_id) if note.what == "cancelled"]:
            return [SupersededWork(note) for note in notes]
        raise
    stored_names = {spec_of(name).stored_name for name in names}
    if names and stored_names.isdisjoint(key.fix for key, _ in found):
        owners = sorted({fix_of(key, work) for key, work in found})
        functions = " and ".join(f"{context.config.stack}-{fix}" for fix in owners)
        raise UsageError(f"run {request.cancel} is not work of {names[0]}: send this to the function {functions}")
    fixes: list[Fix[Any]] = []
    for key, work in found:
        if request.cluster in (None, key.cluster) and (not names or key.fix in stored_names):
            fixes += _build_for(key, work, context, request)
    return fixes


def _build_for(key: Key, work: Work[State], context: Context, request: Request) -> list[Fix[Any]]:
    """The workflow that owns the work. Without its cluster, the work is ended only if the request names that."""
    fields = {"cancel": work.run, "cluster": key.cluster} | work.state.options(key.subject)
    narrowed = request.model_copy(update=fields)
    spec = spec_of(fix_of(key, work))
    built = spec.load().build(context, narrowed) if spec.is_configured(context.config) else ()
    if owners := [fix for fix in built if fix.key == key]:
        return owners
    if request.cluster is None:
        raise UsageError(
            f"the config has no cluster {key.cluster}, so nothing could be put back there. Use the config that "
            f"the run used. If that cluster is gone for good, name it: {cancel_command(work.run)} "
            f"--cluster {key.cluster}"
        )
    return [OrphanedWork(key, work, context, narrowed)]
