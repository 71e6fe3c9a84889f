"""Real local clusters and emulated AWS, for the demo, the tests and the benchmarks."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class LabError(Exception):
    pass
