"""`fleetmend demo`: each scene breaks a real cluster, mends it through the real handlers, and checks the result."""

import time
from importlib import import_module

from fleetmend.app.rows import row_lines
from fleetmend.app.summary import action_rows
from fleetmend.cli import render
from fleetmend.core.errors import UsageError
from fleetmend.core.values import nearest
from fleetmend.core.wording import listed
from lab import LabError
from lab.world import Lab

SCENES = ("hosts", "zombies", "etcd", "etcd-members", "vault-peers", "salt", "roll", "refresh")


class Stage:
    def __init__(self):
        self.out = render.console()

    def say(self, text):
        self.out.print()
        render.say(self.out, text, style="bold")

    def show(self, columns, rows):
        self.out.print(render.table(columns, rows))

    def results(self, stack, since=0):
        """What the functions did, from their logs."""
        done = [
            action for result in stack.logged()[since:] for action in result["actions"] if action["outcome"] == "done"
        ]
        for line in row_lines(action_rows(done, flags=""), self.out.width, keep_order=True):
            render.print_line(self.out, line)

    def check(self, holds, claim):
        if not holds:
            raise LabError(f"this is not so: {claim}")
        render.say(self.out, f"✓ {claim}", hang=2, style="green")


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
    stage.out.print()
    render.say(stage.out, f"Done in {time.monotonic() - started:.0f} s. The scenes are {listed(SCENES)}.")
    render.say(stage.out, "To play them all, run `make demo SCENES=all`.")
    return 0
