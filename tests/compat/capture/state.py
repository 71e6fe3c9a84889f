"""Saves what the release has stored, and stops a workflow wherever a fixture is wanted."""

import json
import time

from tests.compat import stored
from tests.compat.capture import save


def save_state(name, items, identities, **more):
    rows = list(map(stored.decoded, items))
    assert list(map(stored.encoded, rows)) == items, "a fixture must give back the very bytes"
    save(f"state/{name}", {"written": int(time.time()), "identities": identities, **more, "items": rows})


class Execution:
    """Plays the state machine, one step at a time."""

    def __init__(self, stack, fix, event):
        self.stack, self.fix, self.input = stack, fix, None
        stack.cloud.stand_ins["states:StartExecution"] = self._start
        stack.invoke(fix, event)

    def _start(self, body, path):
        self.input = json.loads(json.loads(body)["input"])
        return "{}", {}

    def _items(self):
        return stored.read_table(self.stack.cloud.client("dynamodb"), self.stack.table)

    def work(self):
        own = [item for item in self._items() if item.space == "work" and item.key.startswith(self.fix)]
        return stored.decoded(own[0])["value"] if own else {}

    def _step(self):
        time.sleep(self.input["retry_after"])
        self.input = self.stack.invoke(self.fix, self.input)

    def go_until(self, reached):
        """`reached` is asked about the workflow's stored state."""
        while not reached(self.work()):
            self._step()
            assert "step" in self.input, f"the work ended first: {self.input}"

    def end(self, status):
        while "step" in self.input:
            self._step()
        assert self.input["status"] == status, self.input

    def save(self, name, identities, **more):
        running = {"execution": self.input} if "step" in self.input else {}
        save_state(name, self._items(), identities | {"stack": self.stack.name}, **running, **more)
