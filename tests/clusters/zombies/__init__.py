"""consul-zombies and undo on real processes."""

from fleetmend.fixes.consul.zombies.fix import ConsulZombies

NODE = "k8s-1-virtual"


def meanwhile(monkeypatch, change):
    """Makes a change between the plan and its removals."""
    apply = ConsulZombies.apply
    monkeypatch.setattr(ConsulZombies, "apply", lambda fix, actions: (change(), apply(fix, actions))[1])


def pod(name, **more):
    return {"pod-name": name, "k8s-namespace": "default"} | more


def ids(ran, outcome="done"):
    return {a["target"].rpartition(" on ")[0] for a in ran.actions(outcome) if a["action"] != "remove-node"}


def superseded(consul, *instances, on=None, node=NODE, **fields):
    """Proven zombies, and their successor `new`.

    Agentless ones are of the pod web-0, which now passes at another address. On an agent, `new` has their port.
    """
    for instance in instances:
        if on:
            consul.register_on(on, instance, "critical", address="10.9.0.2", **fields)
        else:
            consul.register(instance, "critical", address="10.9.0.2", node=node, meta=pod("web-0"), **fields)
    # Registered anew each time, so that it is the newer one.
    if on:
        consul.api("PUT", "agent/service/deregister/new", on=on, allow=(404, 500))
        consul.register_on(on, "new", "passing", address="10.9.0.2")
    else:
        consul.api("PUT", "catalog/deregister", {"Node": node, "ServiceID": "new"})
        consul.register("new", "passing", address="10.9.0.1", node=node, meta=pod("web-0"))
