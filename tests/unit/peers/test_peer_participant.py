"""What etcd and Vault say about a host in a drain, a roll or a join."""

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.fixes.lifecycle.drain.floor import has_a_floor
from fleetmend.fixes.lifecycle.voters import way_out
from fleetmend.fixes.shared.leftovers import Trace
from fleetmend.fixes.shared.participant import inability
from fleetmend.fixes.shared.peers.nodes import SETTLED_AFTER
from fleetmend.fixes.shared.peers.steps import HandOver
from fleetmend.fixes.shared.released_hosts import ReleasedHosts
from tests.unit.builders.peers import HEALTHY, SILENT, Cluster, instance_of


@pytest.fixture
def cluster():
    return Cluster()


def way(cluster, name, **options):
    return way_out(instance_of(name), [cluster.look(name, *set(cluster.peers) - {name}, leaving=True)], **options)


def names(steps):
    return [step.name for step in steps]


def membership(cluster, name, **options):
    return cluster.look(name, **options).membership(instance_of(name))


def let_go(cluster, name):
    way(cluster, name).step.take(cluster.context())


def test_a_follower_goes_with_its_seat(cluster):
    assert names(way(cluster, "c").steps) == ["count-as-dead"]


def test_a_leader_hands_over_first_to_a_voter_that_stays(cluster):
    steps = way(cluster, "a", avoid=[instance_of("b")]).steps
    assert names(steps) == ["hand-over", "count-as-dead"]
    assert cluster.participant().take(steps[0]).state == "done"
    assert cluster.peers["c"].leader


def test_an_exempt_leader_is_not_touched(cluster):
    cluster.change_host("a", tags={"fleetmend": "ignore"})
    assert names(way(cluster, "a").steps) == ["count-as-dead"]


def test_a_leader_that_cannot_hand_over_goes_with_an_election(cluster):
    cluster.stays_because = "it was denied"
    outcome = cluster.participant().take(way(cluster, "a").step)
    assert outcome.state == "kept"
    assert names(way(cluster, "a", unable=[inability("vault/default", HandOver)]).steps) == ["count-as-dead"]


def test_the_leadership_is_not_handed_to_a_voter_that_has_failed_since_the_plan(cluster):
    step = way(cluster, "a").step
    cluster.fail_the_probe.add(step.to)
    assert cluster.participant().take(step).state == "waiting"
    assert cluster.peers["a"].leader


def test_a_repeated_hand_over_does_not_depose_the_new_leader(cluster):
    step = way(cluster, "a").step
    cluster.change("a", leader=False)
    cluster.change("c", leader=True)
    assert cluster.participant().take(step).state == "done"
    assert cluster.peers["c"].leader


def test_two_hand_overs_keep_their_distance(cluster):
    cluster.seconds_between_hand_overs = 20
    cluster.participant().take(way(cluster, "a").step)
    assert cluster.participant().take(way(cluster, "b").step).state == "waiting"
    cluster.now += 21
    assert cluster.participant().take(way(cluster, "b").step).state == "done"


def test_a_host_is_held_while_another_voter_fails_its_probe(cluster):
    cluster.fail_the_probe.add("b")
    assert "1 healthy of 3" in way(cluster, "c").objection


def test_a_host_is_held_while_another_has_been_let_go(cluster):
    let_go(cluster, "b")
    assert "has been let go" in way(cluster, "c").objection


def test_one_of_two_voters_never_goes():
    assert "1 healthy of 2" in way(Cluster("ab"), "b").objection


def test_a_replacement_that_takes_over_a_seat_was_never_let_go(cluster):
    let_go(cluster, "c")
    cluster.terminate("c")
    cluster.join("c", cluster.launch("new", "10.0.0.3"))
    assert membership(cluster, "new").unready == ""


@pytest.mark.parametrize(
    ("peer", "unready"),
    [
        ({}, ""),
        ({"voter": False}, "its server has no vote yet"),
        ({"doubt": "has not caught up"}, "its server has not caught up"),
    ],
)
def test_a_host_has_joined_once_it_votes_and_has_caught_up(cluster, peer, unready):
    cluster.change("c", **peer)
    assert membership(cluster, "c").unready == unready


def test_a_new_host_does_not_get_the_dead_seat_at_its_address(cluster):
    cluster.swept().terminate("c")
    cluster.launch("new", "10.0.0.3")
    assert membership(cluster, "new") is None


def test_an_address_that_two_instances_have_binds_no_seat(cluster):
    cluster.launch("twin", "10.0.0.3")
    assert membership(cluster, "twin", shared=["10.0.0.3"]).ambiguous
    cluster.change_host("twin", state="terminated", address="")
    cluster.change("c", **SILENT)
    assert cluster.run("twin").actions == []


def test_a_seat_at_a_foreign_address_is_protected_by_the_instances_id_in_its_name(cluster):
    cluster.change("c", name=instance_of("c"), host="192.168.0.1", address="192.168.0.1")
    assert membership(cluster, "c").seat.id == "c"


def test_while_a_live_peers_name_does_not_resolve_no_host_counts_as_a_stranger(cluster):
    cluster.change("c", host="c.internal", address="")
    with pytest.raises(RemoteError, match=r"c\.internal does not lead to one address"):
        cluster.look("c")


def test_a_host_that_runs_a_server_with_an_unknown_seat_is_no_stranger(cluster):
    cluster.facts = {"unseated": [cluster.launch("new")]}
    with pytest.raises(RemoteError, match="nothing says which of the seats"):
        cluster.look("new")


def test_two_servers_on_one_host_are_refused(cluster):
    cluster.join("d", "10.0.0.3")
    with pytest.raises(RemoteError, match="runs several of its servers"):
        cluster.look("c")


def test_a_cluster_without_a_leader_says_nothing_about_a_host(cluster):
    cluster.change("a", leader=False)
    with pytest.raises(RemoteError, match="no leader"):
        cluster.look("c")


def test_a_drain_binds_its_host_so_that_no_sweep_is_needed(cluster):
    cluster.change("c", host="c.internal")
    cluster.look("c", leaving=True)
    cluster.terminate("c", address="")
    cluster.run("c")
    assert "c" not in cluster.peers


def test_strangers_share_one_list_of_hosts_and_cost_no_reading(cluster):
    cluster.swept().possible_hosts = [instance_of("a")]
    cluster.calls.clear()
    cluster.launch("web")
    assert membership(cluster, "web") is None
    assert membership(cluster, "web") is None
    assert cluster.calls == ["instances"]


def test_a_host_that_has_just_started_is_not_judged_by_an_older_list(cluster):
    cluster.swept().possible_hosts = []
    cluster.launch("web")
    cluster.look("web")
    cluster.join("new", cluster.launch("new", started=cluster.now))
    cluster.possible_hosts = [instance_of("new")]
    assert membership(cluster, "new") is not None


def test_a_server_that_a_sweep_has_seen_is_no_stranger_although_it_is_not_selected(cluster):
    cluster.swept().possible_hosts = []
    assert membership(cluster, "c") is not None


def test_before_the_first_sweep_no_host_is_a_stranger(cluster):
    cluster.possible_hosts = []
    assert membership(cluster, "c") is not None


IN_THE_WAY = {
    "its seat is only reported": lambda cluster: setattr(cluster, "removal_is_off", "off"),
    "it has a fixed name": lambda cluster: cluster.change("c", host="c.internal"),
    "it is frozen": lambda cluster: cluster.change("c", doubt="does not answer"),
}


@pytest.mark.parametrize("case", IN_THE_WAY)
def test_a_drain_does_not_wait_for_a_replacement_that_its_host_keeps_out(cluster, case):
    cluster.grows_only_while_all_answer = True
    assert has_a_floor(instance_of("c"), [cluster.look("c")])
    IN_THE_WAY[case](cluster)
    assert not has_a_floor(instance_of("c"), [cluster.look("c")])


# ---- A roll


@pytest.mark.parametrize(
    ("host", "joins_unattended", "is_refused"),
    [
        ("10.0.0.3", False, False),
        ("ip-10-0-0-3.ec2.internal", False, False),
        (f"{instance_of('c')}.ec2.internal", False, False),
        ("vault-3.internal", False, True),
        ("vault-3.internal", True, False),
    ],
)
def test_a_fixed_name_speaks_against_a_roll(host, joins_unattended, is_refused):
    cluster = Cluster(joins_unattended=joins_unattended)
    cluster.change("c", host=host)
    assert bool(cluster.look("c").objection_to_replacing(instance_of("c"))) == is_refused


def test_a_cluster_that_cannot_grow_objects_only_for_its_own_hosts(cluster):
    cluster.facts = {"cannot_grow": "it has a Shamir seal"}
    cluster.launch("web")
    view = cluster.look("c", "web")
    assert view.objection_to_replacing(instance_of("c")) == "it has a Shamir seal"
    assert view.objection_to_replacing(instance_of("web")) == ""


def leftover(cluster):
    trace = Trace(cluster="vault/default", instance=instance_of("c"), addresses=("10.0.0.3",))
    (found,) = cluster.participant().leftovers([trace])
    return found


def test_a_roll_frees_the_seat_of_its_terminated_host(cluster):
    cluster.look("c")
    cluster.terminate("c")
    assert cluster.participant().take(leftover(cluster).removal).state == "done"
    assert "c" not in cluster.peers


def test_a_roll_waits_for_the_cluster_to_notice(cluster):
    cluster.look("c")
    cluster.terminate("c", **HEALTHY)
    assert leftover(cluster).removal is None


def test_a_roll_reports_a_seat_that_was_never_seen_alive_on_its_host(cluster):
    cluster.terminate("c")
    outcome = cluster.participant().take(leftover(cluster).removal)
    assert outcome.detail.endswith("run: vault operator raft remove-peer c")
    assert "c" in cluster.peers


def test_a_roll_removes_no_seat_on_weak_evidence(cluster):
    cluster.look("c")
    cluster.forget("c")
    cluster.swept().now += 601
    assert leftover(cluster).removal.name == "keep-seat"


def test_a_replacement_that_was_let_go_while_sealed_does_not_count_once_it_is_unsealed(cluster):
    """Its seat is still bound to its predecessor, which must not pass for a takeover."""
    cluster.swept().terminate("c", life="sealed", presumed=True)
    cluster.launch("new", "10.0.0.3")
    cluster.swept()
    way_out(instance_of("new"), [cluster.look("new", leaving=True)]).step.take(cluster.context())
    cluster.change("c", presumed=False, **HEALTHY)
    assert "has been let go" in way_out(instance_of("b"), [cluster.look("b", leaving=True)]).objection


def test_a_replacement_of_a_host_that_was_let_go_gets_a_release_of_its_own(cluster):
    let_go(cluster.swept(), "c")
    cluster.terminate("c", life="sealed", presumed=True)
    cluster.launch("new", "10.0.0.3")
    (step,) = way_out(instance_of("new"), [cluster.look("new", leaving=True)]).steps
    step.take(cluster.context())
    cluster.change("c", presumed=False, **HEALTHY)
    cluster.now += SETTLED_AFTER
    cluster.swept()
    assert "has been let go" in way_out(instance_of("b"), [cluster.look("b", leaving=True)]).objection


def test_two_hosts_that_may_have_one_seat_do_not_undo_each_others_release(cluster):
    cluster.launch("twin", "10.0.0.3")

    def steps(name):
        return way_out(instance_of(name), [cluster.look(name, leaving=True, shared=["10.0.0.3"])]).steps

    for name in ("c", "twin"):
        (step,) = steps(name)
        step.take(cluster.context())
    assert steps("c") == []


@pytest.mark.parametrize("shown_by", ["its address", "its host's own word"])
def test_a_move_that_another_hosts_drain_has_seen_keeps_the_seat(cluster, shown_by):
    cluster.swept().terminate("c")
    address = cluster.launch("new")
    if shown_by == "its address":
        cluster.change("c", life="healthy", doubt="has moved", moved=True, address=address)
    else:
        cluster.change("c", instance=cluster.ec2.instances["new"], **HEALTHY)
    cluster.look("b", leaving=True)
    cluster.change("c", moved=False, address="10.0.0.3", instance=None, **SILENT)
    assert cluster.run().actions == []


def test_a_seat_that_was_taken_over_on_a_released_host_is_not_counted_on(cluster):
    cluster.swept().terminate("c")
    address = cluster.launch("new")
    ReleasedHosts(cluster.context()).note(instance_of("new"), [address], since=cluster.now, until=cluster.now + 600)
    cluster.join("c", address)
    assert "has been let go" in way_out(instance_of("b"), [cluster.look("b", leaving=True)]).objection


def test_a_seat_that_has_moved_goes_with_its_new_host(cluster):
    cluster.swept().terminate("c")
    cluster.change("c", life="healthy", doubt="has moved", moved=True, address=cluster.launch("new"))
    cluster.swept().change("c", moved=False, address="10.0.0.3", **SILENT)
    cluster.change_host("new", state="terminated", address="")
    assert [action.host for action in cluster.run().actions] == [instance_of("new")]
