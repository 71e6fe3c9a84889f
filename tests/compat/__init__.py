"""Holds the code to what was released. The fixtures were written by the released code, and are never edited."""

import json
from pathlib import Path

RELEASE = "406b47b"
FIXTURES = Path(__file__).parent / RELEASE


def released(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())
