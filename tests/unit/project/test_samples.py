"""The samples are safe to try as they are."""

import json
import re
from contextlib import suppress

import pytest

from fleetmend.aws.events import request_for
from fleetmend.core.config_source import read_config
from fleetmend.core.errors import UsageError
from fleetmend.fixes.registry import BUILT_IN
from lab import ROOT
from lab.aws.events import sample

ROLLS = [path.stem for path in sorted(ROOT.glob("events/*.json")) if "group" in sample(path.stem)]
REQUESTS = [path.stem for path in sorted(ROOT.glob("events/*.json")) if "doctor" not in sample(path.stem)]


def modes(name, stack_mode):
    """The modes in which the functions that take this sample would run."""
    event, found = sample(name), set()
    for body in [json.loads(record["body"]) for record in event.get("Records", ())] or [event]:
        for fix in (spec.name for spec in BUILT_IN):
            with suppress(UsageError):
                found.add(request_for(fix, body, stack_mode).mode)
    return found


@pytest.mark.parametrize("name", REQUESTS)
def test_no_sample_applies_on_a_stack_in_plan_mode(name):
    assert modes(name, "plan") == {"plan"}


def test_the_sample_cancel_only_plans_even_on_a_stack_in_apply_mode():
    assert modes("console-cancel", "apply") == {"plan"}


@pytest.mark.parametrize("name", ROLLS)
def test_a_sample_roll_only_plans_even_on_a_stack_in_apply_mode(name):
    assert request_for("nomad-roll", sample(name), "apply").mode == "plan"


def test_no_sample_config_lets_time_alone_remove_a_service():
    (consul,) = read_config((ROOT / "samplecfg/fleetmend.yaml").read_text(), {}).consul
    assert consul.zombies.critical_for_service("web") is None
    samples = ROOT.glob("samplecfg/*.yaml")
    assert [path.name for path in samples if re.search("critical.for", path.read_text())] == []
