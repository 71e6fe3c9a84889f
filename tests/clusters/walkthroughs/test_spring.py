"""docs/walkthroughs/spring.md, with no AWS variable set."""

from ipaddress import ip_network

from lab.clusters.consul import ConsulCluster
from lab.clusters.kubernetes import Kubernetes
from lab.clusters.registrars import Spring
from lab.process import until


def test_the_page(own_lab, walkthrough):
    consul, k8s = ConsulCluster(own_lab), Kubernetes(own_lab)
    agents = [consul.servers[0], consul.add(own_lab.on_premises())]
    orders = Spring(consul, k8s, "orders", agents, map(str, ip_network("10.244.0.0/24").hosts()))
    orders.deploy(3)
    zombies = orders.deploy(3)
    sick = orders.fall_sick(next(iter(orders.pods)))
    orders.reaches([sick], "critical")

    def known_to_the_agents():
        return {instance for agent in agents for instance in consul.api("GET", "agent/services", on=agent)}

    substitutions = {
        "consul.internal": consul.servers[0].address,
        "10.2.0.0/16": f"{own_lab.net}.0.0/16",
        "~/.kube/config": k8s.kubeconfig(),
        "--every 5m": "--every 1s",
        ":9464": ":0",
    }
    env = {"CONSUL_HTTP_TOKEN": consul.root_token}
    with walkthrough("spring", substitutions, env=env, programs=["consul"]) as page:
        page.install()
        page.run("consul acl token create")
        page.write("fleetmend.yaml")

        assert "waiting" in page.run("fleetmend plan")
        assert consul.services() == zombies | orders.running

        page.run("fleetmend apply")
        assert consul.services() == orders.running
        assert known_to_the_agents() == orders.running, "An agent would put back what it still knows"

        orders.deploy(3)
        page.start("fleetmend serve")
        until(lambda: consul.services() == orders.running, "the next deploy's zombies to go")
        assert known_to_the_agents() == orders.running
