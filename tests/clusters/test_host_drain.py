"""host-drain on real Consul with no Nomad. The tests share one cluster."""

from types import SimpleNamespace

import pytest

from lab.aws.events import about
from lab.aws.scaling import Group, Scaling
from lab.aws.stack import Stack
from lab.clusters.balancer import balancer
from lab.clusters.consul import ConsulCluster
from lab.process import until


@pytest.fixture(scope="module")
def fleet(lab):
    """Three servers, and a client that runs the service web."""
    consul, scaling = ConsulCluster(lab, 3), Scaling(lab)
    client = consul.add(service="web")
    until(lambda: consul.served("web"), "the service")
    leader = next(host for host in consul.servers if consul.api("GET", "status/leader").startswith(f"{host.address}:"))
    address = balancer(lab, lambda: (leader.address, 8501))
    return SimpleNamespace(
        consul=consul,
        scaling=scaling,
        client=client,
        follower=next(host for host in consul.servers if host is not leader),
        servers=Group(scaling, "servers", consul.servers, boot=None),
        clients=Group(scaling, "clients", [client], boot=None),
        config=lambda **more: {"consul": [consul.settings(address=f"https://{address}", **more)]},
    )


def last_message(stack):
    return stack.logged()[-1]["message"]


@pytest.mark.quick("host-drain")
def test_a_client_is_out_of_the_answers_before_its_release_and_back_in_them_when_it_returns(fleet, lab):
    consul, host = fleet.consul, fleet.client
    stack = Stack(lab, fleet.config())

    stack.emit(fleet.clients.scale_in(host, destination="WarmPool"))
    stack.finished()
    assert fleet.scaling.completed[-1] == (host, "CONTINUE")
    assert consul.served("web") == set()

    host.stop()
    consul.noticed(host)
    stack.emit(about(host, "ec2-running", now=True))
    assert "waiting for its services to be back" in last_message(stack)
    host.start()
    consul.joined(host)
    stack.finished()
    until(lambda: consul.served("web") == {host.address}, "the service to be back")


def test_a_drain_by_hand_withdraws_the_services_and_its_cancel_puts_them_back(fleet, lab):
    consul, host = fleet.consul, fleet.client
    stack = Stack(lab, fleet.config())
    with lab.burst:  # The state machine waits, so the drain stays unfinished.
        run = stack.invoke("host-drain", {"mode": "apply", "instance_id": host.id})["run"]
        until(lambda: not consul.served("web"), "the service to be withdrawn")
        stack.invoke("host-drain", {"mode": "apply", "cancel": run})
    stack.finished()

    until(lambda: consul.served("web") == {host.address}, "the service to be back")


def test_a_drain_by_hand_says_how_to_get_the_services_back(fleet, cli):
    consul, host = fleet.consul, fleet.client

    (result,) = cli("apply", "host-drain", "--instance-id", host.id, **fleet.config()).report["results"]

    assert result["status"] == "done"
    assert consul.served("web") == set()
    assert result["warnings"][0].endswith("consul maint -disable")
    consul.api("PUT", "agent/maintenance?enable=false", on=host)
    until(lambda: consul.served("web") == {host.address}, "the service to be back")


def test_a_voter_is_kept_by_its_groups_size_and_by_min_voters_and_else_leaves_raft_before_it_goes(fleet, lab, cli):
    consul, host = fleet.consul, fleet.follower
    (planned,) = cli("plan", "host-drain", "--instance-id", host.id, **fleet.config()).report["results"]
    assert "2 healthy voters in the group servers, which is meant to have 3" in planned["message"]
    assert [action["action"] for action in planned["actions"]] == ["start-maintenance", "leave-raft"]

    guarded = Stack(lab, fleet.config(min_voters=3))
    guarded.emit(fleet.servers.scale_in(host))
    assert "its min_voters is 3" in last_message(guarded)
    assert host.address in consul.served("consul")
    fleet.servers.held.clear()
    fleet.servers.desired = 3
    guarded.finished()

    seated_at_exit = []
    fleet.scaling.before_exit = lambda _: seated_at_exit.append(host.consul_id in consul.peers())
    stack = Stack(lab, fleet.config())
    stack.emit(fleet.servers.scale_in(host))
    stack.finished()
    assert seated_at_exit == [False]
    assert len(consul.peers()) == 2
