"""A workflow that only turns three lamps on, in the place of nomad-roll. `python -m tests.toy` is the command with it.

Its lamps and its gate are in the store, so that a test and another process see the same.
"""

import sys
import time
from typing import ClassVar, Literal

from fleetmend.app import context
from fleetmend.core import work
from fleetmend.core.machine import Machine
from fleetmend.core.model import DONE
from fleetmend.core.state import Cell
from fleetmend.core.steps import Decision, Step
from fleetmend.fixes.registry import spec_of

CONFIG = {"nomad": [{"name": "prod", "address": "127.0.0.1:1"}], "accounts": []}
LAMPS = ("red", "amber", "green")
APPLY = ("apply", "nomad-roll", "--group", "lamps")


def lamps(store):
    return Cell(store, "toy", "lamps")


def gate(store):
    """Closed until it is `open`, and then the work goes past its first lamp. At `stuck`, a step never returns."""
    return Cell(store, "toy", "gate")


class State(work.State):
    phase: Literal["lighting", "done", "failed", "cancelled"]


class Switch(Step):
    name: ClassVar[str] = "switch"
    on: bool


class Toy(Machine):
    name = "nomad-roll"
    state_type = State
    step_types = (Switch,)

    def __init__(self, cluster, context, request):
        super().__init__(
            "nomad", cluster, store=context.store, clock=context.clock, run=context.run_id, request=request
        )
        self.lamps = lamps(context.store)
        self.gate = gate(context.store)

    def look(self, turn):
        return self.lamps.read() or [], self.gate.read()

    def decide(self, turn, seen):
        lit, gate = seen
        state = turn.state or State(phase="lighting", steps=len(LAMPS))
        if turn.cancelled and lit:
            return Decision(state, [Switch(target=lamp, why="cancelled", on=False) for lamp in lit]).wait(1, "dimming")
        if turn.cancelled:
            return Decision(state.changed(phase="cancelled"), message="Every lamp is off.")
        if len(lit) == len(LAMPS):
            return Decision(state.changed(phase="done"))
        state = state.changed(step=len(lit) + 1)
        if lit and gate != "open":
            return Decision(state.waiting("the gate", turn.now, 600)).wait(1, "the gate is closed")
        return Decision(state, [Switch(target=LAMPS[len(lit)], why="it is off", on=True)]).wait(1, "lighting")

    def take(self, steps):
        if self.gate.read() == "stuck":
            print("stuck", flush=True)
            time.sleep(120)
        for step in steps:
            others = [lamp for lamp in self.lamps.read() or [] if lamp != step.target]
            self.lamps.write([*others, step.target] if step.on else others)
        return [DONE] * len(steps)


def build(context, request):
    return [Toy(cluster.name, context, request) for cluster in context.config.nomad]


def install(patch=setattr):
    patch(spec_of("nomad-roll").load(), "build", build)
    patch(spec_of("nomad-roll").load(), "State", State)
    patch(context, "_without_aws", lambda *_: False)  # The fix whose place it takes would be left out.


if __name__ == "__main__":
    from fleetmend.cli.main import main

    install()
    sys.exit(main())
