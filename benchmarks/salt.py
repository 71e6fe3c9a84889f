"""An operator's first command after a rotation, with and without the fix. The minions have Salt's own delays."""

import time

from benchmarks import figure, spread
from lab.aws.stack import Stack
from lab.clusters.salt import Salt


def measure(lab, built):
    salt = Salt(lab)
    minions = salt.add(*(f"minion-{number}" for number in range(5)))
    stack = Stack(lab, {"salt": [salt.settings(timeout=10, deadline=300)]})

    def wake(event):
        stack.emit(event)
        assert set(stack.finished()) == {"SUCCEEDED"}

    for cause, rotate in (("a key deletion", lambda: salt.rotate(minions[0])), ("a master restart", salt.restart)):
        for fixed in (False, True):
            times, reached = [], []
            for _ in range(3):
                event = rotate()
                wake(event) if fixed else time.sleep(10)
                started = time.perf_counter()
                reached.append(len(salt.ping()))
                times.append(time.perf_counter() - started)
                if not fixed:
                    wake(event)
            reach = f"reached {', '.join(map(str, reached))} of {len(minions)}"
            figure(
                f"First command after {cause}, {'with' if fixed else 'without'} `salt-wake`",
                f"{spread(times)}; {reach}",
            )
