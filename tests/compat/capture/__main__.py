import subprocess
import sys
import tempfile
from pathlib import Path

from lab import ROOT
from lab.world import Lab
from tests.command import Cli
from tests.compat import RELEASE
from tests.compat.capture import save, state, surface
from tests.compat.reports import reports


def _reports(lab, cli):
    save("reports", reports(lab, cli))


product = ["layers", "functions", "template.yaml"]
if subprocess.run(["git", "diff", "--quiet", RELEASE, "--", *product], cwd=ROOT).returncode:
    sys.exit(f"Only the released code may write the fixtures, and {', '.join(product)} differ from {RELEASE}.")
surface.capture()
for scenario in (_reports, *state.SCENARIOS):
    with Lab() as lab, tempfile.TemporaryDirectory() as directory:
        scenario(lab, Cli(Path(directory)))
