"""docs/deploying.md and docs/terraform.md name all that there is."""

import re
from argparse import ArgumentParser

from fleetmend.cli.init.flags import add_flags
from lab import ROOT
from lab.aws.template import transformed


def missing_from(page, names):
    text = (ROOT / "docs" / page).read_text()
    return [name for name in names if not re.search(f"`{name}[` ]", text)]


def test_each_parameter_and_each_role_is_explained():
    roles = [name for name in transformed()["Outputs"] if name.endswith("RoleArn")]
    assert missing_from("deploying.md", [*transformed()["Parameters"], *roles]) == []


def test_each_flag_of_init_is_explained():
    parser = ArgumentParser(add_help=False)
    add_flags(parser)
    assert missing_from("deploying.md", re.findall(r"--[a-z-]+", parser.format_usage())) == []


def test_each_variable_and_output_of_the_module_is_explained():
    source = "".join(path.read_text() for path in ROOT.glob("samplecfg/terraform/*.tf"))
    assert missing_from("terraform.md", re.findall(r'(?m)^(?:variable|output) "(\w+)"', source)) == []
