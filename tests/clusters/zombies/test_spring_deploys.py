"""The commonest case, whole: Spring pods register with three servers behind a balancer, and are deployed again."""

import random
from ipaddress import ip_network
from itertools import cycle

import pytest
import yaml

from fleetmend.fixes.consul.zombies import plan
from lab import ROOT
from lab.aws.events import sample
from lab.aws.stack import Stack
from lab.clusters.balancer import balancer
from lab.clusters.consul import ConsulCluster
from lab.clusters.kubernetes import Kubernetes
from lab.clusters.registrars import Spring
from lab.clusters.relay import Answer, Relay
from tests.clusters.zombies import ids

SAMPLE = yaml.safe_load((ROOT / "samplecfg/fleetmend.yaml").read_text())
PODS = 20


@pytest.fixture(scope="module")
def cluster(lab):
    return ConsulCluster(lab, servers=3)


@pytest.fixture(scope="module")
def k8s(lab):
    made = Kubernetes(lab)
    made.as_eks("prod")
    return made


@pytest.fixture(scope="module")
def config(cluster, lab):
    """The sample's, with the lab's address, token and certificates."""
    turn = cycle(cluster.servers)
    address = f"https://{balancer(lab, lambda: (next(turn).address, 8501))}"
    return {key: SAMPLE[key] for key in ("grace", "limits")} | {
        "consul": [SAMPLE["consul"][0] | cluster.settings(address=address)]
    }


@pytest.fixture
def spring(cluster, k8s):
    """Makes a service. There are so few addresses that every third deploy uses those of an earlier one."""
    (network,) = SAMPLE["consul"][0]["kubernetes"][0]["pod_networks"]
    blocks = ip_network(network).subnets(new_prefix=24)

    def make(name, **shape):
        addresses = [str(address) for address in next(blocks).hosts()][: 2 * PODS + 7]
        random.Random(1).shuffle(addresses)
        return Spring(cluster, k8s, name, cluster.servers, cycle(addresses), **shape)

    yield make
    k8s.delete()
    for server in cluster.servers:
        for instance in cluster.api("GET", "agent/services", on=server):
            cluster.api("PUT", f"agent/service/deregister/{instance}", on=server)


def sicken(spring):
    sick = [spring.fall_sick(pod) for pod in list(spring.pods)[:3]]
    spring.reaches(sick, "critical")


@pytest.mark.usefixtures("soon")
def test_three_deploys_in_a_row_are_cleared_by_the_schedule_alone(cluster, config, spring, lab, monkeypatch):
    monkeypatch.setattr(plan, "SECOND_LOOK", 1)  # Unlike the command's waits, the queue's are not hurried.
    stack = Stack(lab, config, EksClusters="prod")
    services = [spring("orders", http=True), spring("billing", by_address=True)]
    for service in services:
        service.deploy(PODS)
    for _ in range(3):
        for service in services:
            service.deploy(PODS)
            sicken(service)
        stack.emit(sample("schedule"))
        stack.drain("consul-zombies")
        running = services[0].running | services[1].running
        assert cluster.services() == running
        assert {found for on in cluster.servers for found in cluster.api("GET", "agent/services", on=on)} == running
    assert {result["status"] for result in stack.logged()} == {"waiting", "done"}


@pytest.mark.usefixtures("soon")
def test_with_every_witness_broken_in_turn_nothing_more_goes(cluster, k8s, config, spring, cli, lab):
    services = [spring("orders"), spring("billing", by_address=True)]
    zombies = set()
    for service in services:
        service.deploy(6)
        zombies |= service.deploy(6)
        sicken(service)
    (settings,) = config["consul"]
    right = {"kubeconfig": k8s.kubeconfig(), "pod_networks": settings["kubernetes"][0]["pod_networks"]}

    def answering(answer):
        return right | {"kubeconfig": k8s.kubeconfig({"server": f"http://{Relay(lab, answer).address}"})}

    def first_page_only(call):
        page = k8s.api("GET", "api/v1/pods?limit=3")
        return Answer(410, "expired") if "continue" in call.query else Answer(200, page)

    empty = answering(lambda call: Answer(200, {"kind": "PodList", "items": [], "metadata": {}}))
    half_blind = cluster.token_for('node_prefix "" { policy = "write" }\nservice "orders" { policy = "write" }')
    broken = {
        "Kubernetes is down": {"kubernetes": right | {"kubeconfig": k8s.kubeconfig({"server": "http://127.0.0.1:1"})}},
        "Kubernetes refuses": {"kubernetes": right | {"kubeconfig": k8s.kubeconfig(token="expired")}},
        "Kubernetes answers in part": {"kubernetes": answering(first_page_only)},
        "Kubernetes is another cluster": {"kubernetes": empty},
        "a second Kubernetes is another cluster": {"kubernetes": [right, empty]},
        "the agents are out of reach": {"kubernetes": right, "zombies": {"agent_port": 1}},
        "the Consul token hides a service": {"kubernetes": right, "token": half_blind},
    }

    def sweep(changes):
        return cli("apply", "consul-zombies", "--critical-for", "0s", **config | {"consul": [settings | changes]})

    assert {fault: ids(sweep(changes)) for fault, changes in broken.items()} == {fault: set() for fault in broken}
    assert ids(sweep({"kubernetes": right})) == zombies
    assert cluster.services() == services[0].running | services[1].running
