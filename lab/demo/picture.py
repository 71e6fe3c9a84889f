"""`make picture`: plays the first scene, and saves what it printed for the README."""

import re

from rich.console import Console

from lab import ROOT
from lab.demo import Stage, hosts
from lab.world import Lab

stage = Stage()
stage.out = Console(record=True, width=80, highlight=False)
with Lab() as lab:
    hosts.play(lab, stage)
picture = re.sub(r"@font-face \{.*?\}", "", stage.out.export_svg(title="make demo"), flags=re.DOTALL)
(ROOT / "docs/demo.svg").write_text(picture)
