from lab.aws.events import sample
from lab.aws.stack import Stack
from lab.clusters.consul import ConsulCluster
from lab.clusters.kubernetes import Kubernetes


def play(lab, stage):
    stage.say("Starting a real Consul, with an agent, and a real kube-apiserver")
    consul, k8s = ConsulCluster(lab), Kubernetes(lab)
    agent = consul.add()
    consul.register("web-0-new", "passing", address="10.9.0.1", meta=k8s.pod("web-0", "10.9.0.1"))
    consul.register("web-0-old", "critical", address="10.9.0.2", meta={"pod-name": "web-0", "k8s-namespace": "default"})
    consul.register("web-1", "passing", address="10.9.0.3", meta=k8s.pod("web-1", "10.9.0.3"))
    k8s.delete("web-1")
    k8s.pod("orders-a", "10.9.0.4")
    k8s.pod("orders-b", "10.9.0.5")
    for name, status, last in (
        ("orders-91c2", "passing", 4),
        ("orders-07be", "critical", 5),
        ("orders-7f3a", "critical", 6),
    ):
        consul.register_on(agent, name, status, "orders", f"10.9.0.{last}")

    stage.say("Six instances. One was superseded, one passes with no pod, one is dead and one is only sick:")
    checks = [check for check in consul.api("GET", "health/state/any") if check["ServiceID"]]
    stage.show(("instance", "node", "status"), [(c["ServiceID"], c["Node"], c["Status"]) for c in checks])

    stage.say("The schedule fires:")
    witness = {"kubeconfig": k8s.kubeconfig(), "pod_networks": "10.9.0.0/16"}
    stack = Stack(lab, {"consul": [consul.settings(kubernetes=witness, zombies={"agent_networks": agent.address})]})
    stack.emit(sample("schedule"))
    stack.drain("consul-zombies")
    stage.results(stack)
    stage.check(consul.services() == {"web-0-new", "orders-91c2", "orders-07be"}, "the healthy and the sick remain")
    stage.check("orders-7f3a" not in consul.api("GET", "agent/services", on=agent), "the agent has dropped its zombie")
