"""What the release's script left on etcd's members."""

import base64
import gzip
import re
import time

from lab.process import USER
from tests.compat import released

SCRIPT = released("template")["etcd script"]


def run_released_script(lab, host, parameters):
    values = parameters | {"Deadline": str(int(time.time()) + 30), "User": USER}
    done = lab.ssm.execute(host, re.sub(r"\{\{(\w+)\}\}", lambda found: values[found[1]], SCRIPT))
    assert done.returncode == 0, done.stderr
    return done.stdout


def repeat_released_commands(lab, etcd, fixture):
    """The members' staged files, backups and markers hold keys, so the released script makes them anew."""
    hosts = {host.id: host for host in lab.hosts}
    for command in fixture["commands"]:
        host, parameters = hosts[command["host"]], command["parameters"]
        if host in etcd.members:
            report = run_released_script(lab, host, parameters | {"Operation": "inspect"})
            parameters["Expect"] = re.search(r"digest (\w+)", gzip.decompress(base64.b64decode(report)).decode())[1]
        run_released_script(lab, host, parameters)
        etcd.settle()
    (work,) = (item["value"] for item in fixture["items"] if item["space"] == "work")
    if work["pending"]:
        etcd.advance(work["pending"]["index"])
    lab.ssm.reset()
