"""What /metrics shows. A label is a fix, a configured cluster or a fixed word, and never a target or a message."""

import time
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Info, ProcessCollector, disable_created_metrics

from fleetmend.app.modes import Modes
from fleetmend.core.config import FixMode
from fleetmend.core.model import Mode, Result, Status
from fleetmend.core.version import VERSION

_PLACE = ("fix", "cluster")
_TRIED = ("done", "kept", "failed", "unknown")
"""The outcomes of an action that went to the cluster."""


class Metrics:
    """The metrics of one `serve`."""

    def __init__(self, mode: Mode) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        Info("fleetmend", "The version and the mode.", registry=self.registry).info({"version": VERSION, "mode": mode})
        self.sweeps = self._counter("sweeps", "Sweeps begun.")
        self.unsent = self._counter("notification_failures", "Notifications that the webhook did not take.")
        self.config_ok = self._gauge("config_ok", "1 if the last sweep could read the config.")
        self.store_ok = self._gauge("store_ok", "1 if the store answered the last time that it was asked for work.")
        self.paused = self._gauge("paused", "1 during a pause of everything.")
        self.pauses = self._gauge("pauses", "Pauses in force, those of one fix or cluster included.")
        self._modes = self._gauge("fix_mode", "1 for the mode that a fix is in.", "fix", "mode")
        self.unfinished = self._gauge("unfinished_work", "Workflows that have begun and not ended.")
        self._passes = self._counter("passes", "Passes, by how they ended.", *_PLACE, "status")
        self._actions = self._counter("actions", "Changes that were tried, by outcome.", *_PLACE, "outcome")
        self._planned = self._gauge("planned_actions", "Changes that the last pass only planned.", *_PLACE)
        self._awaiting = self._gauge("actions_awaiting_approval", "As of the last pass.", *_PLACE)
        self._duration = self._gauge("last_pass_duration_seconds", "How long the last pass took.", *_PLACE)
        self._success = self._gauge("last_success_timestamp_seconds", "When a pass last ended as done.", *_PLACE)

    def record(self, result: Result, seconds: float) -> None:
        """Each series is there from the first pass on, so that a first failure shows as an increase."""
        place = (result.fix, result.cluster)
        outcomes = [action.outcome for action in result.actions if not action.quiet]
        for status in get_args(Status):
            self._passes.labels(*place, status).inc(status == result.status)
        for outcome in _TRIED:
            self._actions.labels(*place, outcome).inc(sum(found == outcome for found in outcomes))
        self._planned.labels(*place).set(outcomes.count("planned"))
        self._awaiting.labels(*place).set(sum(action.awaits_approval for action in result.actions))
        self._duration.labels(*place).set(seconds)
        success = self._success.labels(*place)
        if result.status == "done":
            success.set(time.time())

    def show_modes(self, modes: Modes) -> None:
        for fix, current in modes.items():
            for mode in get_args(FixMode):
                self._modes.labels(fix, mode).set(mode == current)

    def forget(self, fix: str, cluster: str) -> None:
        for metric in (self._passes, self._actions, self._planned, self._awaiting, self._duration, self._success):
            metric.remove_by_labels({"fix": fix, "cluster": cluster})

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, namespace="fleetmend", registry=self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, namespace="fleetmend", registry=self.registry)
