"""A drain's withdrawal of services over many passes: through the engine, on a Consul in memory and with no Nomad."""

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.core.state import Pause
from fleetmend.fixes.consul.presence import CRITICAL_CHECK, REASON
from fleetmend.fixes.lifecycle.drain.fix import DEADLINE_WITHOUT_WORK
from fleetmend.fixes.lifecycle.drain.putting_back import BOOT_PATIENCE
from fleetmend.fixes.lifecycle.drain.release import KEPT_OUT_FOR
from fleetmend.systems.capacity import GROUP_TAG
from tests.unit.builders.consul_api import client, server
from tests.unit.builders.drain import HOOK
from tests.unit.builders.drain_passes import Drains

DENIED = RemoteError("Permission denied", status=403)


@pytest.fixture
def drains(monkeypatch):
    return Drains(monkeypatch, client())


@pytest.fixture
def released_with_a_check(drains):
    """The token may not start a maintenance, so the services are out by a check that the agent will delete."""
    drains.consul.instead["agent/maintenance"] = DENIED
    drains.notify("leaving", hook=HOOK)
    drains.go_on_for(3)
    assert drains.released
    assert CRITICAL_CHECK in drains.node.catalog_checks
    return drains


@pytest.fixture
def in_a_warm_pool(drains):
    drains.notify("leaving", hook=HOOK)
    drains.go_on_for(3)
    assert drains.node.maintenance == REASON
    drains.consul.now += 3600
    return drains


@pytest.mark.parametrize("state", ["running", "shutting-down"])
def test_what_lapses_is_repeated_after_the_release(released_with_a_check, state):
    drains = released_with_a_check
    drains.ec2_says(state=state)
    drains.node.catalog_checks.clear()
    assert drains.go_on(after=60).status == "waiting"
    assert CRITICAL_CHECK in drains.node.catalog_checks


def test_that_ends_when_the_host_has_stopped_and_says_why_it_was_needed(released_with_a_check):
    released_with_a_check.ec2_says(state="terminated")
    result = released_with_a_check.go_on()
    assert result.work["phase"] == "done"
    assert "node:write" in result.warnings[0]


def test_it_ends_in_any_case(released_with_a_check):
    result = released_with_a_check.go_on(after=KEPT_OUT_FOR)
    assert result.work["phase"] == "done"
    assert "may still run" in result.warnings[-1]


def test_it_ends_in_a_pause(released_with_a_check):
    drains = released_with_a_check
    drains.node.catalog_checks.clear()
    Pause(drains.consul.context.store).set("freeze", since="now")
    assert drains.go_on().work["phase"] == "done"
    assert drains.node.catalog_checks == {}


def test_what_lapses_is_repeated_while_a_server_is_held(monkeypatch):
    drains = Drains(monkeypatch, server())
    drains.consul.instead["agent/maintenance"] = DENIED
    drains.notify("leaving", hook=HOOK)
    drains.go_on()
    drains.consul.nodes["s3"].status = "failed"
    drains.node.catalog_checks.clear()

    assert drains.go_on().status == "refused"
    assert CRITICAL_CHECK in drains.node.catalog_checks


def test_a_drain_by_hand_says_that_its_withdrawal_will_lapse(drains):
    drains.consul.instead["agent/maintenance"] = DENIED
    drains.ask()
    result = drains.go_on_for(3)
    assert result.work["phase"] == "done"
    assert "will lapse" in result.warnings[-1]
    assert "which the agent deletes" in result.warnings[-1]


def test_a_withdrawal_that_keeps_failing_holds_a_client_only_until_its_deadline(drains):
    drains.consul.instead["agent/maintenance"] = DENIED
    drains.consul.instead["txn"] = RemoteError("timed out")
    drains.notify("leaving", hook=HOOK)
    assert drains.go_on_for(5).status == "waiting"
    assert not drains.released

    result = drains.go_on(after=DEADLINE_WITHOUT_WORK)
    assert drains.released
    assert "may still send it requests" in result.warnings[-1]


@pytest.mark.parametrize(("node", "goes"), [(client, True), (server, False)], ids=["client", "server"])
def test_while_consul_is_silent_only_a_client_goes_at_its_deadline(monkeypatch, node, goes):
    drains = Drains(monkeypatch, node())
    drains.notify("leaving", hook=HOOK)
    drains.consul.instead["status/leader"] = RemoteError("timed out")
    drains.go_on()
    assert not drains.released
    drains.go_on(after=DEADLINE_WITHOUT_WORK)
    assert drains.released is goes


def test_a_server_is_held_while_the_config_leads_to_another_consul(monkeypatch):
    drains = Drains(monkeypatch, server())
    drains.notify("leaving", hook=HOOK)
    drains.consul.nodes = {"staging": server("staging", address="10.9.0.1", seat="leader")}

    assert "has none of that cluster's servers" in drains.go_on().message
    assert not drains.released


def test_a_person_who_may_not_read_a_voters_group_is_told_which_right_is_missing(monkeypatch):
    drains = Drains(monkeypatch, server())
    drains.ec2_says(tags={GROUP_TAG: "servers"})
    drains.group_error = RemoteError("AccessDenied")

    result = drains.ask()

    assert result.status == "refused"
    assert "autoscaling:DescribeAutoScalingGroups" in result.message
    assert drains.consul.writes == []


def test_a_plan_for_a_server_that_can_be_spared_lists_its_steps_and_changes_nothing(monkeypatch):
    drains = Drains(monkeypatch, server())

    result = drains.ask(mode="plan")

    assert result.status == "done"
    assert [action.action for action in result.actions] == ["start-maintenance", "leave-raft"]
    assert result.message == "these steps would take s1 out"
    assert drains.consul.writes == []


def test_a_returning_host_is_waited_for_until_its_agent_is_up(in_a_warm_pool):
    drains = in_a_warm_pool
    del drains.consul.nodes["web"]
    drains.notify("back")
    assert drains.go_on_for(30).status == "waiting"

    drains.consul.nodes["web"] = drains.node
    assert drains.go_on_for(3).work["phase"] == "done"
    assert drains.node.maintenance is None


def test_a_maintenance_that_reaches_the_catalog_after_the_agent_has_joined_is_ended(in_a_warm_pool):
    drains = in_a_warm_pool
    drains.node.maintenance = None
    drains.notify("back")
    drains.node.maintenance = REASON
    drains.go_on_for(3)
    assert drains.node.maintenance is None


def test_a_host_that_never_joins_again_is_given_up_with_advice(in_a_warm_pool):
    drains = in_a_warm_pool
    del drains.consul.nodes["web"]
    drains.notify("back")
    result = drains.go_on(after=BOOT_PATIENCE)
    assert result.work["phase"] == "done"
    assert result.warnings[0].endswith("consul maint -disable")


@pytest.mark.parametrize("joins_after", [0, 30])
def test_a_host_that_joins_after_it_was_given_up_is_restored_when_it_enters_service(in_a_warm_pool, joins_after):
    drains = in_a_warm_pool
    del drains.consul.nodes["web"]
    drains.notify("back")
    drains.go_on(after=BOOT_PATIENCE)
    drains.consul.now += 60

    if joins_after:
        drains.notify("back")
        drains.consul.now += joins_after
    drains.consul.nodes["web"] = drains.node
    if not joins_after:
        drains.notify("back")

    assert drains.go_on_for(3).work["phase"] == "done"
    assert drains.node.maintenance is None


def test_an_operators_maintenance_is_not_ended(in_a_warm_pool):
    drains = in_a_warm_pool
    drains.node.maintenance = "patching"
    drains.notify("back")
    assert drains.go_on_for(10).work["phase"] == "done"
    assert drains.node.maintenance == "patching"


def test_a_scale_in_takes_over_the_maintenance_that_a_roll_has_begun(drains):
    drains.node.maintenance = REASON
    drains.notify("leaving", hook=HOOK)
    drains.notify("back")
    drains.go_on_for(3)
    assert drains.node.maintenance is None


def test_a_cancel_gives_the_services_back(drains):
    drains.ask()
    assert drains.node.maintenance == REASON
    drains.ask(cancel=drains.run, instance_ids=[])
    assert drains.go_on_for(3).work["phase"] == "cancelled"
    assert drains.node.maintenance is None


def test_a_cancel_of_a_return_gives_the_services_back(in_a_warm_pool):
    drains = in_a_warm_pool
    del drains.consul.nodes["web"]
    drains.notify("back")
    drains.ask(cancel=drains.run, instance_ids=[])
    drains.consul.nodes["web"] = drains.node

    assert drains.go_on_for(3).work["phase"] == "cancelled"
    assert drains.node.maintenance is None


def test_a_return_and_its_cancel_do_not_keep_each_other_waiting(in_a_warm_pool):
    drains = in_a_warm_pool
    del drains.consul.nodes["web"]
    drains.notify("back")
    run = drains.run
    drains.consul.now += BOOT_PATIENCE - 1
    drains.ask(cancel=run, instance_ids=[])
    assert drains.go_on(after=1).work["phase"] == "cancelled"


def test_a_cancel_says_how_to_bring_back_a_server_that_has_left(monkeypatch):
    drains = Drains(monkeypatch, server())
    drains.ask()
    drains.go_on()
    assert drains.node.status == "left"

    drains.ask(cancel=drains.run, instance_ids=[])
    result = drains.go_on_for(3)

    services, seat = result.warnings
    assert services.endswith("consul maint -disable")
    assert "restart its agent" in seat
