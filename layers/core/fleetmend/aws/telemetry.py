"""Logs and metrics of a function's runs. A metric is sent only when it is not zero, since each costs by the hour."""

import os

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from fleetmend.core.model import Report

logger = Logger(service="fleetmend")


def count(fix: str = "", **values: float) -> None:
    if not any(values.values()):
        return
    metrics = EphemeralMetrics(namespace="fleetmend")
    metrics.add_dimension("stack", os.environ.get("FLEETMEND_STACK") or "local")
    if fix:
        metrics.add_dimension("fix", fix)
    for name, value in values.items():
        if value:
            metrics.add_metric(name, MetricUnit.Seconds if name.endswith("Seconds") else MetricUnit.Count, float(value))
    metrics.flush_metrics()


def record(report: Report) -> None:
    for result in report.results:
        say = logger.warning if result.status == "refused" or result.warnings else logger.info
        say = logger.error if result.status == "failed" else say
        say(f"{result.cluster}: {result.status}", run=report.run, result=result.public(50))
    done = sum(a.outcome == "done" and not a.quiet for result in report.results for a in result.actions)
    statuses = {result.status for result in report.results}
    count(Actions=done, Failures="failed" in statuses, Refusals="refused" in statuses)
