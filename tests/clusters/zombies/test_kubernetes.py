"""A real kube-apiserver as the witness to what real registrars write."""

import json
from pathlib import Path

import pytest
import yaml

from fleetmend.core.config_source import read_config
from fleetmend.core.pods import Pod
from fleetmend.fixes.consul.zombies import fix as zombies
from fleetmend.systems import kubernetes
from fleetmend.systems.references import References
from lab import ROOT
from lab.aws.events import sample
from lab.aws.stack import Stack
from lab.clusters import registrars
from lab.clusters.kubernetes import Kubernetes
from lab.clusters.registrars import Spring
from lab.clusters.relay import Answer, Relay
from tests.clusters.zombies import ids, meanwhile, pod

NO_WEAK_EVIDENCE = {"count": 0, "share": "0%"}

pytestmark = pytest.mark.usefixtures("soon")


@pytest.fixture(scope="module")
def api(lab):
    made = Kubernetes(lab)
    made.as_eks("prod")
    return made


@pytest.fixture
def k8s(api, consul, monkeypatch):
    monkeypatch.setattr(kubernetes, "PAGE", 2)
    api.settings = {"kubeconfig": api.kubeconfig(), "pod_networks": ["10.9.0.0/16"]}
    consul.configure(kubernetes=api.settings)
    consul.register("up", "passing", address="10.9.0.1", meta=api.pod("up", "10.9.0.1"))
    yield api
    api.delete()


@pytest.mark.quick("consul-zombies")
def test_every_registrars_zombie_goes_on_proof_once_its_pod_was_seen(consul, k8s, sweep):
    shapes = {
        "uid": lambda meta, address: registrars.consul_k8s(consul, meta, address, node="k8s-2"),
        "name": lambda meta, address: registrars.consul_k8s(consul, meta, address, node="k8s-2", uid=False),
        "starting": lambda meta, address: registrars.consul_k8s(consul, meta, address, "critical", uid=False),
        "sync": lambda meta, address: registrars.catalog_sync(consul, meta, address),
        "registrator": lambda meta, address: registrars.registrator(consul, consul.agent, meta["pod-name"], address),
    }

    def register(group, network):
        addresses = {name: f"10.9.{network}.{number}" for number, name in enumerate(shapes, 1)}
        return {shapes[name](k8s.pod(f"{group}-{name}", at, "k8s-2"), at) for name, at in addresses.items()}

    living, dying = register("living", 1), register("dying", 2)
    assert ids(sweep()) == set()
    for name in shapes:
        k8s.delete(f"dying-{name}")

    ran = sweep(limits=NO_WEAK_EVIDENCE)

    assert ran.code == 0
    assert ids(ran) == dying
    assert consul.services() == living | {"up"}


@pytest.mark.parametrize("by_address", [False, True], ids=["host name", "address"])
@pytest.mark.parametrize("http", [False, True], ids=["TTL", "HTTP"])
def test_a_spring_deploy_is_cleared_on_the_first_run_and_a_sick_pod_stays(consul, k8s, sweep, by_address, http):
    addresses = (f"10.9.1.{number}" for number in range(1, 99))
    spring = Spring(consul, k8s, "orders", [consul.agent, consul.other], addresses, by_address, http)
    spring.deploy(6)
    old = spring.deploy(6)
    sick = spring.fall_sick(next(iter(spring.pods)))
    spring.reaches([sick], "critical")

    ran = sweep("--critical-for", "0s")

    assert ran.code == 0
    assert ids(ran) == old
    assert consul.services() == spring.running | {"up"}
    assert list(ran.skipped.values()) == [f"its pod runs: default/{next(iter(spring.pods))}"]


def test_an_ended_pod_a_moved_pod_and_a_deleted_service_are_proof(consul, k8s, sweep):
    consul.register("evicted", "critical", meta=k8s.pod("evicted", "10.9.0.4", phase="Failed"))
    k8s.pod("db-0", "10.9.0.6")
    consul.register("moved-from", "critical", address="10.9.0.5", meta=pod("db-0"))
    consul.register("moved-to", "critical", address="10.9.0.6", meta=pod("db-0"))
    consul.register_on(consul.agent, "deleted", "critical", "deleted", "10.9.0.7")
    consul.register_on(consul.agent, "vm", "critical", address="10.8.0.1")
    sweep(limits=NO_WEAK_EVIDENCE)
    assert consul.services() == {"up", "moved-to", "vm"}


def test_a_pod_whose_address_reaches_the_api_late_keeps_its_entry(consul, k8s, cli, tmp_path, later):
    k8s.pod("late", None)
    consul.register_on(consul.agent, "late", "critical", address="10.9.0.2")
    event = tmp_path / "event.json"
    event.write_text('{"mode": "apply"}')
    assert cli("invoke", "consul-zombies", event).report["status"] == "waiting"
    k8s.report("late", "10.9.0.2")
    later(10)
    assert cli("invoke", "consul-zombies", event).report["status"] == "done"
    assert "late" in consul.services()


def test_an_entry_whose_pod_is_created_again_after_the_plan_stays(consul, k8s, sweep, monkeypatch):
    for name, address in (("db-0", "10.9.0.5"), ("db-1", "10.9.0.6")):
        consul.register(name, "critical", address=address, meta=pod(name))
    meanwhile(monkeypatch, lambda: k8s.pod("db-0", None))
    ran = sweep()
    assert ids(ran, "kept") == {"db-0"}
    assert consul.services() == {"up", "db-0"}


def test_only_what_may_be_a_pods_stays_when_the_last_listing_fails(consul, k8s, sweep, monkeypatch):
    consul.register("db-0", "critical", address="10.9.0.5", meta=pod("db-0"))
    consul.register_on(consul.agent, "old", "critical", address="10.8.0.2")
    consul.register_on(consul.agent, "new", "passing", address="10.8.0.2")
    read, failing = zombies.read_listings, []

    def every_second_one_fails(*arguments):
        return ([], failing.pop()) if failing else read(*arguments)

    monkeypatch.setattr(zombies, "read_listings", every_second_one_fails)
    meanwhile(monkeypatch, lambda: failing.append("no evidence from Kubernetes"))
    assert sweep().code == 1
    assert consul.services() == {"up", "db-0", "new"}


def test_the_pods_of_an_unlisted_cluster_stay_beside_a_listed_one_on_the_same_agent(consul, k8s, sweep):
    consul.register_on(consul.agent, "ours", "passing", address="10.9.0.2", meta=k8s.pod("ours", "10.9.0.2"))
    for number in range(20):
        meta = pod(f"theirs-{number}", **{"pod-uid": f"uid-{number}"})
        consul.register_on(consul.agent, f"theirs-{number}", "passing", address=f"10.9.7.{number + 1}", meta=meta)
    consul.register("theirs-sick", "critical", node="far-virtual", meta=pod("sick", **{"pod-uid": "uid-sick"}))
    assert ids(sweep()) == set()
    consul.configure(kubernetes=k8s.settings | {"exclusive": True})
    assert ids(sweep()) == {"theirs-sick"}


FALSE_PAGES = {
    "sign-in page": "<html>Sign in</html>",
    "endless pages": {"kind": "PodList", "items": [], "metadata": {"continue": "again"}},
    "no items": {"kind": "PodList", "metadata": {}},
}


@pytest.mark.parametrize("fault", ["token", "second cluster", "second page", *FALSE_PAGES])
def test_a_failing_or_partial_answer_is_no_evidence(consul, k8s, sweep, monkeypatch, lab, fault):
    consul.register("gone", "critical", meta=pod("gone"))
    broken = {"kubeconfig": k8s.kubeconfig(token="hunter2")}
    if fault == "second page":
        k8s.pod("second", "10.9.0.7"), k8s.pod("third", "10.9.0.8")
        get = kubernetes.requests.Session.get

        def spoil(session, url, params=None, **options):
            params = params and (params | {"continue": "expired"} if "continue" in params else params)
            return get(session, url, params=params, **options)

        monkeypatch.setattr(kubernetes.requests.Session, "get", spoil)
    elif fault in FALSE_PAGES:
        page = Relay(lab, lambda call: Answer(200, FALSE_PAGES[fault]))
        consul.configure(kubernetes={"kubeconfig": k8s.kubeconfig({"server": f"http://{page.address}"})})
    else:
        consul.configure(kubernetes=[broken] if fault == "token" else [k8s.settings, broken])
    ran = sweep("--critical-for", "0s")
    assert ran.code == 1
    assert consul.services() == {"up", "gone"}
    assert "no evidence from Kubernetes" in ran.message
    assert "hunter2" not in ran.out


@pytest.mark.parametrize(
    ("key", "changes", "user"),
    [
        ("auth-provider", {}, {"auth-provider": {"name": "oidc"}}),
        ("proxy-url", {"proxy-url": "http://127.0.0.1:1"}, {}),
    ],
)
def test_what_a_kubeconfig_asks_for_in_vain_is_refused_by_name(consul, k8s, sweep, key, changes, user):
    consul.configure(kubernetes={"kubeconfig": k8s.kubeconfig(changes, **user)})
    assert f"{key} is not supported" in sweep().message


@pytest.mark.parametrize("way", ["plugin", "in-cluster", "eks", "a role that only lists pods"])
def test_ways_in(consul, k8s, sweep, cli, lab, monkeypatch, tmp_path, way):
    consul.register("gone", "critical", meta=pod("gone", **{"pod-uid": "uid-gone"}))
    if way == "eks":
        stack = Stack(lab, {"consul": [consul.settings(kubernetes={"eks": "prod"})]}, EksClusters="prod")
        assert stack.invoke("consul-zombies", {})["status"] == "done"
    elif way == "plugin":
        plugin = {"command": "echo", "args": [json.dumps({"status": {"token": k8s.token}})]}
        consul.configure(kubernetes={"kubeconfig": k8s.kubeconfig(exec=plugin)})
        sweep()
    elif way == "in-cluster":
        (tmp_path / "token").write_text(k8s.token)
        (tmp_path / "ca.crt").write_text(k8s.certificates.ca.read_text())
        monkeypatch.setattr(kubernetes, "SERVICE_ACCOUNT", tmp_path)
        cli.env |= {"KUBERNETES_SERVICE_HOST": k8s.host.address, "KUBERNETES_SERVICE_PORT": "6443"}
        manifests = yaml.safe_load_all((ROOT / "samplecfg/kubernetes.yaml").read_text())
        (text,) = [m["data"]["fleetmend.yaml"] for m in manifests if m["kind"] == "ConfigMap"]
        assert read_config(text, {}).consul[0].kubernetes[0].in_cluster
        consul.configure(kubernetes={"in_cluster": True})
        sweep()
    else:
        consul.configure(kubernetes={"kubeconfig": k8s.kubeconfig(token=k8s.token_that_only_lists_pods())})
        sweep()
    assert consul.services() == {"up"}


def test_the_released_list_pods_still_pools_its_clusters(consul, k8s):
    (config,) = read_config(json.dumps({"consul": [{"address": "a", "kubernetes": k8s.settings}]}), {}).consul
    assert kubernetes.list_pods(config.kubernetes, References(None)).runs(Pod("", "default", "up"), "10.9.0.1")


def test_consul_hosts_removes_dead_agent_pods(consul, k8s, cli, lab):
    hosts = dict(zip(("named", "nameless", "frozen", "live"), (lab.on_premises() for _ in range(4)), strict=True))
    for name, host in hosts.items():
        k8s.pod(name, host.address)
        consul.add(host, name=name, meta={} if name == "nameless" else {"pod-name": name}, wait=False)
    consul.joined(*hosts.values())
    witness = k8s.settings | {"pod_networks": f"{lab.net}.128.0/18"}
    consul.configure(kubernetes=witness)
    for name in ("named", "nameless"):
        hosts[name].kill()
        k8s.delete(name)
    hosts["frozen"].freeze()
    consul.noticed(*list(hosts.values())[:3])

    empty = Relay(lab, lambda call: Answer(200, {"kind": "PodList", "items": [], "metadata": {}}))
    wrong = witness | {"kubeconfig": k8s.kubeconfig({"server": f"http://{empty.address}"}), "exclusive": True}
    kept = cli("apply", "consul-hosts", grace=0, consul=[consul.settings(kubernetes=wrong)])
    assert "none of its pods has a passing entry" in kept.skipped["named"]
    assert kept.targets() == set()

    stack = Stack(lab, {"consul": [consul.settings(kubernetes={"eks": "prod"})]}, EksClusters="prod")
    assert stack.invoke("consul-hosts", sample("console-sweep"))["status"] == "waiting"
    assert cli("apply", "consul-hosts").targets() == {"named"}
    assert cli("apply", "consul-hosts", grace=0).targets() == {"nameless"}
    assert {"frozen", "live"} <= consul.members().keys()
    consul.reset(list(hosts.values()))


@pytest.mark.parametrize("host_name", ["ip-10-0-1-5", "unlike-its-node"])
def test_an_agent_on_its_hosts_network_stays_while_that_host_runs_pods(consul, k8s, cli, lab, host_name):
    live, frozen = lab.on_premises(), lab.on_premises()
    k8s.pod("live", live.address)
    k8s.pod("agent", frozen.address, node="ip-10-0-1-5.ec2.internal", host_network=True)
    consul.add(live, meta={"pod-name": "live"}, wait=False)
    consul.add(frozen, meta={"pod-name": host_name}, wait=False)
    consul.joined(live, frozen)
    frozen.freeze()
    consul.noticed(frozen)
    assert cli("apply", "consul-hosts").targets() == set()
    consul.reset([live, frozen])


def test_a_switched_context_removes_nothing(consul, k8s, cli, sweep, lab):
    for number in range(60):
        address = f"10.9.3.{number + 1}"
        registrars.consul_k8s(consul, k8s.pod(f"web-{number}", address), address)
    before = consul.services()
    assert cli("plan", "consul-zombies").code == 0
    other = Kubernetes(lab)
    try:
        other.pod("unrelated", "10.9.9.9")  # On a node of the same name.
        theirs = {"server": other.url, "certificate-authority": str(other.certificates.ca)}
        Path(k8s.kubeconfig(theirs, token=other.token)).replace(k8s.settings["kubeconfig"])
        ran = sweep()
        assert ran.targets() == set()
        assert "none of its pods has a passing entry" in ran.report["results"][0]["warnings"][0]

        registrars.consul_k8s(consul, other.pod("theirs", "10.9.9.8"), "10.9.9.8")
        assert sweep().targets() == set()
    finally:
        other.host.kill()
    assert consul.services() >= before
