"""Consul's part in a drain, a roll and a join, on real agents, over mTLS and with the sample ACL policy."""

import time

import pytest

from fleetmend.core.config import Config
from fleetmend.core.errors import RemoteError
from fleetmend.core.hosts import Instance
from fleetmend.core.model import DONE
from fleetmend.fixes.consul.participant import build
from fleetmend.fixes.consul.steps import AddCriticalCheck
from fleetmend.fixes.shared.participant import Services, inability
from fleetmend.fixes.shared.seats import CountAsDead
from fleetmend.systems.aws import Aws
from fleetmend.systems.calls import THREADS
from fleetmend.systems.consul.catalog import add_critical_check
from fleetmend.systems.ec2 import Ec2
from fleetmend.systems.references import References
from lab.clusters.consul import ConsulCluster
from lab.process import until
from lab.simulation.context import context_over
from lab.simulation.hosts.run import MemoryStore

RELEASED_POLICY = 'operator = "write"\nnode_prefix "" { policy = "write" }\nservice_prefix "" { policy = "write" }'
CLOSED_PORT = 1


@pytest.fixture(scope="module")
def cluster(lab):
    """fleetmend asks at `gateway`, which stays whichever server leaves. `web` runs a service."""
    cluster = ConsulCluster(lab, servers=4)
    # An agent remembers for 30 s that a token was unknown, so they are made before there is an agent to ask.
    cluster.released_token = cluster.token_for(RELEASED_POLICY)
    cluster.narrow_token = cluster.token_for('node_prefix "consul-server" { policy = "read" }')
    cluster.gateway = cluster.add(wait=False)
    cluster.web = cluster.add(wait=False)
    cluster.joined(cluster.gateway, cluster.web)
    cluster.register_on(cluster.web, "web-1", "passing")
    return cluster


@pytest.fixture
def consul(cluster):
    """One test leaves it with three servers. The fourth is a spare, since a new voter would take 10 s."""
    cluster.settle()
    cluster.api("PUT", "agent/maintenance?enable=false", on=cluster.web)
    until(lambda: served(cluster), "web to be served")
    return cluster


class Caller:
    """Uses the participant as a workflow does: it looks, takes the first step, and notes what cannot be taken."""

    def __init__(self, cluster, **settings):
        config = Config(consul=[cluster.settings(address=f"https://{cluster.gateway.address}:8501", **settings)])
        ec2 = Ec2(config.accounts, Aws())
        context = context_over(config, MemoryStore(), clock=time.time, provider=ec2, references=References(Aws()))
        (self.participant,) = build(context)
        self.unable = set()

    def look(self, *hosts):
        instances = [Instance(host.id, "running", host.address) for host in hosts]
        return self.participant.look(instances, leaving=[host.id for host in hosts], shared=())

    def membership(self, host):
        return self.look(host).membership(host.id)

    def services(self, host):
        return self.look(host).services_of(host.id, unable=self.unable)

    def exit(self, host):
        return self.look(host).exit_of(host.id, unable=self.unable)

    def take(self, step):
        outcome = self.participant.take(step)
        if outcome.state == "kept":
            self.unable.add(inability(self.participant.key, step))
        return outcome


def served(cluster):
    passing = cluster.api("GET", "health/service/web?passing", on=cluster.gateway)
    return [item["Service"]["ID"] for item in passing]


def seats(cluster):
    return {
        seat["ID"]: seat for seat in cluster.api("GET", "operator/raft/configuration", on=cluster.gateway)["Servers"]
    }


def a_server(cluster, *, leader):
    return next(host for host in reversed(cluster.servers) if seats(cluster)[host.consul_id]["Leader"] == leader)


def when_it_answers(ask):
    """For a moment, the gateway still sends its questions to a server that has left."""

    def answer():
        try:
            return [ask()]
        except RemoteError:
            return None

    return until(answer, "Consul to answer")[0]


@pytest.mark.parametrize("token", ["token", "released_token"], ids=["the sample policy", "without agent:write"])
def test_a_client_is_withdrawn_by_maintenance_and_restored(consul, token):
    caller = Caller(consul, token=getattr(consul, token))

    assert caller.take(caller.services(consul.web).withdraw) == DONE
    assert served(consul) == []
    assert caller.services(consul.web).withdraw is None
    assert caller.membership(consul.web).unready == ""

    assert caller.take(caller.services(consul.web).restore) == DONE
    assert served(consul) == ["web-1"]
    assert caller.services(consul.web).restore is None


def test_an_operators_maintenance_stands(consul):
    caller = Caller(consul)
    planned = caller.services(consul.web).withdraw
    consul.api("PUT", "agent/maintenance?enable=true&reason=a+new+disk", on=consul.web)

    assert caller.take(planned) == DONE
    assert caller.services(consul.web) == Services()
    assert consul.api("GET", "agent/checks", on=consul.web)["_node_maintenance"]["Notes"] == "a new disk"


def test_without_its_agent_a_host_is_withdrawn_by_a_check_and_restored(consul):
    caller = Caller(consul, zombies={"agent_port": CLOSED_PORT})

    outcome = caller.take(caller.services(consul.web).withdraw)
    assert outcome.state == "kept"
    assert "its agent is out of reach" in outcome.detail
    services = caller.services(consul.web)
    assert isinstance(services.withdraw, AddCriticalCheck)
    assert "next sync" in services.lapses

    def is_withdrawn_and_then_restored():
        """The agent may delete the check at any moment. Then it is offered again."""
        caller.take(caller.services(consul.web).withdraw)
        was_withdrawn = served(consul) == []
        restore = caller.services(consul.web).restore
        return restore and caller.take(restore) == DONE and was_withdrawn

    until(is_withdrawn_and_then_restored, "the check to stand", seconds=10)
    assert served(consul) == ["web-1"]


def test_the_critical_check_brings_back_no_node(consul):
    refusal = add_critical_check(Caller(consul).participant.consul, "departed", "fleetmend-withdrawn", "")
    assert "node" in refusal.lower()
    assert "departed" not in consul.catalog()


def test_a_whole_group_is_seen_as_each_host_alone_is(consul, monkeypatch):
    caller = Caller(consul)
    caller.take(caller.services(consul.web).withdraw)
    hosts = [consul.web, consul.gateway, *consul.servers]
    assert len(hosts) <= THREADS
    one_by_one = caller.look(*hosts)
    monkeypatch.setattr("fleetmend.fixes.consul.reading.THREADS", 1)
    listed = caller.look(*hosts)

    assert [listed.membership(host.id).unready for host in hosts] == [""] * len(hosts)
    assert [host for host in hosts if listed.membership(host.id).is_server] == consul.servers
    assert [listed.services_of(host.id) for host in hosts] == [one_by_one.services_of(host.id) for host in hosts]


def test_a_token_that_sees_only_the_servers_does_not_say_that_a_client_is_unknown(consul):
    caller = Caller(consul, token=consul.narrow_token)
    with pytest.raises(RemoteError, match="the token hides some members"):
        caller.look(consul.web)


@pytest.mark.parametrize("obstacle", ["agent:write", "out of reach"])
def test_a_server_that_cannot_be_told_to_leave_goes_with_its_seat(consul, obstacle):
    if obstacle == "agent:write":
        caller = Caller(consul, token=consul.released_token)
    else:
        caller = Caller(consul, zombies={"agent_port": CLOSED_PORT})
    follower = a_server(consul, leader=False)

    outcome = caller.take(caller.exit(follower).steps[0])

    assert outcome.state == "kept"
    assert obstacle in outcome.detail
    assert [type(step) for step in caller.exit(follower).steps] == [CountAsDead]
    assert follower.consul_id in seats(consul)


def test_the_doctor_only_warns_of_a_policy_without_agent_write(consul, cli):
    cli.config = {"consul": [consul.settings(token=consul.released_token)], "accounts": []}
    found = {finding["check"]: finding["status"] for finding in cli("doctor").report["checks"]}
    assert found["agent:write"] == "warning"
    assert found["servers in reach"] == "ok"
    assert found["agents in reach"] == "ok"


def test_a_follower_leaves_and_after_a_restart_goes_with_its_seat(consul):
    caller = Caller(consul)
    follower = a_server(consul, leader=False)
    process = follower.processes["consul"]

    assert caller.take(caller.exit(follower).steps[0]) == DONE
    assert follower.consul_id not in until(lambda: seats(consul), "raft")
    until(lambda: not process.running, "its process to end")
    assert when_it_answers(lambda: caller.exit(follower)) is None

    process.start()
    stranger = Caller(consul)  # Its store does not say that the server was let go, so it sees a newcomer.
    reasons = set()

    def is_ready():
        reasons.add(when_it_answers(lambda: stranger.membership(follower)).unready)
        return "" in reasons

    until(is_ready, "it to be a voter again")
    assert "its server has no vote yet" in reasons
    assert seats(consul)[follower.consul_id]["Voter"]

    outcome = caller.take(caller.exit(follower).steps[0])
    assert outcome.state == "kept"
    assert "it was told to leave, and is back" in outcome.detail
    assert caller.exit(follower).steps == []
    assert caller.membership(follower).seat.released
    assert process.running


def test_a_leader_that_cannot_hand_over_leaves_and_the_next_server_is_held(consul):
    caller = Caller(consul)
    leader = a_server(consul, leader=True)
    follower = a_server(consul, leader=False)
    next_leave = caller.exit(follower).steps[0]

    outcome = caller.take(caller.exit(leader).steps[0])
    assert outcome.state == "kept"
    assert "that needs Consul 1.15" in outcome.detail
    assert caller.take(caller.exit(leader).steps[0]).state in ("done", "waiting")  # By how long the election takes.
    consul.servers.remove(leader)
    until(lambda: when_it_answers(lambda: caller.exit(leader)) is None, "it to be out")

    consul.settle()
    held = when_it_answers(lambda: caller.take(next_leave.changed(leads=True)))
    assert held.state == "waiting"
    assert f"{leader.id} has just left, and may restart" in held.detail
    assert seats(consul).keys() == {host.consul_id for host in consul.servers}
    assert consul.api("PUT", "kv/after-the-leave", "written", on=consul.gateway)
