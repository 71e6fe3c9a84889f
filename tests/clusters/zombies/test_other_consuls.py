"""Consul as the lab's own does not answer: behind a gateway, at 1.16, and as Enterprise. Relays stand in for them."""

import pytest

from lab.clusters.newer_consul import NewerConsul
from lab.clusters.relay import Answer, Relay
from tests.clusters.zombies import NODE, ids, pod, superseded

WHERE = {"Namespace": "team", "Partition": "east"}


def through(relay, consul, **changes):
    return {"consul": [{"name": "lab", "address": relay.address, "token": consul.token} | changes]}


def swallowing(host, body):
    return lambda call: Answer(200, body) if call.method == "PUT" else call.send_to(host)


@pytest.mark.parametrize("body", [{"message": "ok"}, {"Results": [], "Errors": None}, [], "true"])
def test_a_write_that_only_a_gateway_has_answered_is_not_done(consul, sweep, lab, body):
    superseded(consul, *(f"old-{number}" for number in range(40)))
    with Relay(lab, swallowing(consul.servers[0], body)) as gateway:
        ran = sweep(**through(gateway, consul))
    assert ran.code == 1
    assert ran.targets() == set()


def test_the_same_holds_for_an_agent_a_node_and_an_undo(consul, sweep, cli, lab):
    superseded(consul, "undone")
    run = sweep().report["run"]
    superseded(consul, "owned", on=consul.agent)
    consul.api("PUT", "catalog/register", {"Node": "empty", "Address": "a", "NodeMeta": {"synthetic-node": "true"}})
    zombies = {"agent_networks": consul.agent.address, "agent_port": 18501}
    with (
        Relay(lab, swallowing(consul.servers[0], {"message": "ok"})) as gateway,
        Relay(lab, swallowing(consul.agent, {"message": "ok"}), consul.agent.address, 18501),
    ):
        config = through(gateway, consul, zombies=zombies)
        assert sweep(**config).targets("failed") == {f"owned on {consul.agent.consul_name}", "empty"}
        assert ids(cli("undo", run, **config), "failed") == {"undone"}


def test_what_is_read_for_one_agents_zombies_grows_with_their_number(consul, sweep, lab, monkeypatch):
    monkeypatch.setattr("fleetmend.fixes.consul.zombies.fix.ConsulZombies.batch", 8)

    def bytes_read(count):
        superseded(consul, *(f"old-{number}" for number in range(count)), on=consul.agent)
        with (
            Relay(lab, lambda call: call.send_to(consul.servers[0])) as cluster,
            Relay(lab, lambda call: call.send_to(consul.agent), consul.agent.address, 18501) as agent,
        ):
            zombies = {"agent_networks": consul.agent.address, "agent_port": 18501}
            assert len(ids(sweep(**through(cluster, consul, zombies=zombies)))) == count
        return cluster.bytes_sent + agent.bytes_sent

    assert bytes_read(80) < 4.2 * bytes_read(20)


class TestConsul116:
    """What differs in Consul 1.16."""

    @pytest.fixture
    def newer(self, consul, cli):
        with NewerConsul(consul, consul.agent) as made:
            cli.config["consul"] = [made.settings()]
            yield made

    def test_owned_agentless_and_forgotten_entries_go(self, consul, newer, sweep):
        superseded(consul, "agentless", node="plain")
        superseded(consul, "owned", on=consul.agent, Connect={"SidecarService": {"Check": {"TTL": "1h"}}})
        stray = {"Node": consul.agent.consul_name, "SkipNodeUpdate": True, "Service": {"ID": "stray", "Service": "api"}}
        consul.api("PUT", "catalog/register", stray)
        assert ids(sweep()) == {"agentless", "owned", "stray"}
        assert consul.services() == {"new"}

    def test_a_service_that_only_the_header_shows_to_be_hidden_keeps_its_node(self, consul, newer, sweep):
        consul.register("unseen", "passing", "secret", node="k8s-2-virtual")
        rules = 'node_prefix "" { policy = "write" }\nservice_prefix "" { policy = "write" }\n'
        token = consul.token_for(rules + 'service "secret" { policy = "deny" }')
        assert "token hides" in sweep(consul=[newer.settings(token=token)]).message
        assert consul.services() == {"unseen"}

    @pytest.mark.parametrize("status", [429, 503])
    def test_an_agent_under_its_request_limit_has_not_forgotten_anything(self, consul, newer, sweep, status):
        superseded(consul, "owned", on=consul.agent)
        consul.register_on(consul.agent, "sick", "critical")
        newer.limited = lambda call: status * call.path.startswith("agent/health/")
        assert ids(sweep(), "failed") == {"owned"}
        newer.limited = lambda call: status * call.path.startswith("agent/")
        assert ids(sweep()) == set()
        assert consul.services() == {"new", "owned", "sick"}

    def test_members_of_every_segment_are_seen(self, consul, newer, cli):
        newer.in_a_segment = set(consul.members())
        assert cli("plan", "consul-hosts").code == 0


class TestEnterprise:
    """Namespaces, partitions and network segments."""

    @pytest.fixture
    def enterprise(self, consul, lab, cli):
        """Adds the fields to answers and takes them from requests. The service `secret` is in a hidden namespace."""

        def answer(call):
            relay.asked[call.path] = (call.query.pop("ns", None), call.query.pop("partition", None))
            for operation in call.body if call.path == "txn" else ():
                ((kind, fields),) = operation.items()
                relay.operations.append({key: fields[kind].pop(key, None) for key in WHERE})
            if call.path == "namespaces":
                return Answer(200, [{"Name": "team"}])
            given = call.send_to(consul.servers[0])
            if call.path == "catalog/services":
                given.body.pop("secret", None)
            if call.path.startswith("catalog/node-services/"):
                given.body["Services"] = [found for found in given.body["Services"] if found["Service"] != "secret"]
            for entry in given.body if call.path.startswith("health/service/") else ():
                for thing in (entry["Service"], *entry["Checks"]):
                    thing |= WHERE
            return given

        with Relay(lab, answer) as relay:
            relay.asked, relay.operations = {}, []
            cli.config |= through(relay, consul, namespace="*", partition="east")
            yield relay

    def test_namespaces_and_partitions_are_passed_through(self, consul, enterprise, sweep):
        superseded(consul, "old")
        assert sweep().targets() == {f"old on {NODE} in team"}
        assert enterprise.operations == [WHERE, WHERE]
        assert enterprise.asked["health/service/web"] == enterprise.asked["catalog/services"] == ("team", "east")

    def test_a_synthetic_node_that_only_looks_empty_stays(self, consul, enterprise, sweep):
        consul.register("unseen", "passing", "secret", node="k8s-2-virtual", meta=pod("secret-0"))
        assert "namespace that the token cannot read" in sweep().skipped["k8s-2-virtual"]
        assert consul.services() == {"unseen"}
