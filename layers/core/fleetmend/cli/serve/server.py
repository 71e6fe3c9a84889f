"""The loop of `serve`. It only starts tasks: it never waits for the config, the store or a cluster itself."""

import gc
import logging
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from fleetmend.app.modes import KnownModes, Modes, mode_of, modes_of, news_of
from fleetmend.app.news import QUIET
from fleetmend.app.notifications import webhook_url
from fleetmend.app.pausing import pauses_in_force, sentence_about_pause
from fleetmend.app.presence import SERVING, Serving, is_followed
from fleetmend.app.runner import fixes_for, refuse_misuse
from fleetmend.app.unfinished import all_work, stored_key
from fleetmend.app.without_aws import lacks_aws, left_out, refuse_without_aws, sentence_about
from fleetmend.cli.place import Place
from fleetmend.cli.serve.log import Line
from fleetmend.cli.serve.outlets import Outlets
from fleetmend.cli.serve.own_store import OwnStore, StoreChanged
from fleetmend.cli.serve.runs import Runs
from fleetmend.cli.serve.tasks import Tasks
from fleetmend.core.context import Context
from fleetmend.core.errors import FleetmendError, StoreError, UsageError, explain
from fleetmend.core.model import Mode, Report, Request, Result, new_run
from fleetmend.core.pauses import what_is_paused
from fleetmend.core.spec import Spec
from fleetmend.core.state import Cell, Store
from fleetmend.core.values import stamp
from fleetmend.core.version import VERSION
from fleetmend.core.work import Key, fix_of
from fleetmend.fixes.registry import all_specs, installed, spec_of

log = logging.getLogger("fleetmend")

WATCH_EVERY = 5
"""Seconds between two looks at the store, for a pause and for work that nobody carries on."""
LOOP_STUCK = 60
TASK_STUCK = 1800
"""Every call has a time limit, so no outage makes one pass last this long."""
GRACE = 6
"""Seconds for which a stop waits for the steps under way. With the rest, it stays under Docker's 10."""
_TIDYING = 1.5
_KEPT = 86400
"""Seconds for which `status` tells of a serve that has vanished."""


class Server:
    """With no `names`, it runs every configured fix that it can."""

    def __init__(self, place: Place, names: Sequence[str], *, mode: Mode, every: float) -> None:
        self._names = list(dict.fromkeys(names))
        self._every = every
        self._by = place.caller()
        self._request = Request(mode=mode, trigger="schedule", by=f"serve, as {self._by}"[:300])
        self.tasks = Tasks()
        self._store = OwnStore(place.settings)
        self._outlets = Outlets(place, mode, self._store.open)
        self.metrics = self._outlets.metrics
        self._log = self._outlets.log
        self._runs = Runs(place, self._request, every=every, store=self._store, tasks=self.tasks, outlets=self._outlets)

        self._since = time.time()
        self._last_round = time.monotonic()
        self._listen = ""
        self._pauses: set[str] = set()
        self._store_trouble_told: dict[type[StoreError], float] = {}
        self._fixes: list[str] = []
        """Those that it runs, by the last config that could be read."""
        self._modes: Modes = {}
        """Of those, and of the ones that are off."""
        self._noted_modes: Modes = {}
        self._taken_up: set[tuple[Key, str]] = set()
        """Each with its run, since the last sweep. Work whose passes keep failing is tried once in each sweep."""
        self._turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        """By lease."""
        self._lock = threading.Lock()

    def check(self) -> None:
        """Raises for what is wrong from the start. Later, the same is only reported."""
        context = self._runs.context()
        for spec in map(spec_of, self._names):
            if not spec.sweeps and not spec.workflow:
                raise UsageError(f"{spec.name} has no sweep, so there is nothing to serve")
            refuse_misuse(spec, context, self._request)
            refuse_without_aws(spec, context)
            if mode_of(spec.name, context.config, self._request.mode) == "off":
                raise UsageError(f"{spec.name} is turned off in the config, so `serve` would not run it")
        self._read_modes(context)
        if not self._modes:
            fixes_for(context, [], self._request)  # It says why there is none.
        self._outlets.webhook = context.config.notify.webhook
        try:
            webhook_url(context.references, self._outlets.webhook)
        except FleetmendError as error:  # It stops no fix.
            log.error("no notification can be sent: %s", error)

    def run(self) -> None:
        """Until it is interrupted or stopped."""
        next_sweep = next_watch = time.monotonic()
        while True:
            now = self._last_round = time.monotonic()
            if now >= next_watch:
                next_watch = now + min(WATCH_EVERY, self._every)
                self.tasks.start("the watch", self.watch)
            if now >= next_sweep:
                next_sweep = now + self._every
                self.tasks.start("the sweep", self.sweep)
            if self.tasks.stopping.wait(min(next_sweep, next_watch) - now):
                return

    def begin(self, listen: str) -> None:
        self._store.adopt()
        self._listen = listen
        self._outlets.messenger.start()
        how = f"every {self._every:g} s in {self._request.mode} mode"
        own = [f"{fix}: {mode}" for fix, mode in self._modes.items() if mode != self._request.mode]
        how += f" (except {', '.join(own)})" if own else ""
        log.info("fleetmend %s serves %s %s, and listens on %s", VERSION, ", ".join(self._modes), how, listen)
        with suppress(FleetmendError):  # Before any work is taken up. The first sweep reports an error.
            self._announce_changes_of_mode(self._runs.context())

    def stop(self) -> bool:
        """False if a task still hangs. Its leases are left to expire, since a script that it began may still run."""
        self.tasks.stopping.set()
        with suppress(KeyboardInterrupt):  # A second Ctrl-C ends the waiting.
            self.tasks.wait(GRACE)
        self._outlets.messenger.close(_TIDYING)
        all_ended = self.tasks.wait(0)
        leaving = threading.Thread(target=self._leave, daemon=True)  # The store may be locked.
        leaving.start()
        leaving.join(_TIDYING)
        log.info("stopped" if all_ended else "stopped in the middle of a pass; the next one reads the state back")
        return all_ended

    def objection_to_health(self) -> str:
        if (idle := time.monotonic() - self._last_round) > LOOP_STUCK:
            return f"the loop has stood still for {idle:.0f} s"
        if (busy := self.tasks.longest_busy()) > TASK_STUCK:
            return f"a pass has been stuck for {busy:.0f} s"
        return ""

    def sweep(self) -> None:
        """Nothing runs on an old config: the edit that broke it may have been meant to protect something."""
        gc.collect()  # The client libraries' connections are in cycles, and only this closes them.
        self.metrics.sweeps.inc()
        self._taken_up = set()
        try:
            context = self._runs.context()
            self._store.count_up(context.store)  # Without writes, every fix would fail and say so in every sweep.
            self._outlets.webhook = context.config.notify.webhook
            self._announce_changes_of_mode(context)
        except FleetmendError as error:
            self._cannot_sweep(error)
            return
        self.metrics.config_ok.set(1)
        self._log.trouble("the sweep", "")
        self._say_what_is_left_out(context)
        self._read_modes(context)
        self._outlets.keep_only(lambda key: key.fix in self._fixes)
        for spec in map(spec_of, self._fixes):
            if spec.sweeps:
                self.tasks.start(spec.name, partial(self._sweep_with, spec))

    def watch(self) -> None:
        damaged: list[str] = []
        try:
            store = self._store.open()
            self._store.count_up(store)
            self._own_record(store).write(self._description(), time.time() + _KEPT)
            self._watch_the_pauses(store, damaged)
            self._take_up_work(store, damaged)
        except FleetmendError as error:
            self.metrics.store_ok.set(0)
            self._log.trouble("the store", str(error))
            if isinstance(error, StoreChanged):  # The next sweep may be hours away.
                self._tell_that_nothing_runs(error)
        else:
            self.metrics.store_ok.set(1)
            self._log.trouble("the store", "")
            self._log.state("damaged work", [Line(logging.ERROR, problem) for problem in damaged])

    def _specs(self, context: Context) -> list[Spec]:
        """A fix that was named stays whatever a later config says, since its failure is then news."""
        if self._names:
            return [spec_of(name) for name in self._names]
        configured = [spec for spec in all_specs() if spec.is_configured(context.config)]
        usable = [spec for spec in configured if not lacks_aws(spec, context)]
        return [spec for spec in usable if spec.sweeps] + [spec for spec in usable if spec.workflow and not spec.sweeps]

    def _read_modes(self, context: Context) -> None:
        self._modes = modes_of(self._specs(context), context.config, self._request.mode)
        self._fixes = [fix for fix, mode in self._modes.items() if mode != "off"]
        self.metrics.show_modes(self._modes)

    def _announce_changes_of_mode(self, context: Context) -> None:
        """Only after a start or an edit, so that two of these on one store do not contradict each other for ever."""
        modes = modes_of(self._specs(context), context.config, self._request.mode)
        if modes == self._noted_modes:
            return
        known = KnownModes(context.store, "serve")
        earlier = known.note(modes, by=self._request.caller, now=time.time(), keep=context.config.retention)
        self._noted_modes = modes
        if earlier:
            self._outlets.announce(*news_of(earlier, modes))

    def _say_what_is_left_out(self, context: Context) -> None:
        if self._names:
            return
        config = context.config
        sweeping = [spec for spec in all_specs() if spec.sweeps and spec.is_configured(config)]
        lines = [Line(logging.WARNING, sentence_about(one)) for one in left_out(sweeping, context)]
        lines += [Line(logging.ERROR, why) for name, why in installed().broken.items() if name in config.plugins]
        if not sweeping:
            lines.append(Line(logging.ERROR, "the config has no cluster, so there is nothing to sweep"))
        self._log.state("left out", lines)

    def _cannot_sweep(self, error: FleetmendError) -> None:
        self._log.trouble("the sweep", f"nothing runs until this is mended: {error}")
        if not isinstance(error, StoreError):
            self.metrics.config_ok.set(0)
        self._tell_that_nothing_runs(error)

    def _tell_that_nothing_runs(self, error: FleetmendError) -> None:
        if isinstance(error, StoreError):  # The store cannot remember for us that it was told.
            with self._lock:
                if time.time() < self._store_trouble_told.get(type(error), 0) + QUIET["failed"]:
                    return
                self._store_trouble_told[type(error)] = time.time()
        for fix in list(self._modes)[:1]:  # News is kept by fix, and one message does for all.
            self._outlets.tell(self._failure(fix, f"No fix can run: {error}"), ended=True, swept=False)

    def _sweep_with(self, spec: Spec) -> None:
        """Starts a task for each of the fix's clusters. One that is still at work is passed over."""
        unknown_cluster = Key(spec.name, "", "")
        try:
            _, fixes = fixes_for(self._runs.context(), [spec.name], self._request)
        except Exception as error:
            report = self._failure(spec.name, explain(error))
            self.metrics.record(report.results[0], 0)
            self._outlets.report(unknown_cluster, report, ended=True, swept=False)
            return
        leases = {Key(spec.name, fix.cluster, ""): fix.lease for fix in fixes}
        self._outlets.keep_only(lambda key: key.fix != spec.name or key in leases)
        for key, lease in leases.items():
            if spec.workflow:
                self.tasks.start(key, partial(self._runs.run_workflow, key))
            else:
                with self._lock:
                    turn = self._turns.setdefault(lease, threading.Lock())
                self.tasks.start(key, partial(self._runs.run_clean_up, key, turn))

    def _failure(self, fix: str, why: str) -> Report:
        return Report(new_run(time.time()), self._request.mode, [Result(fix, "").end("failed", why)])

    def _watch_the_pauses(self, store: Store, damaged: list[str]) -> None:
        pauses = {what_is_paused(one["fix"], one["cluster"]): one for one in pauses_in_force(store, damaged)}
        for what in sorted(self._pauses - pauses.keys()):
            log.info("resumed: %s", what)
        self._pauses = set(pauses)
        self.metrics.paused.set(what_is_paused("", "") in pauses)
        self.metrics.pauses.set(len(pauses))
        self._log.state("pause", [Line(logging.WARNING, sentence_about_pause(one)) for one in pauses.values()])

    def _take_up_work(self, store: Store, damaged: list[str]) -> None:
        """Work that a stopped `serve` or an interrupted command has left, and so also a cancel of it."""
        named = {key._replace(fix=fix_of(key, work)): work for key, work in all_work(store, damaged, self._fixes)}
        unfinished = {key: work for key, work in named.items() if not work.ended and key.fix in self._fixes}
        self.metrics.unfinished.set(len(unfinished))
        self._outlets.keep_only(lambda key: not key.subject or key in unfinished)
        for key, work in unfinished.items():
            if self._modes.get(key.fix) != "apply":
                continue
            if (key, work.run) in self._taken_up or work.state.needs_its_event:
                continue
            if is_followed(store, stored_key(key), time.time()):
                continue
            if self.tasks.start(key, partial(self._runs.carry_on, key, work)):
                self._taken_up.add((key, work.run))

    def _own_record(self, store: Store) -> Cell:
        return Cell(store, SERVING, f"{self._by}/{self._listen}")

    def _description(self) -> Serving:
        return Serving(
            by=self._by,
            pid=os.getpid(),
            version=VERSION,
            mode=self._request.mode,
            every=self._every,
            listen=self._listen,
            fixes=self._fixes,
            modes=self._modes,
            since=stamp(self._since),
            seen=stamp(time.time()),
        )

    def _leave(self) -> None:
        with suppress(FleetmendError):  # The record expires by itself.
            store = self._store.open()
            self._own_record(store).change(lambda _: None)
            self._store.leave(store)
