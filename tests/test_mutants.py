import subprocess
import sys

from lab import ROOT
from lab.mutants import MUTANTS


def test_taking_out_any_one_guard_makes_a_test_fail():
    done = subprocess.run([sys.executable, "-m", "lab.mutants"], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"caught: {guard}" for guard in MUTANTS], done.stderr
