"""Writes the host scripts into the SSM documents of template.yaml: `make documents`.

A document's parameters and their patterns are written by hand in the template. Only its script is generated.
"""

import re
import textwrap

import yaml

from fleetmend.systems.etcd import MEMBER_SCRIPT
from fleetmend.systems.etcd.seat_hosts import SEATS_SCRIPT
from fleetmend.systems.salt import MASTER_SCRIPT, MINION_SCRIPT
from lab import ROOT, LabError

TEMPLATE = ROOT / "template.yaml"
SCRIPTS = {
    "EtcdDocument": MEMBER_SCRIPT,
    "EtcdSeatsDocument": SEATS_SCRIPT,
    "SaltDocument": MASTER_SCRIPT,
    "SaltMinionDocument": MINION_SCRIPT,
}
_INDENT = " " * 18


def command(script, parameters):
    """The script as SSM gets it, with a placeholder for each parameter."""
    if "{{" in script.text({}):
        raise LabError(f"{script.shell} or its program has two opening braces in a row, which SSM takes for its own")
    source = f"{script.package.replace('.', '/')}/{script.shell}"
    placeholders = {name: "{{" + name + "}}" for name in parameters}
    return f"# Generated from {source} by `make documents`.\n{script.text(placeholders)}"


def generated(template):
    """The template's text, with today's scripts in it and all else as it was."""
    resources = yaml.load(template, yaml.BaseLoader)["Resources"]
    for name, script in SCRIPTS.items():
        text = command(script, resources[name]["Properties"]["Content"]["parameters"])
        block = re.search(rf"^  {name}:\n(?:    .*\n)*? +- \|\n((?:\n*{_INDENT}.*\n)+)", template, re.MULTILINE)
        if not block:
            raise LabError(f"{name} has no `- |` block under runCommand to hold its script")
        template = template[: block.start(1)] + textwrap.indent(text, _INDENT) + template[block.end(1) :]
    return template


if __name__ == "__main__":
    TEMPLATE.write_text(generated(TEMPLATE.read_text()))
