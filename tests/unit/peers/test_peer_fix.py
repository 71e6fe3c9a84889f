"""Which seats the clean-up of etcd and Vault removes."""

from unittest import mock

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.core.ledger import NOTICE
from fleetmend.core.model import Request
from fleetmend.fixes.ledger.fix import Record
from tests.unit.builders import kept
from tests.unit.builders.peers import HEALTHY, SILENT, CleanUp, Cluster, instance_of

COMMAND = "vault operator raft remove-peer c"


@pytest.fixture
def cluster():
    return Cluster().swept()


@pytest.fixture
def by_name():
    """The peer c goes by a DNS name."""
    cluster = Cluster()
    cluster.change("c", host="c.internal")
    return cluster.swept()


@pytest.mark.parametrize("named", ["", "c"], ids=["a sweep", "its event"])
def test_a_terminated_hosts_seat_goes(cluster, named):
    cluster.terminate("c")
    assert cluster.run(*named).status == "done"
    assert list(cluster.peers) == ["a", "b"]


@pytest.mark.parametrize("state", ["running", "stopped", "shutting-down"])
def test_a_silent_peer_stays_while_its_host_exists(cluster, state):
    cluster.change("c", **SILENT)
    cluster.change_host("c", state=state)
    result = cluster.run("c")
    assert "c" in cluster.peers
    assert result.commands == {}


def test_a_peer_with_any_sign_of_life_stays_whatever_ec2_says(cluster):
    cluster.terminate("c", life="sealed")
    assert cluster.run("c").actions == []


def test_until_the_cluster_notices_it_is_asked_every_second_and_later_less_often(cluster):
    cluster.terminate("c", **HEALTHY)
    assert cluster.run("c").retry_after == 1
    cluster.now += 20
    assert cluster.run("c").retry_after == 5


def test_the_tag_of_a_host_that_showed_its_peer_outlasts_the_host():
    cluster = Cluster()
    cluster.change_host("c", tags={"fleetmend": "ignore"})
    cluster.change("c", instance=cluster.ec2.instances["c"])
    cluster.swept().terminate("c", instance=None)
    assert kept(cluster.run()) == {"c": "exempt by fleetmend=ignore"}


def test_a_peer_on_a_second_address_is_bound_by_its_hosts_own_word():
    cluster = Cluster()
    cluster.change("c", host="10.0.0.99", address="10.0.0.99", instance=cluster.ec2.instances["c"])
    cluster.swept().terminate("c", instance=None)
    cluster.run()
    assert "c" not in cluster.peers


def test_a_seat_goes_although_its_name_no_longer_resolves(by_name):
    by_name.terminate("c", address="")
    by_name.run("c")
    assert "c" not in by_name.peers


def test_a_silent_peer_is_not_bound_to_whoever_has_its_name_now(by_name):
    by_name.change("c", address=by_name.launch("new"), **SILENT)
    by_name.swept().change_host("new", state="terminated", address="")
    by_name.change("c", address="")
    by_name.run()
    assert "c" in by_name.peers


@pytest.mark.parametrize("address", ["10.0.0.3", "10.0.0.50"], ids=["its address", "only its name"])
def test_a_replacement_that_may_have_the_seat_keeps_it(by_name, address):
    by_name.terminate("c")
    by_name.swept().change("c", address=by_name.launch("new", address))
    assert f"{instance_of('new')} now holds c.internal" in kept(by_name.run())["c"]


def test_a_sealed_stranger_at_a_dead_peers_address_does_not_hide_that_seat(cluster):
    cluster.terminate("c", life="sealed", presumed=True)
    cluster.launch("new", "10.0.0.3")
    (warning,) = cluster.run().warnings
    assert warning.endswith(COMMAND)


def test_a_kept_seat_is_still_reported_once_ec2_has_forgotten_its_host(cluster):
    cluster.terminate("c")
    cluster.launch("new", "10.0.0.3")
    cluster.swept().forget("c")
    assert cluster.run().commands == {"c": COMMAND}


@pytest.mark.parametrize("is_placed", [True, False])
def test_a_peer_that_has_run_elsewhere_does_not_go_for_its_first_hosts_termination(is_placed):
    cluster = named_after_its_instance()
    cluster.terminate("c", **HEALTHY)
    address = cluster.launch("new")
    cluster.swept().change("c", address=address if is_placed else "", moved=True)
    cluster.swept().change("c", address="10.0.0.3", moved=False, **SILENT)
    cluster.run()
    assert "c" in cluster.peers


def test_a_denied_removal_fails_with_its_cause(cluster):
    cluster.terminate("c")
    cluster.remove_seat = mock.Mock(side_effect=RemoteError("HTTP 403"))
    (action,) = cluster.run().actions
    assert action.outcome == "failed"
    assert action.detail == "HTTP 403"


def test_a_name_that_leads_out_of_ec2_keeps_the_seat(by_name):
    by_name.terminate("c", address="192.168.0.1")
    assert "now leads to 192.168.0.1" in kept(by_name.run())["c"]


@pytest.mark.parametrize("address", ["10.0.0.3", "10.0.0.50"], ids=["its address", "only its name"])
def test_the_seat_goes_for_a_replacement_that_shows_that_it_is_another_node(by_name, address):
    by_name.terminate("c", address=by_name.launch("new", address), replaced=True)
    by_name.run()
    assert "c" not in by_name.peers


def test_an_id_that_has_moved_to_another_host_is_not_judged_by_the_old_one(cluster):
    cluster.terminate("c")
    cluster.swept().join("c", "192.168.0.1", **SILENT)
    cluster.run()
    assert "c" in cluster.peers


def test_a_spared_peer_stays_and_is_reported_with_the_command(cluster):
    cluster.terminate("c", spared="it has not started")
    assert kept(cluster.run()) == {"c": f"it has not started. If it is gone for good, run: {COMMAND}"}


def test_with_removal_off_a_dead_peer_is_reported_by_name_with_the_command(cluster):
    cluster.removal_is_off = "removal is off"
    cluster.terminate("c")
    result = cluster.run()
    assert "c" in cluster.peers
    assert result.public()["skipped"][0]["command"] == COMMAND
    assert result.warnings[0].startswith(f"c keeps its seat, although {instance_of('c')} is terminated")


@pytest.mark.parametrize(("removal_is_off", "status"), [("", "failed"), ("removal is off", "done")])
def test_a_silent_cluster_fails_only_a_fix_that_is_turned_on(cluster, removal_is_off, status):
    cluster.removal_is_off = removal_is_off
    cluster.read = mock.Mock(side_effect=RemoteError("no route"))
    result = cluster.run()
    assert result.status == status
    assert "no route" in " ".join([result.message, *result.warnings])


def test_without_a_leader_no_seat_is_judged(cluster):
    cluster.terminate("c")
    cluster.change("a", leader=False)
    result = cluster.run()
    assert result.status == "refused"
    assert result.actions == []


def test_other_storage_is_nothing_to_do():
    cluster = Cluster(names="")
    cluster.facts = {"no_raft": "its storage is file"}
    result = cluster.run()
    assert result.status == "done"
    assert result.message == "nothing to do: its storage is file"


def test_two_dead_of_five_go_one_after_the_other():
    cluster = Cluster("abcde").swept()
    cluster.terminate("d")
    cluster.terminate("e")
    assert cluster.run().status == "done"
    assert list(cluster.peers) == ["a", "b", "c"]


# ---- An instance id in a peer's name


def named_after_its_instance():
    cluster = Cluster()
    cluster.change("c", name=f"vault-{instance_of('c')}")
    return cluster


def test_a_name_with_the_instances_id_is_proof_without_any_sweep():
    cluster = named_after_its_instance()
    cluster.terminate("c")
    cluster.run("c")
    assert "c" not in cluster.peers


def test_a_name_that_has_moved_with_its_disk_is_bound_to_the_new_host():
    cluster = named_after_its_instance()
    del cluster.ec2.instances["c"]
    cluster.launch("new", "10.0.0.3")
    cluster.swept().change("c", **SILENT)
    cluster.change_host("new", state="terminated", address="")
    (action,) = cluster.run().actions
    assert action.host == instance_of("new")


def test_a_name_is_not_believed_once_its_peer_has_outlived_that_instance():
    cluster = named_after_its_instance()
    cluster.terminate("c", **HEALTHY)
    cluster.swept().now += NOTICE
    cluster.swept().change("c", **SILENT)
    cluster.run()
    assert "c" in cluster.peers


# ---- Weak evidence


@pytest.fixture
def forgotten(cluster):
    cluster.forget("c")
    cluster.swept().now += 601
    return cluster


def test_weak_evidence_needs_an_approval_even_within_the_cap(forgotten):
    result = forgotten.run()
    assert "c" in forgotten.peers
    assert result.actions[0].awaits_approval
    assert result.message.endswith(f"fleetmend apply vault-peers --approve {forgotten.run_id}")


def test_an_approved_seat_goes(forgotten):
    forgotten.run()
    assert forgotten.run(approve=forgotten.run_id).status == "done"
    assert "c" not in forgotten.peers


def test_an_approval_is_not_for_the_same_id_on_another_host(forgotten):
    forgotten.run()
    reviewed = forgotten.run_id
    forgotten.join("c", "10.0.0.50", **SILENT)
    forgotten.swept().now += 601
    forgotten.run(approve=reviewed)
    assert "c" in forgotten.peers


def test_a_peer_without_a_vote_never_goes_on_weak_evidence(forgotten):
    forgotten.change("c", voter=False)
    assert "may still be joining" in kept(forgotten.run())["c"]


def test_a_peer_without_a_vote_goes_on_proof(cluster):
    cluster.terminate("c", voter=False)
    cluster.run()
    assert "c" not in cluster.peers


# ---- The last look

CHANGES = {
    "it shows a sign of life": lambda cluster: cluster.change("c", life="sealed"),
    "its id moves": lambda cluster: cluster.change("c", host="d.internal"),
    "its name moves": lambda cluster: cluster.change("c", address="10.0.0.50"),
    "it is spared": lambda cluster: cluster.change("c", spared="it has not started"),
    "a voter fails its probe": lambda cluster: cluster.fail_the_probe.add("b"),
    "the leader is lost": lambda cluster: cluster.change("a", leader=False),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_seat_stays_if_something_changes_after_the_plan(by_name, change):
    by_name.terminate("c")
    by_name.after_the_plan = lambda: CHANGES[change](by_name)
    (action,) = by_name.run().actions
    assert action.outcome in ("kept", "waiting")
    assert "c" in by_name.peers


def test_a_seat_stays_if_its_replacement_no_longer_shows_that_it_is_another_node(by_name):
    by_name.terminate("c", address=by_name.launch("new"), replaced=True)
    by_name.after_the_plan = lambda: by_name.change("c", replaced=False)
    by_name.run()
    assert "c" in by_name.peers


def test_a_removal_that_has_no_effect_is_not_done(cluster):
    cluster.terminate("c")
    cluster.remove_seat = lambda peer: False
    assert cluster.run().status == "waiting"


# ---- Events about other hosts


@pytest.mark.parametrize(("host", "is_read"), [("web", False), ("new", True), ("c", True)])
def test_an_event_costs_a_reading_only_for_a_host_that_may_have_a_seat(cluster, host, is_read):
    cluster.possible_hosts = [instance_of("new")]
    cluster.calls.clear()
    cluster.run(host, trigger="event")
    assert ("read" in cluster.calls) == is_read


def test_a_launch_is_not_retried_for_a_silent_cluster_that_nobody_has_turned_on(cluster):
    cluster.removal_is_off = "removal is off"
    cluster.read = mock.Mock(side_effect=RemoteError("no route"))
    record = Record(CleanUp(cluster, cluster.context(), Request(instance_ids=[instance_of("c")])))
    assert record.plan(record.observe()).retry_after == 0
