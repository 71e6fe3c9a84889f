"""What the adapter makes of Vault's answers: who lives, and who can be counted on."""

import socket
import threading

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.systems.vault import CONFIGURATION
from fleetmend.systems.vault.autopilot import STATE, seconds_in
from fleetmend.systems.vault.probe import HA_STATUS
from tests.unit.builders.vault_api import FROZEN, HOSTS, echoes, in_turn, led_by


def test_building_it_makes_no_call(fake):
    fake.adapter(token="env:NOT_SET")
    assert fake.front.calls == []


def test_a_healthy_cluster_is_read_without_asking_a_node(fake):
    reading = fake.adapter().read()
    assert reading.leader.id == "a"
    assert {peer.id: peer.address for peer in reading.peers if peer.is_healthy_voter} == HOSTS
    assert [node.calls for node in fake.nodes.values()] == [[], [], []]


def test_other_storage_has_no_raft(fake):
    fake.seal["storage_type"] = "consul"
    assert fake.adapter().read().no_raft == "its storage is consul, which has no raft seats"


def test_without_a_quorum_nobody_leads(fake):
    fake.front.answers |= {CONFIGURATION: (500, {}), "sys/leader": led_by(None)}
    assert fake.adapter().read().leader is None


@pytest.mark.parametrize(
    ("answer", "cause"),
    [((500, {}), "HTTP 500"), ((403, {}), "HTTP 403"), ({"data": {}}, "lists no server"), ("<html>", "not Vault's")],
)
def test_another_failure_is_an_error(fake, answer, cause):
    fake.front.answers[CONFIGURATION] = answer
    with pytest.raises(RemoteError, match=cause):
        fake.adapter().read()


@pytest.mark.parametrize(
    ("seal", "settings", "can_grow"),
    [
        ({"type": "shamir"}, {}, False),
        ({"type": "shamir"}, {"joins_unattended": True}, True),
        ({"type": "shamir", "recovery_seal": True}, {}, True),
        ({"type": "awskms"}, {}, True),
    ],
)
def test_a_shamir_seal_keeps_it_from_growing(fake, seal, settings, can_grow):
    fake.seal |= seal
    assert (fake.adapter(**settings).read().cannot_grow == "") is can_grow


def test_a_non_voter_has_not_caught_up(fake):
    fake.seats["c"]["voter"] = False
    assert fake.adapter().read().peer("c").doubt == "has not caught up"


def test_a_missed_node_whose_port_is_closed_has_no_life(fake):
    fake.miss("c")
    fake.nodes["c"].close()
    peer = fake.adapter().read().peer("c")
    assert peer.life == ""
    assert not peer.replaced
    assert not peer.spared


@pytest.mark.parametrize(
    ("health", "life"),
    [
        ((503, {"initialized": True, "sealed": True}), "sealed"),
        ((429, {"initialized": True, "sealed": False}), "unsealed"),
        (FROZEN, "accepting connections"),
        ((501, "Not Implemented"), "accepting connections"),
        ((200, {"initialized": False}), "accepting connections"),
    ],
    ids=["sealed", "cut off", "frozen", "a proxy's 501", "another program"],
)
def test_a_missed_node_lives_if_anything_accepts_a_connection(fake, monkeypatch, health, life):
    if health is FROZEN:
        monkeypatch.setattr("fleetmend.systems.vault.nodes.ANSWER_SECONDS", 0.1)
    fake.miss("c")
    fake.nodes["c"].answers["sys/health"] = health
    peer = fake.adapter().read().peer("c")
    assert peer.life == life
    assert not peer.is_healthy_voter
    assert not peer.replaced


@pytest.mark.parametrize(
    "health",
    [
        (501, {"initialized": False, "sealed": True}),
        (530, {"initialized": True, "sealed": True, "removed_from_cluster": True}),
    ],
    ids=["new", "removed"],
)
def test_a_vault_without_raft_data_is_not_the_peer(fake, health):
    fake.miss("c")
    fake.nodes["c"].answers["sys/health"] = health
    peer = fake.adapter().read().peer("c")
    assert peer.replaced
    assert peer.life == ""


UNJUDGED = {
    "it is not in the report": lambda fake: fake.reports.pop("c"),
    "the report has its old address": lambda fake: fake.reports["c"].update(address="127.0.9.9:8201"),
    "the figures are new": lambda fake: fake.reports["c"].update(last_contact="250ms"),
    "the figures are strange": lambda fake: fake.reports["c"].update(last_contact="long"),
    "the report is another leader's": lambda fake: fake.front.answers[STATE]["data"].update(leader="b"),
    "there is no report": lambda fake: fake.front.answers.update({STATE: (404, {})}),
}


@pytest.mark.parametrize("change", UNJUDGED.values(), ids=UNJUDGED)
def test_a_node_that_autopilot_has_not_judged_is_presumed_alive_and_not_counted_on(fake, change):
    fake.miss("c")
    fake.nodes["c"].close()
    change(fake)
    peer = fake.adapter().read().peer("c")
    assert peer.life
    assert peer.presumed
    assert not peer.is_healthy_voter


@pytest.mark.parametrize(("text", "seconds"), [("0s", 0), ("250ms", 0.25), ("1h2m4.5s", 3724.5), ("", -1), ("5", -1)])
def test_durations(text, seconds):
    assert seconds_in(text, otherwise=-1) == seconds


@pytest.fixture
def dns(fake, monkeypatch):
    """The missed node `c` goes by a name. The test sets what a lookup of that gives, raises or waits for."""
    real, over = socket.getaddrinfo, threading.Event()
    fake.miss("c")
    fake.rename("c", "c.vault.lab")

    def set_answer(answer):
        def look_up(name, *arguments, **options):
            if name != "c.vault.lab":
                return real(name, *arguments, **options)
            if answer is FROZEN:
                over.wait()
                return []
            if isinstance(answer, int):
                raise socket.gaierror(answer, "no")
            return [record for address in answer for record in real(address, *arguments, **options)]

        monkeypatch.setattr(socket, "getaddrinfo", look_up)

    yield set_answer
    over.set()


@pytest.mark.parametrize("answer", [[HOSTS["c"]], ["::1", HOSTS["c"]]], ids=["IPv4", "both kinds"])
def test_a_name_is_followed_to_its_node(fake, dns, answer):
    dns(answer)
    peer = fake.adapter().read().peer("c")
    assert peer.address == HOSTS["c"]
    assert peer.life == "unsealed"


def test_a_name_that_does_not_exist_spares_nothing(fake, dns):
    dns(socket.EAI_NONAME)
    peer = fake.adapter().read().peer("c")
    assert peer.life == ""
    assert peer.spared == ""


@pytest.mark.parametrize(
    ("answer", "why"),
    [(socket.EAI_AGAIN, "no answer"), (FROZEN, "no answer"), ([HOSTS["b"], HOSTS["c"]], "several addresses")],
    ids=["DNS fails", "DNS hangs", "several"],
)
def test_a_name_that_may_lead_to_a_live_node_spares_the_seat(fake, dns, monkeypatch, answer, why):
    if answer is FROZEN:
        monkeypatch.setattr("fleetmend.systems.vault.names.LOOKUP_SECONDS", 0.05)
    dns(answer)
    peer = fake.adapter().read().peer("c")
    assert peer.address == ""
    assert why in peer.spared


def doubted(fake):
    vault = fake.adapter()
    return {peer.id for peer in vault.probe(vault.read()).peers if peer.doubt}


def test_a_probe_believes_voters_that_follow_the_leader(fake):
    assert doubted(fake) == set()
    assert len(fake.front.calls_to(HA_STATUS)) == 1, "only the reading asks for the echoes"


@pytest.mark.parametrize(
    "answer", [led_by("b"), led_by(None), (503, {"errors": ["Vault is sealed"]})], ids=["another", "none", "sealed"]
)
def test_a_probe_doubts_a_voter_that_does_not_follow_the_leader_even_if_it_echoes(fake, answer):
    fake.nodes["c"].answers["sys/leader"] = answer
    fake.front.answers[HA_STATUS] = in_turn(*[echoes(c="10:00:00")] * 2, echoes(c="10:00:05"))
    assert doubted(fake) == {"c"}


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (echoes(c="10:00:05"), set()),
        (echoes(c="10:00:00"), {"c"}),
        (echoes(), {"c"}),
        (echoes(leader="b", c="10:00:05"), {"c"}),
    ],
    ids=["a new echo", "the old echo", "no longer listed", "a new leader"],
)
def test_a_silent_voter_that_autopilot_calls_healthy_needs_a_new_echo(fake, later, expected):
    fake.nodes["c"].close()
    fake.front.answers[HA_STATUS] = in_turn(*[echoes(c="10:00:00")] * 2, later)
    assert doubted(fake) == expected


def test_a_leader_out_of_reach_shows_itself_by_its_list(fake):
    fake.nodes["a"].close()
    assert doubted(fake) == set()


def test_answers_from_before_the_wait_for_an_echo_are_not_used(fake):
    fake.nodes["c"].close()
    fake.nodes["b"].answers["sys/leader"] = in_turn(led_by("a"), led_by(None))
    assert doubted(fake) == {"b", "c"}


def test_no_node_is_sent_the_token(fake):
    fake.miss("c")
    doubted(fake)
    assert [{call.token for call in node.calls} for node in fake.nodes.values()] == [{None}] * 3


def hear_elsewhere(fake, **addresses):
    nodes = [{"cluster_address": f"https://{host}:8201"} for host in (HOSTS | addresses).values()]
    fake.front.answers[HA_STATUS] = {"data": {"nodes": nodes}}


def test_a_node_that_the_leader_hears_at_another_address_has_moved_there(fake):
    hear_elsewhere(fake, c="127.0.9.9")
    assert {peer.id: peer.address for peer in fake.adapter().read().peers if peer.moved} == {"c": "127.0.9.9"}


def test_nobody_counts_on_the_vote_of_a_node_that_has_moved(fake):
    hear_elsewhere(fake, c="127.0.9.9")
    assert not fake.adapter().read().peer("c").is_healthy_voter


def test_two_nodes_that_have_moved_cannot_be_told_apart(fake):
    hear_elsewhere(fake, b="127.0.9.8", c="127.0.9.9")
    reading = fake.adapter().read()
    assert {peer.id: peer.address for peer in reading.peers if peer.moved} == {"b": "", "c": ""}
    assert reading.unseated == ["127.0.9.8", "127.0.9.9"]


def test_a_vault_whose_peers_are_only_reported_cannot_be_rolled(fake):
    vault = fake.adapter(peers="report")
    assert vault.removal_is_off
    assert "peers: remove" in vault.read().cannot_grow
