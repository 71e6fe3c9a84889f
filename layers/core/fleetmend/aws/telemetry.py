"""Logs and metrics of a function's runs."""

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from fleetmend.core.model import Report

logger = Logger(service="fleetmend")


def record(fix: str, report: Report | None) -> None:
    """None stands for a run that failed before it had a report."""
    status = report.status if report else "failed"
    counts = {"Passes": 1, "Failures": status == "failed", "Refusals": status == "refused", "Actions": 0}
    for result in report.results if report else ():
        counts["Actions"] += sum(action.outcome == "done" for action in result.actions)
        say = {"failed": logger.error, "refused": logger.warning}.get(result.status, logger.info)
        say = logger.warning if result.warnings and result.status == "done" else say
        say(f"{result.cluster}: {result.status}", run=report and report.run, result=result.public(50))
    metrics = EphemeralMetrics(namespace="fleetmend")
    metrics.add_dimension("fix", fix)
    for name, count in counts.items():
        metrics.add_metric(name, MetricUnit.Count, int(count))
    metrics.flush_metrics()
