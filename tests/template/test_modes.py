"""Each fix's own mode in a deployed stack. Its Nomad never answers, so a drain in apply mode holds its host."""

import json
import uuid
from contextlib import suppress

import pytest

from fleetmend.aws.runtime import EventFailed
from lab.aws.events import sample
from lab.aws.scaling import Group, Scaling
from lab.aws.stack import Stack
from lab.process import until

CLIENTS = "nomad-clients"
NOMAD = {"nomad": [{"address": "127.0.0.1:1", "timeout": 1}]}


def set_modes(stack, **modes):
    fixes = {fix.replace("_", "-"): {"mode": mode} for fix, mode in modes.items()}
    store_config(stack, NOMAD | {"fixes": fixes})


def store_config(stack, config):
    stack.cloud.client("s3").put_object(Bucket=stack.name, Key="fleetmend/config.yaml", Body=json.dumps(config))


def deploy_in(stack, mode):
    for function in stack.functions.values():
        function["Environment"]["Variables"]["FLEETMEND_MODE"] = mode


def sweep(stack):
    stack.emit(sample("schedule"))
    for fix in (CLIENTS, "nomad-servers"):
        stack.poll(fix)


def changes_told(stack):
    return [text for text in stack.notifications() if "set the mode back" in text]


@pytest.fixture(scope="module")
def scaling(lab):
    return Scaling(lab)


@pytest.fixture
def group(lab, scaling):
    made = Group(scaling, uuid.uuid4().hex, [lab.launch()], lambda host: None)
    yield made
    made.held.clear()
    for stack in lab.stacks:
        stack.finished()
    lab.stacks.clear()


def scale_in(stack, group):
    return stack.invoke("nomad-drain", group.scale_in(group.hosts[0], "fleetmend-drain", "WarmPool"))


@pytest.mark.parametrize(
    ("default", "own", "event", "mode"),
    [
        ("plan", "apply", {}, "apply"),
        ("apply", "plan", {}, "plan"),
        ("apply", "off", {}, "plan"),
        ("plan", "off", {"mode": "apply"}, "apply"),
        ("plan", "apply", {"mode": "plan"}, "plan"),
    ],
)
def test_a_console_invoke_runs_in_the_fixs_mode_unless_it_gives_one(lab, default, own, event, mode):
    stack = Stack(lab, NOMAD | {"fixes": {CLIENTS: {"mode": own}}}, Mode=default)
    report = stack.invoke(CLIENTS, event)
    assert report["mode"] == mode
    assert report["results"][0]["cluster"] == "default"


@pytest.mark.parametrize(("default", "own"), [("plan", "apply"), ("apply", "plan")])
def test_each_sweep_runs_in_its_own_mode(lab, default, own):
    stack = Stack(lab, NOMAD | {"fixes": {CLIENTS: {"mode": own}}}, Mode=default)
    sweep(stack)
    status = json.loads(stack.command("status", "--json").stdout)
    assert {one["fix"]: one["mode"] for one in status["sweeps"]} == {CLIENTS: own, "nomad-servers": default}
    assert status["modes"][CLIENTS] == own


def test_a_fix_that_is_off_asks_no_cluster_and_sets_off_no_alarm(lab):
    stack = Stack(lab, NOMAD | {"fixes": {CLIENTS: {"mode": "off"}}})
    stack.emit(sample("schedule"))
    assert stack.poll(CLIENTS) == (1, 0)
    assert [result["message"] for result in stack.logged()] == [f"{CLIENTS} is turned off in the config"]
    assert len(stack.metrics("Sweeps")) == 1


def test_an_apply_that_names_no_fix_leaves_out_one_in_plan_mode(lab):
    stack = Stack(lab, NOMAD | {"fixes": {CLIENTS: {"mode": "plan"}}})
    results = json.loads(stack.command("apply", "--json").stdout)["results"]
    assert [result["fix"] for result in results if result["cluster"]] == ["nomad-servers"]
    assert f"fleetmend apply {CLIENTS} --stack {stack.name}" in results[0]["message"]


def test_a_change_of_mode_is_told_once_and_is_on_record(lab):
    stack = Stack(lab, NOMAD, Mode="plan")
    sweep(stack)
    set_modes(stack, nomad_clients="apply")
    sweep(stack)
    sweep(stack)
    (told,) = changes_told(stack)
    assert f"From plan to apply: {CLIENTS}." in told
    rows = json.loads(stack.command("history", "--json").stdout)["history"]
    assert [row["why"] for row in rows if row["outcome"] == "mode-changed"] == ["from plan to apply"]


def test_a_deploy_that_puts_the_stack_back_in_plan_mode_is_told(lab):
    stack = Stack(lab, NOMAD, Mode="apply")
    sweep(stack)
    deploy_in(stack, "plan")
    sweep(stack)
    (told,) = changes_told(stack)
    assert f"From apply to plan: {CLIENTS}, nomad-servers" in told


@pytest.mark.parametrize("mode", ["plan", "off"])
def test_a_drain_that_is_not_in_apply_mode_completes_its_hook_at_once(lab, group, mode):
    stack = Stack(lab, NOMAD | {"fixes": {"host-drain": {"mode": mode}}}, Mode="apply")
    scale_in(stack, group)
    stack.finished()
    assert not group.held


@pytest.mark.parametrize("config", [NOMAD | {"fixes": {"host-drain": {"mode": "apply"}}}, {"nomad": "broken"}])
def test_a_drain_that_was_last_in_apply_mode_holds_its_host_in_a_stack_in_plan_mode(lab, scaling, group, config):
    stack = Stack(lab, NOMAD | {"fixes": {"host-drain": {"mode": "apply"}}}, Mode="plan")
    sweep(stack)
    store_config(stack, config)
    scale_in(stack, group)
    until(lambda: scaling.heartbeats.count(group.hosts[0]) >= 3, "the retries")
    assert group.held


def test_a_stack_that_is_deployed_in_apply_mode_with_a_broken_config_holds_its_hosts(lab, group):
    stack = Stack(lab, NOMAD, Mode="plan")
    sweep(stack)
    deploy_in(stack, "apply")
    store_config(stack, {"nomad": "broken"})
    scale_in(stack, group)
    assert group.held


def test_an_event_that_comes_again_in_plan_mode_does_not_let_go_of_a_held_host(lab, group):
    stack = Stack(lab, NOMAD, Mode="apply")
    event = group.scale_in(group.hosts[0], "fleetmend-drain", "WarmPool")
    stack.invoke("nomad-drain", event)
    until(lambda: any(result["cluster"] for result in stack.logged()), "a whole pass")
    set_modes(stack, host_drain="plan")
    with suppress(EventFailed):  # Its plan may fail, since Nomad does not answer.
        stack.invoke("nomad-drain", event)
    assert group.held


def test_a_hook_that_was_held_for_a_broken_config_goes_once_that_says_plan(lab, group):
    stack = Stack(lab, {"nomad": [{"adress": "x"}]}, Mode="apply")
    scale_in(stack, group)
    assert group.held
    set_modes(stack, host_drain="plan")
    stack.finished()
    assert not group.held


def test_a_change_of_mode_does_not_let_go_of_a_host_that_is_being_drained(lab, scaling, group):
    stack = Stack(lab, NOMAD, Mode="apply")
    scale_in(stack, group)
    until(lambda: scaling.heartbeats.count(group.hosts[0]) >= 2 and stack.logged()[-1]["cluster"], "a whole pass")
    set_modes(stack, host_drain="off")
    heard = scaling.heartbeats.count(group.hosts[0])
    until(lambda: scaling.heartbeats.count(group.hosts[0]) >= heard + 4, "more passes")
    assert group.held


@pytest.mark.parametrize(("trigger", "mode"), [("schedule", "plan"), ("person", "apply")])
def test_only_a_persons_workflow_goes_on_when_its_fix_is_put_in_plan_mode(lab, trigger, mode):
    """Its pass fails for want of a master, and says in which mode."""
    stack = Stack(lab, {"salt": [{}], "fixes": {"salt-wake": {"mode": "plan"}}})
    step = {"run": "20260131T120000Z-0a1b2c3d", "count": 5, "request": {"mode": "apply", "trigger": trigger}}
    stack.invoke("salt-wake", {"step": step, "function": "any"})
    (sweep,) = json.loads(stack.command("status", "--json").stdout)["sweeps"]
    assert sweep["mode"] == mode


def test_a_pause_through_the_stack_names_it_and_knows_its_clusters(lab):
    stack = Stack(lab, NOMAD)
    assert stack.command("pause", "freeze", "--cluster", "prod").returncode == 2
    paused = json.loads(stack.command("pause", "freeze", "--cluster", "default", "--json").stdout)
    assert paused["message"] == f"Paused every fix on default, in the stack {stack.name} (us-east-1)."
