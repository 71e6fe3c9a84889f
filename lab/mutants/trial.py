"""Runs one test in a new process, with one guard taken out or, as the control, with none."""

import logging
import multiprocessing
import os
import signal
import sys
from importlib.machinery import SourceFileLoader
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import pytest

from lab import ROOT
from lab.mutants.source import compiled_without, file_of_guard, file_of_test

CRASHES = (AttributeError, ImportError, NameError, TypeError)
"""A mutant that raises one of these does not fit the code. Any test would fail on it, so that proves nothing."""

# Each trial forks from a process that has loaded the libraries, and nothing of the product.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "aws_lambda_powertools.utilities.parameters",
        "boto3",
        "hypothesis.strategies",
        "psutil",
        "pydantic.main",
        "pytest",
        "requests",
        "rich.table",
        "yaml",
    ]
)


class Trial(NamedTuple):
    outcome: str
    """`passed` or `failed`, or else `broken`: the test did not run, or the mutant was never loaded or only crashed."""
    log: str


def trial(test, guard=None):
    files = file_of_test(test), guard and file_of_guard(guard)  # Here, the syntax trees are cached.
    with NamedTemporaryFile("r") as log:
        child = _FORKS.Process(target=_main, args=(test, guard, *files, log.name))
        child.start()
        try:
            child.join()
        except BaseException:
            # A kill would leave its clusters running. It has a group of its own, so it gets this one interrupt only.
            os.kill(child.pid, signal.SIGINT)
            child.join()
            raise
        out = log.read()
    return Trial("broken" if child.exitcode else out.splitlines()[-1], out[-9000:])


class _Judge(logging.Handler):
    """A pytest plugin. Only a failure in the test's own body counts as one: a broken fixture has noticed nothing.

    It also reads the product's log, because the engine catches a crash and reports a failed run.
    """

    def __init__(self, test):
        super().__init__()
        self.test, self.outcomes = test, set()

    def emit(self, record):
        if record.exc_info and isinstance(record.exc_info[1], CRASHES):
            self.outcomes.add("broken")

    def pytest_exception_interact(self, call):
        if isinstance(call.excinfo.value, CRASHES):
            self.outcomes.add("broken")

    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if self.test in (item.name, item.originalname)]

    def pytest_runtest_logreport(self, report):
        if report.when == "call":
            self.outcomes.add(report.outcome)
        elif not report.passed:
            self.outcomes.add("broken")

    @property
    def outcome(self):
        return next((outcome for outcome in ("broken", "failed", "passed") if outcome in self.outcomes), "broken")


def _take_out(guard, path):
    """Returns a list that stays empty until the guard's module is imported."""
    usual, imported = SourceFileLoader.get_code, []
    code = compiled_without(guard, path)

    def get_code(loader, name):
        if loader.path != str(path):
            return usual(loader, name)
        imported.append(name)
        return code

    SourceFileLoader.get_code = get_code
    return imported


def _main(test, guard, test_file, guard_file, log):
    os.setpgid(0, 0)  # Not a session: Linux gives each session an equal share of the cores, whatever its `nice`.
    os.chdir(ROOT)
    with open(log, "a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    imported, judge = _take_out(guard, guard_file) if guard else None, _Judge(test)
    logging.getLogger("fleetmend").addHandler(judge)
    pytest.main(["-x", "-q", "--tb=short", "-p", "no:cacheprovider", str(test_file)], plugins=[judge])
    if guard and not imported:
        sys.exit("the test never imported the module that has the guard")
    print(f"\n{judge.outcome}")
