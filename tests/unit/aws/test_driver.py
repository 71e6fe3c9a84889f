"""When the state machine calls a function again."""

import time

import pytest

from fleetmend.aws.driver import Step
from fleetmend.core.model import HOOK_LIMIT, MAX_FAILURES, Report, Request, Result
from tests.unit.builders.drain import HOOK, RUN


def goes_on_after_many_failures(*results, **request):
    step = Step(run=RUN, request=Request(mode="apply", **request), failures=MAX_FAILURES)
    return step.after(Report(RUN, "apply", list(results))) is not None


def failed(retry_after):
    return Result("fix", "broken", status="failed", retry_after=retry_after)


def test_a_run_that_keeps_failing_ends():
    assert not goes_on_after_many_failures(failed(5))


def test_a_cluster_that_has_failed_for_good_does_not_end_the_work_of_another():
    assert goes_on_after_many_failures(failed(0), Result("fix", "sound", status="waiting", retry_after=2))


@pytest.mark.parametrize(
    ("notice", "age", "expected"), [("leaving", 3600, True), ("leaving", HOOK_LIMIT, False), ("lapsed", 0, False)]
)
def test_errors_end_no_run_while_its_hook_may_hold_a_host(notice, age, expected):
    assert goes_on_after_many_failures(failed(5), hook=HOOK, notice=notice, noticed=time.time() - age) is expected


def test_the_hours_before_a_window_opens_do_not_count_as_a_long_wait():
    report = Report(RUN, "apply", [Result("fix", "prod", status="waiting", message="its window", retry_after=1800)])
    step = Step(run=RUN, request=Request(mode="apply"), reason=report.why, since=time.time() - 86400)
    assert step.after(report).since > time.time()
