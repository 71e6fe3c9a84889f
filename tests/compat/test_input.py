"""The command lines, configs and events that the release took are still taken, and still mean the same."""

import shlex
import time
from unittest import mock

import pytest

from fleetmend.aws.events import request_for
from fleetmend.cli.arguments import parser
from fleetmend.cli.main import main
from fleetmend.core.config_source import read_config
from lab.aws.stack import matching_rules
from lab.aws.template import Template
from tests.compat import released
from tests.compat.compare import losses, narrowings, plain
from tests.compat.probes import MODELS, accepted

pytestmark = pytest.mark.no_cluster

COMMANDS, CONFIGS, EVENTS = map(released, ("command-lines", "configs", "events"))


@pytest.mark.parametrize("line", COMMANDS["lines"], ids=lambda line: line[:40])
def test_a_command_line(line, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: COMMANDS["now"])
    assert losses(COMMANDS["lines"][line], vars(parser().parse_args(shlex.split(line)))) == []


def test_the_version_flag(cli):
    ran = cli.text("--version")
    assert ran.code == 0
    assert ran.out.startswith("fleetmend ")


def test_an_interrupt_has_its_exit_status(monkeypatch):
    monkeypatch.setattr("fleetmend.cli.running.load_context", mock.Mock(side_effect=KeyboardInterrupt))
    assert main(["apply"]) == 130


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config(name):
    case = CONFIGS[name]
    assert losses(case["config"], plain(read_config(case["text"], case["environ"]))) == []


def test_the_schema_allows_all_that_it_did(cli):
    assert list(narrowings(released("schema"), cli("schema").report)) == []


@pytest.mark.parametrize("name", MODELS)
def test_no_limit_is_tighter(name):
    case = released("probes")[name]
    today = accepted(MODELS[name], case["document"])
    took = [(path, value) for path, values in case["takes"].items() for value in values.split(", ")]
    assert [f"{path} no longer takes {value}" for path, value in took if value not in today[path]] == []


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
