"""`fleetmend demo`: each scene breaks a real cluster, mends it through the real handlers, and checks the result."""

import time
from importlib import import_module

from fleetmend.cli import render
from fleetmend.core.errors import UsageError
from fleetmend.core.values import nearest
from lab import LabError
from lab.world import Lab

SCENES = ("hosts", "zombies", "etcd", "etcd-members", "vault-peers", "salt", "roll", "refresh")


class Stage:
    def __init__(self):
        self.out = render.console()

    def say(self, text):
        self.out.print()
        self.out.print(render.plain(text, "bold"))

    def show(self, columns, rows):
        self.out.print(render.table(columns, rows))

    def results(self, stack, since=0):
        """What the functions did, from their logs."""
        acted = [r for r in stack.logged()[since:] if r["totals"]["outcomes"].get("done")]
        rows = [
            (a["action"], a["target"], a["evidence"]) for r in acted for a in r["actions"] if a["outcome"] == "done"
        ]
        self.show(("action", "target", "why"), rows)

    def check(self, holds, claim):
        if not holds:
            raise LabError(f"this is not so: {claim}")
        self.out.print(render.plain(f"✓ {claim}", "green"))


def main(scenes):
    scenes = SCENES if scenes == ["all"] else scenes or SCENES[:1]
    for scene in scenes:
        if scene not in SCENES:
            raise UsageError(f"unknown scene {scene!r}; {nearest(scene, [*SCENES, 'all'])}")
    stage, started = Stage(), time.monotonic()
    try:
        for scene in scenes:
            with Lab() as lab:
                import_module(f"lab.demo.{scene.replace('-', '_')}").play(lab, stage)
    except LabError as error:
        stage.out.print(render.plain(f"The demo failed: {error}", "red"))
        return 1
    stage.out.print(f"\nDone in {time.monotonic() - started:.0f} s. Scenes: {', '.join(SCENES)} (make demo SCENES=all)")
    return 0
