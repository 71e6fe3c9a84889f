"""`python -m tests.compat.capture SCENARIO` runs the released code, and saves what it accepts or writes."""

import json

from tests.compat import FIXTURES


def save(name, value):
    (FIXTURES / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")
    print(f"saved {name}.json")
