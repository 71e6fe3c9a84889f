"""How consul-zombies removes an entry from a real Consul, and how undo puts it back."""

import json
import os
import shlex
import subprocess

import pytest

from fleetmend.core.journal import Journal
from fleetmend.store.sqlite import SqliteStore
from lab.aws.events import sample
from lab.aws.stack import Stack
from lab.clusters import registrars
from lab.clusters.relay import Answer, Relay
from lab.process import until
from lab.programs import program
from tests.clusters.zombies import NODE, ids, meanwhile, pod, superseded

ODD = ["a/b", "a/", "a?b", "a#b", "a%2Fb", "a%", "a b", "a+b", "ä/名", "a..b", "a'\"$(b)"]
UNADDRESSABLE = ["a//b", "/a", "a/./b", "a/x/../b", ".."]


def test_superseded_entries_go_on_the_first_run_and_are_not_capped(consul, sweep):
    zombies = {f"old-{number}" for number in range(80)}
    consul.register("same-address", "critical", address="10.9.0.1", meta=pod("web-0"))
    consul.register("other-pod", "critical", address="10.9.0.3", meta=pod("web-1"))
    consul.register("other-space", "critical", address="10.9.0.4", meta=pod("web-0", **{"k8s-namespace": "b"}))
    consul.register("other-service", "critical", "api", "10.9.0.5", meta=pod("web-0"))
    superseded(consul, *zombies)
    ran = sweep()
    assert ran.code == 0
    assert ids(ran) == zombies
    assert consul.services() == {"new", "same-address", "other-pod", "other-space", "other-service"}
    assert f"--id other-pod --node {NODE}" in ran.skipped[f"other-pod on {NODE}"]


@pytest.mark.quick("consul-zombies")
def test_an_owned_zombie_and_its_sidecar_leave_their_agent_and_no_other(consul, sweep):
    superseded(consul, "old", on=consul.agent, Connect={"SidecarService": {"Check": {"TTL": "1h"}}})
    consul.register_on(consul.other, "old", "passing")
    until(lambda: "old-sidecar-proxy" in consul.services(), "the sidecar")
    assert sweep().targets() == {f"old on {consul.agent.consul_name}"}
    assert consul.api("GET", "agent/services", on=consul.agent).keys() == {"new"}
    assert consul.api("GET", "agent/checks", on=consul.agent).keys() == {"check new"}
    assert consul.api("GET", "agent/services", on=consul.other).keys() == {"old"}
    assert consul.services() == {"new", "old"}


@pytest.mark.parametrize("owned", [False, True])
def test_odd_ids_remove_only_themselves(consul, sweep, owned):
    for zombies, healthy in ((ODD[1:] + UNADDRESSABLE * (not owned), ["a", "b", "a/b"]), (ODD[:1], [])):
        for instance in healthy:
            consul.register_on(consul.agent, instance, "passing") if owned else consul.register(instance, "passing")
        if owned and not healthy:  # An agent would keep the check's status.
            consul.api("PUT", "agent/service/deregister/a/b", on=consul.agent)
        superseded(consul, *zombies, on=owned and consul.agent)
        assert ids(sweep()) == set(zombies)
        assert consul.services() == {"new", "a", "b", *healthy}


def test_time_counts_only_where_it_is_set_and_a_recovery_restarts_the_clock(consul, sweep, later):
    for service in ("web", "api"):
        consul.register(f"{service}-up", "passing", service)
        consul.register(f"{service}-down", "critical", service)
    consul.register("flapping", "critical")
    consul.register("outage", "critical", "db")
    consul.configure(zombies={"services": {"web": {"critical_for": "15m"}, "db": {"critical_for": 0}}})
    assert ids(sweep()) == set()
    consul.register("flapping", "passing")
    consul.register("flapping", "critical")
    later(901)
    assert ids(sweep()) == {"web-down"}
    assert ids(sweep("--service", "api", "--critical-for", "0s")) == {"api-down"}
    ran = sweep("--service", "db", "--service", "wbe", "--critical-for", "0s")
    assert "outage" in ran.skipped[f"outage on {NODE}"]
    assert "no service" in ran.skipped["wbe"]
    assert consul.services() == {"web-up", "api-up", "flapping", "outage"}


def test_time_is_capped_and_an_approval_asks_the_same_question(consul, sweep, cli):
    consul.register("up", "passing")
    for number in range(6):
        consul.register(f"down-{number}", "critical")
    refused = sweep("--critical-for", "0s")
    assert refused.code == 3
    assert len(consul.services()) == 7
    consul.register("down-0", "passing")
    consul.register("later", "critical")
    assert cli("apply", "--approve", refused.report["run"]).code == 0
    assert consul.services() == {"up", "down-0", "later"}


def test_maintenance_exemptions_and_the_consul_service_stay(consul, sweep):
    superseded(consul, "tagged", Tags=["fleetmend=ignore"])
    superseded(consul, "in-maintenance", on=consul.agent)
    superseded(consul, "node-in-maintenance", on=consul.other)
    consul.api("PUT", "agent/service/maintenance/in-maintenance?enable=true", on=consul.agent)
    consul.api("PUT", "agent/maintenance?enable=true", on=consul.other)
    consul.register("marked", "critical", meta={"fleetmend": "ignore"})
    consul.register("legacy-up", "passing", "legacy-db")
    consul.register("legacy-down", "critical", "legacy-db")
    consul.register("old-server", "critical", "consul")
    consul.configure(zombies={"ignore": "legacy-*"})
    before, ran = consul.services(), sweep("--critical-for", "0s")
    assert ran.targets() == set()
    assert len([target for target in ran.skipped if not target.startswith("new on")]) == 6
    assert consul.services() == before


@pytest.mark.parametrize("change", ["recovery", "maintenance", "tag"])
@pytest.mark.parametrize("owned", [False, True])
def test_what_changes_after_the_plan_is_kept(consul, sweep, monkeypatch, owned, change):
    on = owned and consul.agent
    superseded(consul, "changes", "stays-dead", on=on)
    hold = {"CheckID": "_service_maintenance:changes", "Name": "hold", "Status": "critical", "ServiceID": "changes"}
    passing = hold | {"CheckID": "check changes", "Status": "passing"}

    def happen():
        if change == "tag":
            superseded(consul, "changes", on=on, Tags=["fleetmend=ignore"])
        elif owned:
            path = "check/pass/check changes" if change == "recovery" else "service/maintenance/changes?enable=true"
            consul.api("PUT", f"agent/{path}", on=on)
        else:
            check = passing if change == "recovery" else hold
            consul.api("PUT", "catalog/register", {"Node": NODE, "SkipNodeUpdate": True, "Check": check})

    meanwhile(monkeypatch, happen)
    ran = sweep()
    assert ran.code == 0
    assert ids(ran, "kept") == {"changes"}
    assert consul.services() == {"new", "changes"}


@pytest.mark.parametrize("word", ["ignore", "Ignore "])
def test_an_entry_whose_node_is_exempted_after_the_plan_is_kept(consul, sweep, monkeypatch, word):
    superseded(consul, "old", node="plain")
    node = {"Node": "plain", "Address": "10.0.0.9", "NodeMeta": {"fleetmend": word}}
    meanwhile(monkeypatch, lambda: consul.api("PUT", "catalog/register", node))
    assert ids(sweep(), "kept") == {"old"}


def test_services_whose_names_differ_only_in_case_are_read_once(consul, sweep):
    consul.register("upper", "critical", service="Orders")
    consul.register("lower", "critical", service="orders")
    (result,) = sweep().report["results"]
    assert len(result["skipped"]) == 2


@pytest.mark.quick("consul-zombies")
def test_the_schedule_runs_the_function(consul, lab):
    superseded(consul, "old")
    stack = Stack(lab, {"consul": [consul.settings()]})
    assert stack.invoke("consul-zombies", sample("console-zombies"))["results"][0]["totals"]["actions"] == 1
    stack.emit(sample("schedule"))
    stack.drain("consul-zombies")
    assert consul.services() == {"new"}


@pytest.fixture
def own_agent(consul):
    """For a service that can only be removed along with its agent."""
    agent = consul.add()
    yield agent
    consul.reset([agent])


def test_an_id_that_no_agent_takes_in_a_url_is_reported_and_harms_no_neighbour(consul, own_agent, sweep):
    consul.register_on(own_agent, "a/b", "passing")
    superseded(consul, "a//b", on=own_agent)
    ran = sweep()
    assert ran.code == 3
    assert consul.services() == {"new", "a/b", "a//b"}
    assert (
        '"DeregisterCriticalServiceAfter": "1m", "ServiceID": "a//b"' in ran.skipped[f"a//b on {own_agent.consul_name}"]
    )


def forgotten(consul, agent, status, service="web"):
    """In the catalog under an agent's node, and unknown to that agent. Its next full sync is a minute or more away."""
    entry = {"ID": "stray", "Service": service, "Address": "10.9.0.2"}
    check = {"CheckID": "stray", "Name": "ready", "Status": status, "ServiceID": "stray"}
    where = {"Node": agent.consul_name, "SkipNodeUpdate": True}
    consul.api("PUT", "catalog/register", where | {"Service": entry, "Check": check})


@pytest.mark.parametrize(
    ("owner", "status", "options"),
    [("client", "critical", []), ("client", "passing", ["--service", "web"]), ("server", "passing", [])],
)
def test_an_entry_that_its_agent_does_not_know_goes_from_the_catalog(consul, sweep, owner, status, options):
    forgotten(consul, consul.agent if owner == "client" else consul.servers[0], status)
    assert ids(sweep(*options, limits={"count": 0, "share": 0})) == {"stray"}
    assert consul.services() == set()


def test_an_entry_that_its_agent_knows_again_stays(consul, sweep, monkeypatch):
    forgotten(consul, consul.agent, "critical")
    again = {"ID": "stray", "Name": "web", "Address": "10.9.0.2"}
    again["Check"] = {"CheckID": "stray", "Name": "ready", "TTL": "1h"}
    meanwhile(monkeypatch, lambda: consul.api("PUT", "agent/service/register", again, on=consul.agent))
    assert ids(sweep(), "kept") == {"stray"}
    assert consul.services() == {"stray"}


@pytest.mark.parametrize("impostor", ["with checks", "without", "that hides its list"])
def test_only_the_nodes_own_agent_can_disown_an_entry(consul, sweep, lab, impostor):
    consul.register_on(consul.agent, "sick", "critical")
    if impostor == "with checks":
        consul.register_on(consul.other, "neighbour", "passing")

    def answer(call):
        if impostor == "that hides its list":
            return Answer(200, {}) if call.path == "agent/services" else call.send_to(consul.agent)
        if call.path == "agent/members":  # An agent of another cluster.
            return Answer(200, [{"Name": "stranger", "Addr": consul.agent.address, "Status": 1}])
        return call.send_to(consul.other)

    with Relay(lab, answer, consul.agent.address, 18501):
        consul.configure(zombies={"agent_port": 18501, "agent_scheme": "http"})
        assert sweep().report["results"][0]["actions"] == []
    assert "sick" in consul.services()


def test_sidecars_and_orphaned_checks_go_too(consul, sweep):
    superseded(consul, "old")
    proxy = {"DestinationServiceName": "web", "DestinationServiceID": "old"}
    consul.register("proxy", "passing", "web-proxy", Kind="connect-proxy", Port=1, Proxy=proxy)
    service = {"ID": "outside", "Service": "web", "Address": "10.9.0.2", "Meta": pod("web-0")}
    orphan = {"CheckID": "service:outside", "Name": "ready", "Status": "critical"}
    consul.api("PUT", "catalog/register", {"Node": "plain", "Address": "a", "Service": service, "Check": orphan})
    superseded(consul)
    assert sweep().code == 0
    assert consul.services() == {"new"}
    assert consul.api("GET", "health/state/critical") == []


def emptied(consul, status="critical"):
    """A zombie that is the last entry of its synthetic node. The evidence is weak, since `new` is on another."""
    consul.register("old", status, address="10.9.0.2", node="k8s-2-virtual", meta=pod("web-0"))
    superseded(consul)


def test_an_emptied_synthetic_node_goes(consul, sweep):
    emptied(consul)
    assert sweep().targets() == {"old on k8s-2-virtual", "k8s-2-virtual"}
    assert consul.catalog() - consul.members().keys() == {NODE}


def test_a_synthetic_node_that_gains_a_service_after_the_plan_stays(consul, sweep, monkeypatch):
    emptied(consul)
    meanwhile(monkeypatch, lambda: consul.register("fresh", "passing", node="k8s-2-virtual"))
    assert sweep().targets("kept") == {"k8s-2-virtual"}
    assert consul.services() == {"new", "fresh"}


def test_a_token_that_hides_results_is_reported_and_leaves_only_proof(consul, sweep):
    superseded(consul, "old")
    consul.register("unseen", "passing", "secret", node="k8s-2-virtual")
    consul.register("sick", "critical")
    consul.configure(token=consul.token_for('node_prefix "" { policy = "write" }\nservice "web" { policy = "write" }'))
    ran = sweep("--critical-for", "0s")
    assert ran.code == 3
    assert consul.services() == {"new", "unseen", "sick"}
    assert "token hides" in ran.message


def test_a_name_that_ends_in_a_newline_is_named_and_the_rest_goes_on(consul, sweep):
    consul.register("odd", "critical", "web\n")
    superseded(consul, "old")
    ran = sweep()
    assert ran.code == 0
    assert consul.services() == {"new", "odd"}
    assert "cannot be part of a URL" in ran.skipped["web\n"]


def plain_http(consul):
    return {"address": consul.servers[0].address} | dict.fromkeys(consul.certificates.settings())


def run_by_hand(consul, command, **env):
    env |= {"CONSUL_HTTP_TOKEN": consul.token, "no_proxy": "*"}
    env["PATH"] = f"{program('consul').parent}:{program('curl').parent}:{os.environ['PATH']}"
    subprocess.run(command, shell=True, check=True, env=env)


@pytest.mark.parametrize(("obstacle", "code"), [("network", 3), ("token", 1)])
def test_what_cannot_be_removed_comes_with_a_command_that_does_it(consul, sweep, obstacle, code):
    instance = "a'\"$(b) #"
    superseded(consul, instance, on=obstacle == "network" and consul.agent)
    reader = 'node_prefix "" { policy = "read" }\nservice_prefix "" { policy = "read" }'
    changes = {"zombies": {"agent_networks": []}} if obstacle == "network" else {"token": consul.token_for(reader)}
    consul.configure(**plain_http(consul), **changes)
    ran = sweep()
    assert ran.code == code
    assert instance in consul.services()
    assert consul.token not in ran.out
    (said,) = [*ran.skipped.values(), *(action["detail"] for action in ran.actions("failed"))]
    run_by_hand(consul, said.partition("by hand: ")[2])
    assert consul.services() == {"new"}


def test_an_agent_that_listens_only_to_its_own_host_is_reported_once_with_a_command_for_that_host(consul, lab):
    superseded(consul, "a'\"$(b) #", on=consul.agent)
    stack = Stack(lab, {"consul": [consul.settings(zombies={"agent_networks": consul.agent.address, "agent_port": 1})]})
    for _ in range(2):
        stack.emit(sample("schedule"))
        stack.drain("consul-zombies")
    results = [result for result in stack.logged() if result["fix"] == "consul-zombies"]
    assert [result["status"] for result in results] == ["refused", "refused"]
    assert len(stack.notifications()) == 1

    (skip,) = stack.invoke("consul-zombies", {})["results"][0]["skipped"]
    command = skip["reason"].partition(f"run on {consul.agent.consul_name}: ")[2]
    run_by_hand(consul, command, CONSUL_HTTP_ADDR=f"{consul.agent.address}:8500")  # What 127.0.0.1 is on that host.
    assert consul.services() == {"new"}


@pytest.mark.parametrize("owned", [False, True])
def test_the_offered_command_removes_exactly_that_entry_with_a_copy(consul, sweep, cli, owned):
    instance = "-a'\"$(b) #"
    if owned:
        consul.register_on(consul.agent, instance, "critical")
    else:
        consul.register(instance, "critical")
    consul.register_on(consul.other, instance, "passing", address="10.9.0.7")
    superseded(consul, "proven", node="k8s-2-virtual")
    target = f"{instance} on {consul.agent.consul_name if owned else NODE}"
    assert sweep(f"--id={instance}").code == 3

    command = cli("plan", "consul-zombies").skipped[target].partition("is dead: ")[2]
    ran = cli(*shlex.split(command)[1:], limits={"count": 0, "share": 0})

    assert ran.targets() == {target}
    assert consul.api("GET", "agent/services", on=consul.agent) == {}
    assert consul.services() == {instance, "proven", "new"}
    journal = Journal(SqliteStore(cli.state))
    (copy,) = journal.copies(journal.passes(ran.report["run"])[0])
    assert json.loads(copy["data"]["entries"][0])["Service"]["ID"] == instance


def test_the_console_takes_an_id(consul, lab):
    consul.register("x", "passing")
    stack = Stack(lab, {"consul": [consul.settings()]}, Mode="plan")
    assert stack.invoke("consul-zombies", {"mode": "apply", "id": "x", "node": NODE})["status"] == "done"
    assert consul.services() == set()


def test_a_fix_has_limits_of_its_own(consul, sweep):
    consul.register("up", "passing")
    for number in range(6):
        consul.register(f"down-{number}", "critical")
    assert sweep("--critical-for", "0s", fixes={"consul-hosts": {"limits": {"count": 6}}}).code == 3
    assert sweep("--critical-for", "0s", fixes={"consul-zombies": {"limits": {"count": 6}}}).code == 0


@pytest.mark.parametrize(
    ("options", "expected"), [([], set()), (["--service", "vault", "--service", "db"], {"vault:10.8.0.2:8200", "db-2"})]
)
def test_vault_and_esm_are_spared_unless_named(consul, sweep, options, expected):
    for number, sick in ((1, False), (2, True)):
        registrars.vault(consul, consul.agent, f"10.8.0.{number}", sealed=sick)
        registrars.consul_esm(consul, f"db-{number}", f"10.8.1.{number}", "critical" if sick else "passing")
    assert ids(sweep("--critical-for", "0s", *options)) == expected


def whole(consul, *services):
    text = json.dumps([consul.api("GET", f"health/service/{name}") for name in services])
    return json.loads(text, object_hook=lambda o: {k: v for k, v in o.items() if not k.endswith("Index")})


def test_undo_restores_a_sidecar_whole_and_its_node(consul, sweep, cli):
    upstream = {"DestinationName": "db", "LocalBindPort": 5432, "Config": {"protocol": "tcp"}}
    proxy = {"DestinationServiceName": "web", "DestinationServiceID": "a//b", "Upstreams": [upstream]}
    where = {"node": "k8s-2-virtual", "meta": pod("web-0"), "address": "10.9.0.2"}
    consul.register("a//b", "critical", Tags=["v1"], TaggedAddresses={"wan": {"Address": "w", "Port": 1}}, **where)
    consul.register(
        "proxy", "passing", "proxy", Kind="connect-proxy", Port=1, Proxy=proxy | {"Config": {"a": 1}}, **where
    )
    superseded(consul)
    before, run = whole(consul, "web", "proxy"), sweep().report["run"]
    assert "k8s-2-virtual" not in consul.catalog()
    assert cli("undo", run).code == 0
    assert whole(consul, "web", "proxy") == before


def test_undo_overwrites_nothing_newer_and_names_what_it_cannot_restore(consul, sweep, cli):
    superseded(consul, "replaced")
    superseded(consul, "owned", on=consul.agent)
    run = sweep().report["run"]
    consul.register("replaced", "passing", address="10.9.9.9")

    ran = cli("undo", run)

    assert ran.code == 0
    assert ids(ran, "kept") == {"replaced"}
    assert "check definitions" in ran.skipped[f"owned on {consul.agent.consul_name}"]
    assert consul.api("GET", f"catalog/node/{NODE}")["Services"]["replaced"]["Address"] == "10.9.9.9"
    assert cli("undo", "20200101T000000Z-00000000").code == 2
