"""What a look at Consul says about a host, and which steps it offers."""

from copy import deepcopy
from dataclasses import replace

import pytest

from fleetmend.core.errors import RemoteError
from fleetmend.fixes.consul.presence import CRITICAL_CHECK, REASON
from fleetmend.fixes.consul.steps import AddCriticalCheck, EndMaintenance, LeaveRaft, StartMaintenance, TransferLeader
from tests.unit.builders.consul_api import ADDRESS, HOST, OTHER_HOST, Datacenter, client, host_of, other_servers, server

OUR_CHECK = {CRITICAL_CHECK: {"Node": "web", "CheckID": CRITICAL_CHECK, "Status": "critical"}}
NO_VOTE = "its server has no vote yet"
LAGS = "its server has not caught up with the leader, says autopilot"
AMBIGUOUS = "a member at its address may be another host's"


def cases(names, table):
    return pytest.mark.parametrize(names, table.values(), ids=table)


@pytest.fixture
def datacenter(monkeypatch):
    """Two other servers, of which one leads unless one of these nodes does."""

    def with_nodes(*nodes):
        others = other_servers(leading=all(node.seat != "leader" for node in nodes))
        return Datacenter(monkeypatch, *deepcopy(nodes), *others)

    return with_nodes


def role(membership):
    return "server" if membership.is_server else "client" if membership.is_client else "neither"


@cases(
    ("nodes", "expected_role", "unready"),
    {
        "a client": ([client()], "client", ""),
        "in maintenance": ([client(maintenance="a new disk")], "client", ""),
        "named after it, elsewhere": ([client(f"web-{HOST}", address="172.17.0.2")], "client", ""),
        "not in the catalog": (
            [client(in_the_catalog=False)],
            "client",
            "the catalog does not list its agent as healthy yet",
        ),
        "a failed client": ([client(status="failed")], "neither", "gossip lists its agent as failed"),
        "a voter": ([server()], "server", ""),
        "no seat yet": ([server(seat="")], "server", NO_VOTE),
        "no vote yet": ([server(seat="non-voter")], "server", NO_VOTE),
        "autopilot has yet to see its vote": ([server(autopilot={"Voter": False})], "server", LAGS),
        "in an older term": ([server(autopilot={"LastTerm": 1})], "server", LAGS),
        "251 entries behind": ([server(autopilot={"LastIndex": 749})], "server", LAGS),
        "250 entries behind": ([server(autopilot={"LastIndex": 750})], "server", ""),
        "unhealthy": ([server(autopilot={"Healthy": False})], "server", "its server is unhealthy, says autopilot"),
        "silent": ([server(answers=False)], "server", "its server does not answer at its own address"),
        "failed, with a seat": ([server(status="failed")], "server", "gossip lists its agent as failed"),
        "left, with no seat": ([server(status="left", seat="")], "neither", "gossip lists its agent as left"),
        "a client after a dead server": ([server("old", status="failed"), client()], "client", ""),
        "a server after a dead one": ([server("old", status="failed"), server(seat="")], "server", NO_VOTE),
        "gossip still calls its predecessor alive": ([client("old"), client()], "neither", AMBIGUOUS),
        "a live member of another instance": ([client(meta={"instance-id": OTHER_HOST})], "neither", AMBIGUOUS),
    },
)
def test_what_a_host_is_in_consul(datacenter, nodes, expected_role, unready):
    membership = datacenter(*nodes).look().membership(HOST)
    assert role(membership) == expected_role
    assert membership.unready == unready


@cases(
    "nodes",
    {
        "nothing at its address": [client(address="10.0.0.9")],
        "a dead server of another instance": [server(f"old-{OTHER_HOST}", status="failed")],
    },
)
def test_consul_does_not_know_a_host(datacenter, nodes):
    view = datacenter(*nodes).look()
    assert view.membership(HOST) is None
    assert view.exit_of(HOST) is None
    assert view.services_of(HOST) is None


def test_a_server_is_found_on_a_second_interface(datacenter):
    consul = datacenter(server(address="10.0.9.9"))
    consul.instance = replace(consul.instance, other_addresses=["10.0.9.9"])
    assert consul.look().membership(HOST).seat.id == "id-s1"


def test_a_catalog_entry_of_another_node_says_nothing_about_a_member(datacenter):
    consul = datacenter(client())
    namesake = {"Node": "web", "ID": "another", "Address": ADDRESS}
    consul.instead["catalog/node/web"] = lambda: {"Node": namesake, "Services": {}}
    assert consul.look().membership(HOST).unready


@cases(
    ("path", "answer", "error"),
    {
        "no leader": ("status/leader", "", "no leader"),
        "no peers": ("status/peers", [], "no raft peer"),
        "no members": ("agent/members", [], "hides some members"),
        "a weak token": ("internal/acl/authorize", [{"Allow": False}], "hides some members"),
    },
)
def test_a_consul_that_cannot_say_does_not_call_a_host_unknown(datacenter, path, answer, error):
    consul = datacenter()
    consul.instead[path] = lambda: answer
    with pytest.raises(RemoteError, match=error):
        consul.look()


def test_a_look_at_a_client_asks_neither_raft_nor_any_agent(datacenter):
    consul = datacenter(client())
    consul.look()
    paths = ["status/leader", "status/peers", "agent/members", "catalog/node/web", "health/node/web"]
    assert consul.calls == [("get", path, "consul") for path in paths]


def test_a_server_that_is_not_leaving_has_its_whole_raft_and_no_probe(datacenter):
    consul = datacenter(server())
    assert len(consul.look(leaving=()).raft.seats) == 3
    assert {address for _, _, address in consul.calls} == {"consul"}


@cases(
    ("node", "unable", "steps"),
    {
        "a follower": (server(), [], ["leave-raft"]),
        "a server with no seat yet": (server(seat=""), [], ["leave-raft"]),
        "a leader": (server(seat="leader"), [], ["transfer-leader", "leave-raft"]),
        "a leader that cannot hand over": (server(seat="leader"), [TransferLeader], ["leave-raft"]),
        "a leader that cannot leave": (server(seat="leader"), [LeaveRaft], ["transfer-leader", "count-as-dead"]),
        "a follower that cannot leave": (server(), [LeaveRaft], ["count-as-dead"]),
        "no seat yet, and it cannot leave": (server(seat=""), [LeaveRaft], ["count-as-dead"]),
        "a dead server": (server(status="failed"), [], ["count-as-dead"]),
        "on its way out already": (server(status="leaving"), [], ["count-as-dead"]),
    },
)
def test_a_servers_way_out_of_consul(datacenter, node, unable, steps):
    consul = datacenter(node)
    consul.cannot(*unable)
    way = consul.exit()
    assert [step.name for step in way.steps] == steps
    assert way.server == "id-s1"
    assert way.keeps_seat


@cases("node", {"a client": client(), "a server that has left": server(status="left", seat="")})
def test_what_is_no_server_has_no_way_out_of_raft(datacenter, node):
    assert datacenter(node).exit() is None


def test_the_engine_guards_a_leave_as_that_of_a_voter_that_may_return(datacenter):
    action = datacenter(server()).exit().steps[0].action()
    assert action.voter == "id-s1"
    assert action.returns


@pytest.mark.parametrize("why", ["a tag", "its node meta", "a shared address"])
def test_a_server_that_must_not_be_touched_goes_with_its_seat(datacenter, why):
    consul = datacenter(server(seat="leader", meta={"fleetmend": "ignore"} if why == "its node meta" else {}))
    if why == "a tag":
        consul.instance = replace(consul.instance, tags={"fleetmend": "ignore"})
    view = consul.look(shared=[ADDRESS] if why == "a shared address" else [])
    assert [step.name for step in view.exit_of(HOST).steps] == ["count-as-dead"]
    assert view.services_of(HOST) is None
    assert view.membership(HOST).ambiguous == (why == "a shared address")
    assert view.membership(HOST).exempt == (why != "a shared address")


def test_a_name_tells_whose_member_is_at_a_shared_address(datacenter):
    view = datacenter(client("theirs"), client(f"web-{HOST}")).look(shared=[ADDRESS])
    assert view.services_of(HOST).withdraw.target == f"web-{HOST}"


@pytest.mark.parametrize("s2_is", ["avoided", "departing", "unhealthy", "released"])
def test_the_leadership_goes_to_the_voter_that_is_likeliest_to_stay(datacenter, s2_is):
    consul = datacenter(server(seat="leader"))
    s2 = consul.nodes["s2"]
    s2.autopilot = {"Healthy": s2_is != "unhealthy"}
    if s2_is == "departing":
        consul.departures.note(s2.id)
    if s2_is == "released":
        consul.departures.count_as_dead(s2.id)
    view = consul.look(others=[s2])
    assert view.exit_of(HOST, avoid=[host_of(s2)] if s2_is == "avoided" else []).steps[0].to == "id-s3"


@cases(
    ("node", "unable", "withdraw", "restore", "lapses"),
    {
        "served": (client(), [], "start-maintenance", None, False),
        "a server": (server(), [], "start-maintenance", None, False),
        "our maintenance": (client(maintenance=REASON), [], None, "end-maintenance", False),
        "ours, and it cannot be ended": (client(maintenance=REASON), [EndMaintenance], None, None, False),
        "an operator's maintenance": (client(maintenance="a new disk"), [], None, None, False),
        "a dead agent": (client(status="failed"), [], None, None, False),
        "no maintenance possible": (client(), [StartMaintenance], "add-critical-check", None, True),
        "our check": (client(catalog_checks=OUR_CHECK), [StartMaintenance], None, "remove-critical-check", True),
        "our check, beside an operator's maintenance": (
            client(catalog_checks=OUR_CHECK, maintenance="a new disk"),
            [StartMaintenance],
            None,
            "remove-critical-check",
            False,
        ),
        "no node to put a check on": (client(in_the_catalog=False), [StartMaintenance], None, None, False),
        "no way left": (client(), [StartMaintenance, AddCriticalCheck], None, None, False),
    },
)
def test_a_hosts_services_in_consul(datacenter, node, unable, withdraw, restore, lapses):
    consul = datacenter(node)
    consul.cannot(*unable)
    services = consul.services()
    assert (services.withdraw and services.withdraw.name) == withdraw
    assert (services.restore and services.restore.name) == restore
    assert bool(services.lapses) == lapses
