"""The command lines, configs and events that the release took are still taken, and still mean the same."""

import shlex
import time

import pytest

from fleetmend.aws.events import request_for
from fleetmend.cli.arguments import parser
from fleetmend.core.config_source import read_config
from lab.stack import matching_rules
from lab.template import Template
from tests.compat import released
from tests.compat.compare import losses, narrowings, plain

COMMANDS, CONFIGS, EVENTS = map(released, ("command-lines", "configs", "events"))


@pytest.mark.parametrize("line", COMMANDS["lines"], ids=lambda line: line[:40])
def test_a_command_line(line, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: COMMANDS["now"])
    assert losses(COMMANDS["lines"][line], vars(parser().parse_args(shlex.split(line)))) == []


def test_the_version_flag(cli):
    ran = cli.text("--version")
    assert ran.code == 0
    assert ran.out.startswith("fleetmend ")


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config(name):
    case = CONFIGS[name]
    assert losses(case["config"], plain(read_config(case["text"], case["environ"]))) == []


def test_the_schema_allows_all_that_it_did(cli):
    assert list(narrowings(released("schema"), cli("schema").report)) == []


@pytest.mark.parametrize("name", EVENTS)
def test_an_event(name):
    case = EVENTS[name]
    assert (
        losses(case["requests"], {fix: plain(request_for(fix, case["event"], "apply")) for fix in case["requests"]})
        == []
    )


@pytest.fixture(scope="module")
def template():
    return Template(released("template")["deployments"]["everything"])


@pytest.mark.parametrize("name", [name for name, case in EVENTS.items() if case["routed to"]])
def test_an_event_still_reaches_its_functions(template, name):
    rules = matching_rules(template, EVENTS[name]["event"]).values()
    assert set(EVENTS[name]["routed to"]) <= {target["Id"] for rule in rules for target in rule["Targets"]}
