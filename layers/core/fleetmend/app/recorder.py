"""What a run leaves for `history` and `status`: who asked for it, its sweeps, and what awaits approval."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, TypedDict

from fleetmend.core.errors import explain
from fleetmend.core.journal import Journal, Note, position
from fleetmend.core.machine import Machine
from fleetmend.core.model import Fix, Mode, Request, Result, Status
from fleetmend.core.state import Store, digest, pack, unpack
from fleetmend.core.values import stamp
from fleetmend.core.work import cancelled_by
from fleetmend.fixes.registry import find, is_workflow

log = logging.getLogger("fleetmend")

SWEEPS, APPROVALS = "sweep", "approval"
"""Spaces of the store."""


class Sweep(TypedDict):
    """The last pass of a fix that looked at a whole cluster."""

    fix: str
    cluster: str
    run: str
    time: str
    mode: Mode
    status: Status
    by: str


class Approval(TypedDict):
    """A run whose targets go only if a person approves them."""

    fix: str
    cluster: str
    run: str
    time: str
    targets: int


class Recorder:
    """Records one pass of a run. The audit record of its actions is the engine's, and does not depend on this."""

    def __init__(self, store: Store, run: str, request: Request, *, now: float, keep: float) -> None:
        self._store = store
        self._run = run
        self._request = request
        self._time = stamp(now)
        self._order = position(now)
        self._expires = now + keep

    def note_who_asked(self, fixes: Sequence[Fix[Any]]) -> None:
        if self._request.mode != "apply":
            return
        for fix in fixes:
            with _best_effort(f"who asked for {fix.name}"):
                for note in self._notes(fix):
                    Journal(self._store).note(note, self._expires)

    def note_results(self, results: Sequence[Result]) -> None:
        if self._request.cancel or self._request.undo:
            return
        for result in results:
            with _best_effort(f"the status of {result.fix}"):
                if self._is_sweep(result):
                    self._note_sweep(result)
                self._note_approval(result)

    def _notes(self, fix: Fix[Any]) -> Iterator[Note]:
        request = self._request
        note = Note("started", run=self._run, by=request.caller, order=self._order, fix=fix.name, cluster=fix.cluster)
        if request.approve:
            yield note._replace(what="approved", why=f"the targets of run {request.approve}", about=request.approve)
        if not isinstance(fix, Machine) or (work := fix.stored()) is None:
            return
        note = note._replace(target=fix.key.subject or ", ".join(request.groups))
        if work.run == self._run and (work.changing or not work.ended):
            yield note
        if work.run == fix.request.cancel and cancelled_by(self._store, fix.key, work) == request.caller:
            yield note._replace(what="cancelled", why=f"the work of run {work.run}", about=work.run)

    def _is_sweep(self, result: Result) -> bool:
        """Whether the pass looked at the whole cluster."""
        spec = find(result.fix)
        return bool(spec and spec.sweeps) and not self._request.options() and not self._request.approve

    def _note_sweep(self, result: Result) -> None:
        sweep = Sweep(
            fix=result.fix,
            cluster=result.cluster,
            run=result.repeats or self._run,
            time=self._time,
            mode=self._request.mode,
            status=result.status,
            by=self._request.caller,
        )
        self._store.put(SWEEPS, f"{result.fix}/{result.cluster}", pack(sweep), self._expires)

    def _note_approval(self, result: Result) -> None:
        """Each set of options that was refused has one entry. A sweep settles them all, another pass its own."""
        request = self._request
        prefix = f"{result.fix}/{result.cluster}/"
        own_key = prefix + digest([(option, request.option(option)) for option in sorted(request.options())])
        targets = sum(action.awaits_approval for action in result.actions)
        if targets:
            run = result.repeats or self._run
            approval = Approval(fix=result.fix, cluster=result.cluster, run=run, time=self._time, targets=targets)
            self._store.put(APPROVALS, own_key, pack(approval), self._expires)
        elif not _saw_every_target(result, request.mode):
            return
        entries = takewhile(lambda item: item[0].startswith(prefix), self._store.scan(APPROVALS, prefix))
        for key, raw in list(entries):
            if request.approve:
                settled = request.mode == "apply" and result.status == "done" and unpack(raw)["run"] == request.approve
            elif key == own_key:
                settled = not targets
            else:
                settled = self._is_sweep(result)
            if settled:
                self._store.swap(APPROVALS, key, raw, None)


def _saw_every_target(result: Result, mode: Mode) -> bool:
    """A pass that failed or met a lease says nothing of what needs approval. A workflow knows only at its end."""
    if is_workflow(result.fix):
        return result.status == "done" and (mode == "apply" or not result.actions)
    return result.status == "done" or (result.status != "failed" and bool(result.actions))


@contextmanager
def _best_effort(what: str) -> Iterator[None]:
    """The pass has happened by now, so its report must not be lost over this."""
    try:
        yield
    except Exception as error:
        log.warning("%s was not recorded: %s", what, explain(error))
