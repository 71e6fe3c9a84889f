"""Holds the unit tests to their rule: they start no process."""

import sys

import pytest

_STARTS = {"subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.exec", "os.spawn", "os.posix_spawn"}


class NoProcesses:
    """An audit hook cannot be removed, so this one has a switch."""

    on = False

    def __call__(self, event, arguments):
        if self.on and event in _STARTS:
            pytest.fail(f"A unit test starts no process ({event}). Move this one to tests/clusters.")


_hook = NoProcesses()
sys.addaudithook(_hook)


@pytest.hookimpl(wrapper=True)
def _without_processes():
    _hook.on = True
    try:
        return (yield)
    finally:
        _hook.on = False


# pytest calls these hooks of a conftest only for its own folder. They cover the imports, the fixtures and the tests.
pytest_make_collect_report = _without_processes
pytest_runtest_setup = pytest_runtest_call = pytest_runtest_teardown = _without_processes
