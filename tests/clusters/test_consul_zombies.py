"""consul-zombies and undo, on a real Consul with a real kube-apiserver and a real Nomad as witnesses."""

import json
import os
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, urlsplit

import pytest
import yaml

from fleetmend.core.config_source import read_config
from fleetmend.fixes.consul.zombies import ConsulZombies
from fleetmend.systems import kubernetes
from lab import ROOT
from lab.consul import ConsulCluster
from lab.events import sample
from lab.kubernetes import Kubernetes
from lab.nomad import NomadCluster
from lab.process import until
from lab.stack import Stack

NODE = "k8s-1-virtual"
ODD = ["a/b", "a/", "a?b", "a#b", "a%2Fb", "a%", "a b", "a+b", "ä/名", "a..b", "a'\"$(b)"]
UNADDRESSABLE = ["a//b", "/a", "a/./b", "a/x/../b", ".."]


def pod(name, **more):
    return {"pod-name": name, "k8s-namespace": "default"} | more


def ids(ran, outcome="done"):
    return {a["target"].rpartition(" on ")[0] for a in ran.actions(outcome) if a["action"] != "remove-node"}


@pytest.fixture(scope="module")
def cluster(lab):
    made = ConsulCluster(lab)
    made.agent, made.other = made.add(), made.add()
    return made


@pytest.fixture
def consul(cluster, lab, cli):
    def configure(**changes):
        zombies = {"agent_networks": f"{lab.net}.0.0/16"} | changes.pop("zombies", {})
        cli.config = {"accounts": [], "consul": [cluster.settings(zombies=zombies, **changes)]}

    cluster.configure = configure
    configure()
    cli.env = {"AWS_REGION": "", "AWS_ACCESS_KEY_ID": "", "AWS_ENDPOINT_URL": "http://127.0.0.1:1"}
    yield cluster
    for agent in (cluster.agent, cluster.other):
        cluster.api("PUT", "agent/maintenance?enable=false", on=agent)
        for instance in cluster.api("GET", "agent/services", on=agent):
            cluster.api("PUT", f"agent/service/deregister/{quote(instance)}", on=agent)
    for node in cluster.catalog() - cluster.members().keys():
        cluster.api("PUT", "catalog/deregister", {"Node": node})
    until(lambda: cluster.services() == set(), "an empty catalog for the next test", 10)


@pytest.fixture
def sweep(cli):
    return lambda *options, **config: cli("apply", "consul-zombies", *options, **config)


def superseded(consul, *instances, on=None, **fields):
    """Zombies of the pod web-0, which passes at another address."""
    consul.register("new", "passing", address="10.9.0.1", meta=pod("web-0"))
    for instance in instances:
        if on:
            consul.register_on(on, instance, "critical", address="10.9.0.2", meta=pod("web-0"), **fields)
        else:
            consul.register(instance, "critical", address="10.9.0.2", meta=pod("web-0"), **fields)


def meanwhile(monkeypatch, change):
    apply = ConsulZombies.apply
    monkeypatch.setattr(ConsulZombies, "apply", lambda fix, actions: (change(), apply(fix, actions))[1])


def test_superseded_entries_go_on_the_first_run_and_are_not_capped(consul, sweep):
    zombies = {f"old-{number}" for number in range(80)}
    superseded(consul, *zombies)
    consul.register("same-address", "critical", address="10.9.0.1", meta=pod("web-0"))
    consul.register("other-pod", "critical", address="10.9.0.3", meta=pod("web-1"))
    consul.register("other-space", "critical", address="10.9.0.4", meta=pod("web-0", **{"k8s-namespace": "b"}))
    consul.register("other-service", "critical", "api", "10.9.0.5", meta=pod("web-0"))
    ran = sweep()
    assert (ran.code, ids(ran)) == (0, zombies)
    assert consul.services() == {"new", "same-address", "other-pod", "other-space", "other-service"}
    assert "--service=web --critical-for 0s" in ran.skipped[f"other-pod on {NODE}"]


@pytest.mark.quick("consul-zombies")
def test_an_owned_zombie_and_its_sidecar_leave_their_agent_and_no_other(consul, sweep):
    superseded(consul, "old", on=consul.agent, Connect={"SidecarService": {"Check": {"TTL": "1h"}}})
    consul.register_on(consul.other, "old", "passing")
    until(lambda: "old-sidecar-proxy" in consul.services(), "the sidecar")
    assert sweep().targets() == {f"old on {consul.agent.consul_name}"}
    assert (
        consul.api("GET", "agent/services", on=consul.agent) == {} == consul.api("GET", "agent/checks", on=consul.agent)
    )
    assert consul.api("GET", "agent/services", on=consul.other).keys() == {"old"}
    assert consul.services() == {"new", "old"}


def test_an_entry_that_its_agent_does_not_know_goes_from_the_catalog(consul, sweep):
    superseded(consul)
    service = {"ID": "stray", "Service": "web", "Address": "10.9.0.2", "Meta": pod("web-0")}
    check = {"CheckID": "stray", "Name": "ready", "Status": "critical", "ServiceID": "stray"}
    where = {"Node": consul.agent.consul_name, "SkipNodeUpdate": True}
    consul.api("PUT", "catalog/register", where | {"Service": service, "Check": check})
    assert (ids(sweep()), consul.services()) == ({"stray"}, {"new"})


def test_sidecars_orphaned_checks_and_emptied_synthetic_nodes_go_too(consul, sweep):
    superseded(consul, "old", node="k8s-2-virtual")
    proxy = {"DestinationServiceName": "web", "DestinationServiceID": "old"}
    consul.register("proxy", "passing", "web-proxy", node="k8s-2-virtual", Kind="connect-proxy", Port=1, Proxy=proxy)
    service = {"ID": "outside", "Service": "web", "Address": "10.9.0.2", "Meta": pod("web-0")}
    orphan = {"CheckID": "service:outside", "Name": "ready", "Status": "critical"}
    consul.api("PUT", "catalog/register", {"Node": "external", "Address": "a", "Service": service, "Check": orphan})
    assert sweep().code == 0
    assert (consul.services(), consul.catalog() - consul.members().keys()) == ({"new"}, {NODE, "external"})
    assert consul.api("GET", "health/state/critical") == []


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


@pytest.mark.parametrize("obstacle", ["network", "port", "token"])
def test_what_cannot_be_removed_comes_with_a_command_that_does_it(consul, sweep, obstacle):
    instance = "a'\"$(b) #"
    superseded(consul, instance, on=obstacle != "token" and consul.agent)
    plain = {"address": consul.servers[0].address, "ca_cert": None, "server_name": None}
    plain |= {"client_cert": None, "client_key": None}
    if obstacle == "token":
        plain["token"] = consul.token_for('node_prefix "" { policy = "read" }\nservice_prefix "" { policy = "read" }')
    zombies = {"network": {"agent_networks": []}, "port": {"agent_port": 1}}.get(obstacle, {})
    consul.configure(zombies=zombies, **plain)
    ran = sweep()
    assert (ran.code, instance in consul.services()) == (3 if obstacle == "network" else 1, True)
    (said,) = [*ran.skipped.values(), *(action["detail"] for action in ran.actions("failed"))]
    assert consul.token not in ran.out
    command = said.partition("by hand: ")[2].replace(":1/", ":8500/")
    subprocess.run(
        command, shell=True, check=True, env=os.environ | {"CONSUL_HTTP_TOKEN": consul.token, "no_proxy": "*"}
    )
    assert consul.services() == {"new"}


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
    assert (refused.code, len(consul.services())) == (3, 7)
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
    assert (ran.targets(), len(ran.skipped), consul.services()) == (set(), 6, before)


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
    assert (ran.code, ids(ran, "kept"), consul.services()) == (0, {"changes"}, {"new", "changes"})


def test_a_synthetic_node_that_gains_a_service_after_the_plan_stays(consul, sweep, monkeypatch):
    superseded(consul, "old", node="k8s-2-virtual")
    meanwhile(monkeypatch, lambda: consul.register("fresh", "passing", node="k8s-2-virtual"))
    assert (sweep().targets("kept"), consul.services()) == ({"k8s-2-virtual"}, {"new", "fresh"})


def test_a_token_that_hides_results_is_reported_and_leaves_only_proof(consul, sweep):
    superseded(consul, "old", node="k8s-2-virtual")
    consul.register("unseen", "passing", "secret", node="k8s-2-virtual")
    consul.register("sick", "critical")
    consul.configure(token=consul.token_for('node_prefix "" { policy = "write" }\nservice "web" { policy = "write" }'))
    ran = sweep("--critical-for", "0s")
    assert (ran.code, consul.services()) == (3, {"new", "unseen", "sick"})
    assert "token hides" in ran.message


def test_undo_restores_what_it_can_and_names_the_rest(consul, sweep, cli):
    def entries():
        found = consul.api("GET", "health/service/web")
        text = json.dumps([entry for entry in found if entry["Service"]["ID"] == "a//b"])
        return json.loads(text, object_hook=lambda o: {k: v for k, v in o.items() if not k.endswith("Index")})

    superseded(consul, "a//b", node="k8s-2-virtual", Tags=["v1"], Port=80)
    superseded(consul, "replaced")
    superseded(consul, "owned", on=consul.agent)
    before, run = entries(), sweep().report["run"]
    consul.register("replaced", "passing", address="10.9.9.9")

    ran = cli("undo", run)

    assert (ran.code, entries(), ids(ran, "kept")) == (0, before, {"replaced"})
    assert "check definitions" in ran.skipped[f"owned on {consul.agent.consul_name}"]
    assert consul.api("GET", f"catalog/node/{NODE}")["Services"]["replaced"]["Address"] == "10.9.9.9"
    assert cli("undo", "20200101T000000Z-00000000").code == 2


@pytest.mark.quick("consul-zombies")
def test_the_schedule_runs_the_function(consul, lab):
    superseded(consul, "old")
    stack = Stack(lab, {"consul": [consul.settings()]})
    assert stack.invoke("consul-zombies", sample("console-zombies"))["results"][0]["totals"]["actions"] == 1
    stack.emit(sample("schedule"))
    stack.drain("consul-zombies")
    assert consul.services() == {"new"}


def test_namespaces_and_partitions_are_passed_through(consul, sweep):
    """The lab has no Enterprise build, so a relay adds the fields to answers and takes them from requests."""
    where, asked, operations = {"Namespace": "team", "Partition": "east"}, {}, []

    class Enterprise(BaseHTTPRequestHandler):
        def answer(self):
            url, body = (
                urlsplit(self.path),
                json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "0"),
            )
            path, query = url.path.removeprefix("/v1/"), {k: v[0] for k, v in parse_qs(url.query).items()}
            asked[path] = (query.pop("ns", None), query.pop("partition", None))
            for kind, operation in (item for entry in (body if path == "txn" else ()) for item in entry.items()):
                operations.append({key: operation[kind].pop(key) for key in where})
            answer = [{"Name": "team"}] if path == "namespaces" else None
            answer = answer or consul.api(self.command, path, body or None, params=query)
            for entry in answer if path.startswith("health/service/") else ():
                for thing in (entry["Service"], *entry["Checks"]):
                    thing |= where
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_GET = do_PUT = do_POST = answer

    superseded(consul, "old")
    with ThreadingHTTPServer(("127.0.0.1", 0), Enterprise) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        ran = sweep(consul=[{"address": f"127.0.0.1:{relay.server_port}", "namespace": "*", "partition": "east"}])
        relay.shutdown()
    assert (ran.targets(), operations) == ({f"old on {NODE} in team"}, [where, where])
    assert asked["health/service/web"] == asked["catalog/services"] == ("team", "east")


class TestKubernetes:
    @pytest.fixture(scope="class")
    @classmethod
    def api(cls, lab):
        made = Kubernetes(lab)
        made.as_eks("prod")
        yield made
        made.host.kill()

    @pytest.fixture
    def k8s(self, api, consul, monkeypatch):
        monkeypatch.setattr(kubernetes, "PAGE", 1)
        api.settings = {"kubeconfig": api.kubeconfig(), "pod_networks": ["10.9.0.0/16"]}
        consul.configure(kubernetes=api.settings)
        consul.register("up", "passing", address="10.9.0.1", meta=api.pod("up", "10.9.0.1"))
        yield api
        api.delete()

    @pytest.mark.quick("consul-zombies")
    def test_a_pod_that_is_gone_by_uid_or_name_is_proof(self, consul, k8s, sweep):
        for name, status in (("by-uid", "critical"), ("ghost", "passing"), ("renewed", "passing")):
            consul.register(name, status, address="10.9.0.2", meta=k8s.pod(name, "10.9.0.2"))
            k8s.delete(name)
        k8s.pod("renewed", "10.9.0.3")
        consul.register("evicted", "critical", meta=k8s.pod("evicted", "10.9.0.4", phase="Failed"))
        consul.register("by-name", "critical", meta=pod("by-name"))
        consul.register("passing-by-name", "passing", "api", meta=pod("passing-by-name"))
        consul.register("sick", "critical", address="10.9.0.5", meta=k8s.pod("sick", "10.9.0.5"))
        ran = sweep(limits={"count": 0, "share": "0%"})
        assert (ran.code, consul.services()) == (0, {"up", "passing-by-name", "sick"})

    def test_another_clusters_entries_stay(self, consul, k8s, sweep):
        for name, status in (("theirs", "passing"), ("theirs-sick", "critical")):
            consul.register(name, status, node="far-virtual", meta=pod(name, **{"pod-uid": str(uuid.uuid4())}))
        assert ids(sweep()) == set()
        consul.configure(kubernetes=k8s.settings | {"exclusive": True})
        assert ids(sweep()) == {"theirs", "theirs-sick"}

    def test_a_terminated_nodes_passing_entries_go_but_not_those_of_its_names_next_holder(self, consul, k8s, sweep):
        consul.register("ghost", "passing", node="k8s-2-virtual", meta=k8s.pod("ghost", "10.9.0.2", "k8s-2"))
        assert ids(sweep()) == set()
        k8s.delete("ghost")
        consul.register("theirs", "passing", node="k8s-2-virtual", meta={"pod-uid": str(uuid.uuid4())})
        assert ids(sweep()) == {"ghost"}

    def test_a_spring_application_is_matched_by_its_address_under_the_cap(self, consul, k8s, sweep):
        k8s.pod("sick", "10.9.0.3")
        for name, address in (("web-7f3a", "10.9.0.2"), ("sick", "10.9.0.3"), ("vm", "10.8.0.1")):
            consul.register_on(consul.agent, name, "critical", address=address)
        consul.register("unexplained", "passing", address="10.9.0.9")
        assert "no pod holds 10.9.0.9 either" in sweep().skipped[f"web-7f3a on {consul.agent.consul_name}"]
        k8s.pod("unexplained", "10.9.0.9")
        assert ids(sweep(limits={"count": 0, "share": "0%"}), "refused") == {"web-7f3a"}
        assert ids(sweep()) == {"web-7f3a"}
        assert consul.api("GET", "agent/services", on=consul.agent).keys() == {"sick", "vm"}

    @pytest.mark.parametrize("fault", ["token", "second cluster", "second page"])
    def test_a_failing_or_partial_answer_is_no_evidence(self, consul, k8s, sweep, monkeypatch, fault):
        consul.register("gone", "critical", meta=pod("gone"))
        broken = {"kubeconfig": k8s.kubeconfig(token="hunter2")}
        if fault == "second page":
            k8s.pod("another", "10.9.0.7")
            get = kubernetes.requests.Session.get

            def spoil(session, url, params=None, **options):
                params = params and (params | {"continue": "expired"} if "continue" in params else params)
                return get(session, url, params=params, **options)

            monkeypatch.setattr(kubernetes.requests.Session, "get", spoil)
        else:
            consul.configure(kubernetes=[broken] if fault == "token" else [k8s.settings, broken])
        ran = sweep()
        assert (ran.code, consul.services()) == (1, {"up", "gone"})
        assert "no evidence from Kubernetes" in ran.message
        assert "hunter2" not in ran.out

    @pytest.mark.parametrize("way", ["plugin", "in-cluster", "eks"])
    def test_ways_in(self, consul, k8s, sweep, cli, lab, monkeypatch, tmp_path, way):
        consul.register("gone", "critical", meta=pod("gone"))
        if way == "eks":
            stack = Stack(lab, {"consul": [consul.settings(kubernetes={"eks": "prod"})]}, EksClusters="prod")
            assert stack.invoke("consul-zombies", {})["status"] == "done"
        elif way == "plugin":
            plugin = {"command": "echo", "args": [json.dumps({"status": {"token": k8s.token}})]}
            consul.configure(kubernetes={"kubeconfig": k8s.kubeconfig(exec=plugin)})
            sweep()
        else:
            (tmp_path / "token").write_text(k8s.token)
            (tmp_path / "ca.crt").write_text(k8s.certificates.ca.read_text())
            monkeypatch.setattr(kubernetes, "SERVICE_ACCOUNT", tmp_path)
            cli.env |= {"KUBERNETES_SERVICE_HOST": k8s.host.address, "KUBERNETES_SERVICE_PORT": "6443"}
            manifests = yaml.safe_load_all((ROOT / "samplecfg/kubernetes.yaml").read_text())
            (text,) = [m["data"]["fleetmend.yaml"] for m in manifests if m["kind"] == "ConfigMap"]
            assert read_config(text, {}).consul[0].kubernetes[0].in_cluster
            consul.configure(kubernetes={"in_cluster": True})
            sweep()
        assert consul.services() == {"up"}

    def test_consul_hosts_removes_dead_agent_pods(self, consul, k8s, cli, lab):
        hosts = dict(zip(("named", "nameless", "frozen", "live"), (lab.on_premises() for _ in range(4)), strict=True))
        for name, host in hosts.items():
            k8s.pod(name, host.address)
            consul.add(host, name=name, meta={} if name == "nameless" else {"pod-name": name}, wait=False)
        consul.joined(*hosts.values())
        consul.configure(kubernetes=k8s.settings | {"pod_networks": f"{lab.net}.128.0/18"})
        for name in ("named", "nameless"):
            hosts[name].kill()
            k8s.delete(name)
        hosts["frozen"].freeze()
        consul.noticed(*list(hosts.values())[:3])
        stack = Stack(lab, {"consul": [consul.settings(kubernetes={"eks": "prod"})]}, EksClusters="prod")
        assert [action["target"] for action in stack.invoke("consul-hosts", {})["results"][0]["actions"]] == ["named"]
        assert cli("apply", "consul-hosts", grace=0).targets() == {"nameless"}
        assert {"frozen", "live"} <= consul.members().keys()
        consul.reset(list(hosts.values()))


@pytest.fixture
def nomad(consul, lab):
    """Its one client shares a host with a Consul agent."""
    made = NomadCluster(lab)
    made.add(consul.agent)
    yield made
    consul.agent.processes.pop("nomad").stop()
    made.servers[0].terminate()


def test_nomad_as_a_witness(consul, nomad, sweep):
    nomad.api("POST", "namespace/private", {"Name": "private"})
    running, ended = (nomad.run_job(name)[0]["ID"] for name in ("running", "ended"))
    unseen = nomad.run_job("unseen", namespace="private")[0]["ID"]
    nomad.api("DELETE", "job/ended")
    until(lambda: not nomad.running("ended"), "the job to stop")

    def task(allocation, status, on=consul.agent):
        instance = f"_nomad-task-{allocation}-work-web-{status}"
        consul.register_on(on, instance, status)
        return instance

    going = {task(allocation, status) for allocation in (ended, uuid.uuid4()) for status in ("critical", "passing")}
    for status in ("critical", "passing"):
        task(running, status), task(unseen, status), task(uuid.uuid4(), status, consul.other)
    policy = (ROOT / "samplecfg/nomad-policy.hcl").read_text() + 'namespace "private" { policy = "deny" }'

    assert sweep(nomad=[nomad.settings(token=str(uuid.uuid4()))]).code == 1
    assert ids(sweep(nomad=[nomad.settings(token=nomad.token_for(policy, "partial"))])) == going
    assert len(consul.services()) == 6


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
    assert (ran.code, consul.services()) == (3, {"new", "a/b", "a//b"})
    assert '"DeregisterCriticalServiceAfter": "1m", "ServiceID": "a//b"' in next(iter(ran.skipped.values()))
