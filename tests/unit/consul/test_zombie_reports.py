"""What consul-zombies says of the entries that it keeps, and the operator's own `--id`."""

import shlex

import pytest
from rich.console import Console

from fleetmend.aws.events import request_for
from fleetmend.cli import render
from fleetmend.cli.arguments import parser
from fleetmend.core.model import Report, Result
from tests.unit.builders import steps
from tests.unit.builders.services import (
    FAILS,
    NODE,
    TASK,
    by_uid,
    cluster,
    critical,
    fates,
    nomad,
    passing,
    plan,
    pod,
    reasons,
    unchecked,
)

UP, UP_POD = passing("up", "10.9.0.1", meta=by_uid("up")), pod("up", "10.9.0.1")


def offered(made):
    return {instance for instance, why in reasons(made).items() if f"--id {instance} --node {NODE}" in why}


def test_duplicates_are_listed_with_the_command():
    sharing = passing("a", Port=80), passing("b", Port=80), unchecked("c", Port=80, service="api")
    assert offered(plan(*sharing, passing("alone", Port=81), unchecked("no-check"))) == {"a", "b", "c"}


def test_a_successor_is_no_duplicate_of_its_zombie():
    assert offered(plan(critical("old", Port=80), passing("new", Port=80, index=2))) == set()


def test_all_of_a_named_service_is_listed_with_the_command():
    assert offered(plan(passing("a"), unchecked("b"), passing("c", service="api"), services=["web"])) == {"a", "b"}


def test_no_command_is_offered_for_a_pod_that_is_only_sick():
    made = plan(UP, critical("sick"), pods=[cluster(UP_POD, pod("sick", "10.9.0.2"))])
    assert reasons(made) == {"sick": "its pod runs: default/sick"}


@pytest.mark.parametrize(
    ("entry", "pods", "hint"),
    [
        (critical("x"), [], "add `kubernetes`"),
        (critical(TASK), [], "add `nomad`"),
        (critical("x"), [cluster(UP_POD, networks=None)], "set `pod_networks`"),
        (critical("x", "10.8.0.1"), [cluster(UP_POD)], "`zombies.critical_for`"),
    ],
)
def test_a_kept_entry_says_which_witness_would_help(entry, pods, hint):
    made = plan(UP, entry, pods=pods)
    assert hint in made.skipped[0].reason
    assert offered(made) == {entry["Service"]["ID"]}


@pytest.mark.parametrize(("entry", "hint"), [(UP, "add `kubernetes`"), (unchecked(TASK), "add `nomad`")])
def test_a_catalog_that_only_looks_clean_says_which_witness_it_lacks(entry, hint):
    assert hint in plan(entry).message


@pytest.mark.parametrize("instance", ["-x", "a b", "a'\"$(b);", " padded ", "line\n"])
def test_the_offered_command_names_exactly_that_entry(instance):
    command = plan(critical(instance)).skipped[0].reason.partition("is dead: ")[2]
    arguments = parser().parse_args(shlex.split(command)[1:])
    request = request_for("consul-zombies", {"id": arguments.id, "node": arguments.node}, "apply")
    made = plan(
        critical(instance), critical(instance.strip() + "2"), critical("padded"), id=request.id, node=request.node
    )
    assert steps(made) == [f"remove-service {instance} on {NODE}"]


def test_an_id_goes_on_the_operators_word_and_the_record_says_what_spoke_against_it():
    made = plan(UP, critical("zombie", meta=by_uid("gone")), pods=[cluster(UP_POD)], id="up")
    assert fates(made) == {"up": "proof"}
    assert made.actions[0].evidence == "the operator named it, although its pod runs: default/up"


def test_an_id_needs_no_witness():
    made = plan(critical("x"), pods=[FAILS], id="x")
    assert fates(made) == {"x": "proof"}
    assert made.status == "done"


def test_an_id_that_several_nodes_have_is_refused_without_a_node():
    twins = critical("x"), critical("x", node="host-2")
    refused = plan(*twins, id="x")
    assert steps(refused) == []
    assert refused.status == "refused"
    assert "--node" in refused.message
    assert steps(plan(*twins, id="x", node="host-2")) == ["remove-service x on host-2"]


def test_an_id_is_refused_without_a_node_if_the_token_may_hide_its_twin():
    assert steps(plan(critical("x"), id="x", hidden=True)) == []


def test_an_id_that_consul_lacks_is_named():
    assert reasons(plan(critical("x"), id="y")) == {"y": "Consul has no such entry"}


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["--node", "n"], "also give the id"),
        (["--id", "x"], "several Consul clusters"),
        (["--id", ""], "id: String should have at least 1 character"),
        (["--id", "x", "--id", "y"], "--id takes one value"),
    ],
)
def test_an_unclear_id_is_bad_usage(cli, arguments, error):
    clusters = [{"name": name, "address": f"127.0.0.1:{port}"} for name, port in (("a", 1), ("b", 2))]
    ran = cli.text("apply", "consul-zombies", *arguments, consul=clusters)
    assert ran.code == 2
    assert error in ran.err


@pytest.mark.parametrize("obstacle", [{"silent": [NODE]}, {"zombies": {"agent_networks": []}}], ids=["silent", "far"])
def test_a_zombie_on_an_agent_out_of_reach_comes_with_a_command_for_its_host(obstacle):
    made = plan(critical(TASK, agent="passing"), nomad=nomad("complete"), **obstacle)
    assert fates(made) == {}
    assert made.status == "refused"
    assert f"consul services deregister -id={TASK}" in reasons(made)[TASK]


def test_a_service_whose_name_no_url_takes_is_named_and_the_rest_goes_on():
    made = plan(UP, critical("odd", service="web\n"), critical("x"), pods=[cluster(UP_POD)])
    assert fates(made) == {"x": "proof"}
    assert "cannot be part of a URL" in reasons(made)["web\n"]


def test_a_narrow_terminal_gets_each_command_whole_with_the_config_that_led_to_it():
    made = plan(critical("orders-10-9-0-2-8080-7f3a91c2"))
    result = Result("consul-zombies", "prod", skipped=made.skipped, commands=made.commands)
    out = Console(width=40, record=True)
    render.report(Report("run", "plan", [result]).public(), out, "--config prod.yaml")
    (line,) = [line.strip() for line in out.export_text().splitlines() if "fleetmend apply" in line]
    assert line == f"fleetmend apply consul-zombies --id orders-10-9-0-2-8080-7f3a91c2 --node {NODE} --config prod.yaml"
