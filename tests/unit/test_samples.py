"""The samples are safe to try as they are."""

import re

import pytest

from fleetmend.aws.events import request_for
from fleetmend.core.config_source import read_config
from lab import ROOT
from lab.events import sample

ROLLS = [path.stem for path in sorted(ROOT.glob("events/*.json")) if "group" in sample(path.stem)]


@pytest.mark.parametrize("name", ROLLS)
def test_a_sample_roll_only_plans_even_on_a_stack_in_apply_mode(name):
    assert request_for("nomad-roll", sample(name), "apply").mode == "plan"


def test_no_sample_config_lets_time_alone_remove_a_service():
    (consul,) = read_config((ROOT / "samplecfg/fleetmend.yaml").read_text(), {}).consul
    assert consul.zombies.critical_for_service("web") is None
    samples = ROOT.glob("samplecfg/*.yaml")
    assert [path.name for path in samples if re.search("critical.for", path.read_text())] == []
