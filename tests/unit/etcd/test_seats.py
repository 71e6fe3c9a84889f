"""What the adapter for etcd's seats makes of its hosts' answers."""

from unittest.mock import Mock

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.fixes.etcd import doctor
from fleetmend.systems.peers import NotYet
from tests.unit.builders.etcd_seats import ADDRESSES, IDS, INSTANCES, Hosts, peer_url


@pytest.fixture
def hosts():
    return Hosts()


def test_an_id_keeps_all_its_bits(hosts):
    assert hosts.seats.removal_command(hosts.read()["a"]) == "etcdctl member remove ffffffffffffff01"


def test_a_host_that_says_who_it_is_gives_the_instance(hosts):
    assert {name: peer.instance.id for name, peer in hosts.read().items()} == INSTANCES


def test_a_second_reading_takes_one_command_for_each_host(hosts):
    hosts.read()
    hosts.sent.clear()
    hosts.read()
    assert [parameters["Operation"] for _, parameters in hosts.sent] == ["read"] * 3


def test_an_exempt_host_gets_no_command(hosts):
    hosts.exempt("c")
    hosts.read()
    assert {name for name, _ in hosts.sent} == {"a", "b"}


def test_a_host_that_lets_a_command_time_out_is_waited_for_only_once(hosts):
    hosts.errors["c"] = RemoteError("too slow", code="unfinished")
    hosts.read()
    assert hosts.read()["b"].is_healthy_voter
    assert [name for name, _ in hosts.sent].count("c") == 1


def test_with_no_answer_the_error_has_each_host_s_reason(hosts):
    hosts.exempt("a")
    hosts.stop_etcd("b")
    hosts.errors["c"] = RemoteError("curl is not installed")
    with pytest.raises(RemoteError, match=r"curl is not installed; .* is exempt .* nothing listens on port 2379"):
        hosts.read()


@pytest.mark.parametrize(
    ("line", "life"),
    [
        (f"port {peer_url('c')} closed", ""),
        (f"port {peer_url('c')} open 10.0.0.3 another", ""),
        (f"port {peer_url('c')} open 10.0.0.3 ours", "listening at its peer port"),
        (f"port {peer_url('c')} open 10.0.0.3", "listening at its peer port"),
        ("other led id=c3", "running"),
        ("other led id=b2", ""),
    ],
)
def test_one_host_s_sight_of_a_member_is_life_and_not_health(hosts, line, life):
    hosts.terminate("c")
    hosts.more["b"].append(line)
    peer = hosts.read()["c"]
    assert peer.life == life
    assert peer.doubt


def test_an_active_link_is_life(hosts):
    hosts.terminate("c")
    hosts.own["b"] += " link=c3"
    assert hosts.read()["c"].life == "linked to another member"


def test_a_frozen_process_is_life(hosts):
    hosts.own["c"] = ""
    peer = hosts.read()["c"]
    assert peer.life == f"running on {INSTANCES['c']}"
    assert not peer.replaced


def test_a_member_on_an_exempt_host_is_healthy_by_its_answer_to_another(hosts):
    hosts.exempt("c")
    hosts.more["a"].append("other healthy led id=c3")
    assert hosts.read()["c"].is_healthy_voter


def test_a_member_that_cannot_serve_a_read_has_not_caught_up(hosts):
    hosts.own["c"] = "led id=c3"
    assert hosts.read()["c"].doubt.startswith("has not caught up")


def test_a_leader_without_a_majority_is_none(hosts):
    hosts.own = {name: line.removeprefix("healthy ") for name, line in hosts.own.items()}
    assert hosts.seats.read().leader is None


def test_a_leader_that_shows_no_life_is_none_although_a_follower_still_names_it(hosts):
    hosts.terminate("a")
    hosts.more["b"].append(f"leader {int(IDS['a'], 16)}")
    assert hosts.seats.read().leader is None


def test_a_healthy_follower_names_a_leader_that_cannot_be_asked(hosts):
    hosts.exempt("a")
    hosts.own["b"] += f" link={IDS['a']}"
    hosts.more["b"].append(f"leader {int(IDS['a'], 16)}")
    reading = hosts.seats.read()
    assert reading.leader.name == "a"
    assert "out of reach" in hosts.seats.hand_over(reading.leader, reading.peer("b2"))


def test_a_replacement_with_a_cluster_of_its_own_is_outvoted(hosts):
    hosts.own["c"], hosts.clusters["c"] = "healthy leads id=c3", "its own"
    peers = hosts.read()
    assert not peers["c"].life
    assert peers["c"].replaced
    assert peers["a"].leader


def test_two_clusters_without_a_majority_are_refused(hosts):
    hosts.terminate("b")
    hosts.clusters["c"] = "its own"
    with pytest.raises(RemoteError, match="different clusters"):
        hosts.read()


def test_an_address_whose_host_was_not_inspected_is_not_replaced(hosts):
    hosts.errors["c"] = RemoteError("no agent")
    assert not hosts.read()["c"].replaced


def test_an_unstarted_member_is_spared_and_counts_as_a_doubted_voter(hosts):
    hosts.terminate("c")
    del hosts.members["c"]["name"]
    peer = hosts.read()["c3"]
    assert peer.spared
    assert peer.voter
    assert peer.doubt == "has not started"


@pytest.mark.parametrize(("leads_to", "address"), [("10.0.0.3", "10.0.0.3"), ("", ""), ("10.0.0.3 10.0.0.4", "")])
def test_a_name_leads_where_the_other_hosts_say(hosts, leads_to, address):
    hosts.members["c"]["peerURLs"] = ["http://C.internal:2380"]
    hosts.more["a"].append(f"resolved C.internal {leads_to}")
    hosts.more["c"].append("resolved C.internal 127.0.1.1")
    assert hosts.read()["c"].address == address


def test_instances_are_listed_with_no_command(hosts):
    assert hosts.seats.instances() == set(INSTANCES.values())
    assert hosts.sent == []
    hosts.instances.clear()
    assert hosts.seats.instances() == set()


def test_a_listed_instance_that_is_gone_voids_the_list_and_not_the_reading():
    hosts = Hosts(instances=list(INSTANCES.values()))
    hosts.terminate("c")
    assert hosts.seats.instances() is None
    assert hosts.seats.read().leader


@pytest.mark.parametrize(
    ("settings", "advice"), [({"members": "report"}, "members: remove"), ({"instances": INSTANCES["a"]}, "`tags`")]
)
def test_a_config_can_keep_a_cluster_from_growing(settings, advice):
    assert advice in Hosts(**settings).seats.read().cannot_grow


def test_a_dead_member_keeps_a_cluster_from_growing(hosts):
    assert hosts.seats.read().cannot_grow == ""
    hosts.terminate("c")
    assert hosts.seats.read().cannot_grow.endswith("etcdctl member remove c3")


def remove_c(hosts, answer):
    hosts.terminate("c")
    hosts.change = answer
    return hosts.seats.remove_seat(hosts.read()["c"])


def test_a_removal_goes_to_the_leader_s_host_with_what_that_must_check(hosts):
    assert remove_c(hosts, lambda: hosts.members.pop("c") and "accepted")
    name, parameters = hosts.sent[-1]
    assert name == "a"
    assert parameters["Target"] == peer_url("c")
    assert parameters["Voters"] == f"{peer_url('a')} {peer_url('b')}"


@pytest.mark.parametrize(
    "answer", ["accepted", "gateway etcdserver: unhealthy cluster (HTTP 503)", "gateway (HTTP 000)"]
)
def test_a_member_that_is_still_listed_is_tried_again(hosts, answer):
    assert remove_c(hosts, lambda: answer) is False


def test_a_removal_whose_answer_is_lost_is_judged_by_the_list(hosts):
    def removed_without_a_word():
        del hosts.members["c"]
        raise RemoteError("no answer")

    assert remove_c(hosts, removed_without_a_word)


def test_a_denied_removal_names_the_cause_and_the_command(hosts):
    with pytest.raises(RemoteError, match=r"permission denied.*etcdctl member remove c3"):
        remove_c(hosts, lambda: "gateway no (HTTP 400)\netcdctl Error: etcdserver: permission denied")


def test_a_peer_url_that_no_command_can_carry_is_never_sent(hosts):
    hosts.members["c"]["peerURLs"] = [f"http://{ADDRESSES['c']}:2380/'$(x)"]
    with pytest.raises(RemoteError, match="cannot be probed"):
        remove_c(hosts, lambda: "accepted")


def findings(hosts, *needs):
    found = {}
    examiner = Mock(context=hosts.context)
    examiner.check = lambda subject, name, probe: found.setdefault(name, probe()).status != "failed"
    doctor.examine(examiner, needs)
    return found


def test_the_doctor_names_a_dead_member_with_its_command(hosts):
    hosts.terminate("c")
    assert findings(hosts)["seats"].remedy.endswith("etcdctl member remove c3")


def test_the_doctor_finds_a_closed_gateway_and_changes_nothing(hosts):
    hosts.more["a"].append("gateway 404 page not found (HTTP 404)")
    statuses = {name: found.status for name, found in findings(hosts, "removal", "leaving").items()}
    assert statuses == {"seats": "ok", "removal": "failed", "hand-over": "warning"}
    assert {parameters["Operation"] for _, parameters in hosts.sent} == {"locate", "read"}


def test_a_removal_that_the_host_holds_back_says_why(hosts):
    with pytest.raises(NotYet, match="it answers"):
        remove_c(hosts, lambda: "held it answers")


def test_a_voter_is_checked_at_the_peer_url_at_which_it_listens(hosts):
    hosts.members["b"]["peerURLs"].insert(0, "http://10.0.0.2:12380")
    hosts.more["a"].append(f"port {peer_url('b')} open 10.0.0.2 ours")
    remove_c(hosts, lambda: "accepted")
    (removal,) = [parameters for _, parameters in hosts.sent if parameters["Operation"] == "remove"]
    assert removal["Voters"] == f"{peer_url('a')} {peer_url('b')}"


def test_a_cluster_of_one_is_not_believed_while_the_other_hosts_are_silent(hosts):
    hosts.errors = dict.fromkeys("ab", RemoteError("offline"))
    hosts.members = {"c": hosts.members["c"]}
    hosts.own["c"] += " leads"
    with pytest.raises(RemoteError, match="may be the wrong one"):
        hosts.read()


def test_one_host_speaks_for_a_cluster_that_has_the_silent_ones(hosts):
    hosts.errors = dict.fromkeys("bc", RemoteError("offline"))
    assert hosts.read().keys() == {"a", "b", "c"}
