import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from lab import ROOT
from lab.world import Lab
from tests.command import Cli
from tests.compat import RELEASE
from tests.compat.capture import clean_ups, save, surface, workflows
from tests.compat.reports import reports

SCENARIOS = {
    "surface": lambda lab, cli: surface.capture(),
    "reports": lambda lab, cli: save("reports", reports(lab, cli)),
} | {scenario.__name__: scenario for scenario in (*clean_ups.SCENARIOS, *workflows.SCENARIOS)}

arguments = argparse.ArgumentParser(prog="python -m tests.compat.capture")
arguments.add_argument("scenarios", nargs="+", choices=SCENARIOS)
names = arguments.parse_args().scenarios
product = ["layers", "functions", "template.yaml"]
if subprocess.run(["git", "diff", "--quiet", RELEASE, "--", *product], cwd=ROOT).returncode:
    restore = f"git restore --source {RELEASE} --staged --worktree {' '.join(product)}"
    sys.exit(f"Only the released code may write the fixtures. In a spare clone, first run: {restore}")
for name in names:
    with Lab() as lab, tempfile.TemporaryDirectory() as directory:
        SCENARIOS[name](lab, Cli(Path(directory)))
