"""Logs and metrics of a function's runs. A metric is sent only when it is not zero, since each costs by the hour."""

from typing import TYPE_CHECKING

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from fleetmend.core.model import Report, Result
from fleetmend.moved import superseded_in

if not TYPE_CHECKING:
    __getattr__ = superseded_in(__name__)

logger = Logger(service="fleetmend")


class Telemetry:
    """The logs and metrics of one stack."""

    def __init__(self, stack: str) -> None:
        self._stack = stack or "local"

    def count(self, fix: str = "", **values: float) -> None:
        values = {name: value for name, value in values.items() if value}
        if not values:
            return
        metrics = EphemeralMetrics(namespace="fleetmend")
        metrics.add_dimension("stack", self._stack)
        if fix:
            metrics.add_dimension("fix", fix)
        for name, value in values.items():
            metrics.add_metric(name, MetricUnit.Seconds if name.endswith("Seconds") else MetricUnit.Count, float(value))
        metrics.flush_metrics()

    def record(self, report: Report) -> None:
        for result in report.results:
            _log(report.run, result)
        actions = (action for result in report.results for action in result.actions)
        done = [action for action in actions if action.outcome == "done" and not action.quiet]
        statuses = {result.status for result in report.results}
        self.count(Actions=len(done), Failures="failed" in statuses, Refusals="refused" in statuses)

    def failure(self, message: str, reason: str, **more: str) -> None:
        """One that no report shows."""
        logger.error(message, extra={"reason": reason, **more})
        self.count(Failures=1)


def _log(run: str, result: Result) -> None:
    if result.status == "failed":
        say = logger.error
    elif result.status == "refused" or result.warnings:
        say = logger.warning
    else:
        say = logger.info
    say(f"{result.cluster}: {result.status}", run=run, result=result.public(50))
