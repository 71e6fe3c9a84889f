"""The runs of `serve`. Each is of one fix in one cluster, and each pass reads the config and its mode anew."""

import threading
import time
from contextlib import suppress

from fleetmend.app.context import load_context
from fleetmend.app.modes import mode_of
from fleetmend.app.presence import is_followed
from fleetmend.app.runner import fixes_for, run_fixes
from fleetmend.app.unfinished import stored_key
from fleetmend.cli.passes import PASS_SECONDS, needs_another_pass
from fleetmend.cli.place import Place
from fleetmend.cli.serve.outlets import Outlets
from fleetmend.cli.serve.own_store import OwnStore
from fleetmend.cli.serve.tasks import Tasks
from fleetmend.core.context import Context
from fleetmend.core.engine import Engine
from fleetmend.core.errors import NothingToRun, StoreError, explain
from fleetmend.core.machine import take_part
from fleetmend.core.model import MAX_FAILURES, Report, Request, Result, new_run
from fleetmend.core.work import Key, State, Work

MOST_PASSES = 25
"""A clean-up that still waits after so many is left to the next sweep."""
STAND_ASIDE = 2
"""Seconds between two looks at whether a command still follows its work."""


class Runs:
    """Each public method is the whole of a task, whose name is the `key`."""

    def __init__(
        self, place: Place, request: Request, *, every: float, store: OwnStore, tasks: Tasks, outlets: Outlets
    ) -> None:
        self._place = place
        self._request = request
        self._every = every
        self._tasks = tasks
        self._outlets = outlets
        self._store = store

    def context(self) -> Context:
        self._store.check_path()
        context = load_context(self._place.settings)
        self._store.check_content(context.store)
        context.flags = self._place.flags_elsewhere
        return context

    def run_clean_up(self, key: Key, turn: threading.Lock) -> None:
        """The fixes that share a lease share a `turn`. Each pass is a run of its own, as in a stack."""
        for _ in range(MOST_PASSES):
            with turn:
                report = self._pass(key, self._request, new_run(time.time()))
            if report is None:
                return
            self._outlets.report(key, report, ended=True, swept=True)
            waits = report.mode == "apply" and any(map(needs_another_pass, report.public(0)["results"]))
            if not waits or not self._rest(key, report):
                return

    def run_workflow(self, key: Key) -> None:
        self._follow(key, self._request, new_run(time.time()), swept=True)

    def carry_on(self, key: Key, work: Work[State]) -> None:
        """Under the run that began the work, so that it counts as no new request and moves no deadline."""
        request = self._request.model_copy(update={"cluster": key.cluster} | work.state.options(key.subject))
        with suppress(StoreError):  # The next sweep tries again.
            take_part(self._store.open(), stored_key(key), work.run, time.time())
            self._follow(key, request, work.run, swept=False)

    def _follow(self, key: Key, request: Request, run: str, *, swept: bool) -> None:
        failures = 0
        had_earlier_passes = not swept
        while self._wait_for_commands(key) and (report := self._pass(key, request, run)):
            failures = failures + 1 if report.status == "failed" else 0
            ended = report.mode == "plan" or not report.retry_after or failures > MAX_FAILURES
            self._outlets.report(key, report, ended=ended, swept=swept, had_earlier_passes=had_earlier_passes)
            had_earlier_passes = True
            if ended or not self._rest(key, report):
                return

    def _wait_for_commands(self, key: Key) -> bool:
        """False if the task must end."""
        with suppress(StoreError):  # The pass meets the same error, and reports it.
            while is_followed(self._store.open(), stored_key(key), time.time()):
                if not self._tasks.rest(key, STAND_ASIDE):
                    return False
        return True

    def _rest(self, key: Key, report: Report) -> bool:
        """False if the task must end. No rest outlasts a sweep, so that a cancel or a new config is noticed."""
        return self._tasks.rest(key, min(report.retry_after or 1, max(self._every, 1)))

    def _pass(self, key: Key, request: Request, run: str) -> Report | None:
        """None if the process is stopping."""
        if self._tasks.stopping.is_set():
            return None
        began = time.monotonic()
        try:
            report = self._run_fix(key, request, run)
        except Exception as error:  # The config, the store or the fix's own set-up; the engine has caught the rest.
            report = Report(run, request.mode, [Result(key.fix, key.cluster).end("failed", explain(error))])
        for result in report.results:
            self._outlets.metrics.record(result, time.monotonic() - began)
        return report

    def _run_fix(self, key: Key, request: Request, run: str) -> Report:
        context = self.context()
        context.run_id = run
        mode = mode_of(key.fix, context.config, self._request.mode)
        if mode == "off":
            return Report(run, "plan", [Result(key.fix, key.cluster, message="it has been turned off in the config")])
        request = request.model_copy(update={"mode": mode})
        _, everywhere = fixes_for(context, [key.fix], request)
        fixes = [fix for fix in everywhere if fix.cluster == key.cluster]
        if not fixes:
            raise NothingToRun(f"{NothingToRun.OPENING}no cluster is named {key.cluster!r}")
        engine = Engine(
            context.config,
            context.store,
            deadline=context.clock() + PASS_SECONDS,
            clock=context.clock,
            stopping=self._tasks.stopping.is_set,
            records_repeats=False,
        )
        return run_fixes(context, engine, request, fixes)
