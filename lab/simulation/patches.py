"""Puts a simulation's models in the place of the product's edges."""

from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

from fleetmend.systems import calls

_IN_TURN = SimpleNamespace(map=lambda work, items: list(map(work, items)), shutdown=lambda **_: None)


def patched(*patches):
    """Each is an object, the name of an attribute, and its new value. They last until the result is closed.

    Meanwhile the calls that the product would make in threads are made in turn, so that a seed repeats its run.
    """
    with ExitStack() as undoing:
        for target, name, value in (*patches, (calls, "ThreadPoolExecutor", lambda _: _IN_TURN)):
            undoing.enter_context(mock.patch.object(target, name, value))
        return undoing.pop_all()
