"""The sample events, changed to be about the lab's hosts."""

import json
import time

from fleetmend.core.values import stamp
from lab import ROOT


def sample(name, replace=None, now=False):
    text = (ROOT / f"events/{name}.json").read_text()
    for old, new in (replace or {}).items():
        text = text.replace(old, json.dumps(new)[1:-1])
    return json.loads(text) | ({"time": stamp(time.time())} if now else {})


def about(host, name="ec2-terminated", now=False):
    return sample(name, {"i-0123456789abcdef0": host.id}, now)
