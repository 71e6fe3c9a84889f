"""An operator's next command after a new key: with nothing, with `ping_on_rotate`, and with the fix.

Salt's timeouts and delays are its defaults. FLEETMEND_LAB_MINIONS and FLEETMEND_LAB_RUNS change the size.
"""

import os
import sys
import time
from collections import defaultdict
from typing import NamedTuple

from benchmarks import figure, spread
from fleetmend.core.values import chunks
from lab.aws.stack import Stack
from lab.clusters.salt import Salt
from lab.process import until

MINIONS = int(os.environ.get("FLEETMEND_LAB_MINIONS", "30"))
RUNS = int(os.environ.get("FLEETMEND_LAB_RUNS", "3"))
HEAD_START = 20
"""Seconds from the new key to the command, whatever has or has not happened by then."""
HELPS = ("nothing", "`ping_on_rotate`", "`salt-wake`")


class Command(NamedTuple):
    missed: int
    sign_ins: int
    """How many minions had to authenticate while it ran."""
    seconds: float
    load: float


def _next_command(salt):
    since, load, started = len(salt.authentications()), os.getloadavg()[0], time.perf_counter()
    missed = MINIONS - len(salt.ping())
    seconds = time.perf_counter() - started
    return Command(missed, len(set(salt.authentications()[since:])), seconds, load)


def _show(what, commands):
    missed, sign_ins, seconds, loads = zip(*commands, strict=True)
    counts = f"missed {', '.join(map(str, missed))} of {MINIONS}; sign-ins {', '.join(map(str, sign_ins))}"
    figure(what, f"{counts}; {spread(seconds)}; load {min(loads):.1f} to {max(loads):.1f}")


def measure(lab, built):
    salt = Salt(lab, worker_threads=None)
    names = [f"minion-{number}" for number in range(MINIONS)]
    minions = [host for some in chunks(names, 6) for host in salt.add(*some, acceptance_wait_time=10)]
    stack = Stack(lab, {"salt": [salt.settings(settle=5, timeout=10, deadline=300)]})
    causes = {"a master restart": salt.restart, "a key deletion": lambda: salt.rotate(minions[0])}

    def trial(cause, help_):
        event = causes[cause]()
        due = time.monotonic() + HEAD_START
        if help_ == "`salt-wake`":
            stack.emit(event)
        time.sleep(max(0, due - time.monotonic()))
        command = _next_command(salt)
        if help_ == "`salt-wake`":
            assert set(stack.finished()) == {"SUCCEEDED"}
        if command.missed:
            until(lambda: len(salt.ping()) == MINIONS, "every minion, before the next trial", 300)
        return command

    until(lambda: len(salt.ping()) == MINIONS, "every minion", 300)
    _show("With no new key", [_next_command(salt) for _ in range(RUNS)])
    commands = defaultdict(list)
    for _ in range(RUNS):
        for help_ in HELPS:
            salt.configure(ping_on_rotate=help_ == "`ping_on_rotate`")
            for cause in causes:  # The restart comes first, and loads that setting.
                commands[cause, help_].append(trial(cause, help_))
                print(f"after {cause}, with {help_}: {commands[cause, help_][-1]}", file=sys.stderr, flush=True)
    for (cause, help_), measured in sorted(commands.items(), key=lambda item: item[0][0]):
        _show(f"After {cause}, with {help_}", measured)
