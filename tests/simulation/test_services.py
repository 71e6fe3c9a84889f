from lab.simulation.services.registrars import POD_APPS
from lab.simulation.services.run import Simulation
from lab.simulation.services.setup import Setup
from lab.simulation.services.world import World

APP = {app.name: app for app in POD_APPS}


def _quiet(clusters, *, overlapping=False, **setup):
    """A simulation with no fault, in which one pod with a uid passes in each cluster, to vouch for its listing."""
    world = World(0, clusters, overlapping)
    for number, cluster in enumerate(clusters):
        world.start(cluster, APP["web"], address=f"{world.networks[cluster]}.{200 + number}")
    world.elapse(60)
    simulation = Simulation(0, world, Setup(**{"kubernetes": clusters} | setup))
    simulation.fault_rate = 0
    return simulation, world


def _sweep_twice(simulation):
    simulation.sweep()
    simulation.world.now += 10
    simulation.sweep()


def test_a_zombie_that_recovers_between_the_plan_and_the_transaction_stays():
    simulation, world = _quiet(("east",))
    pod = world.start("east", APP["web"])
    pod.running, pod.listed = False, ""
    simulation.between = lambda path: path == "txn" and world.catalog.set_status(pod.entries[0], "passing")
    outcomes = {action.target: action.outcome for action in simulation.sweep().actions}
    assert outcomes[pod.entries[0].target] == "kept"
    assert simulation.removed == []


def test_exclusive_does_not_vouch_for_a_switched_context_that_explains_an_entry_by_chance():
    simulation, world = _quiet(("east",), exclusive=True)
    world.start("east", APP["mail"], address="10.1.0.7")
    world.start("staging", APP["mail"], address="10.1.0.7")
    world.elapse(60)
    simulation.sweep()
    world.start("east", APP["web"])
    simulation.witnesses.faults = {("the context is switched", "east"): "staging"}
    _sweep_twice(simulation)
    assert simulation.removed == []


def test_exclusive_does_not_vouch_when_two_clusters_of_the_config_are_one():
    simulation, _ = _quiet(("east", "west"), exclusive=True)
    simulation.witnesses.faults = {("the context is switched", "east"): "west"}
    _sweep_twice(simulation)
    assert simulation.removed == []


def test_a_sick_pod_is_not_superseded_by_its_namesake_in_another_cluster():
    simulation, world = _quiet(("east", "west"))
    world.start("east", APP["queue"], healthy=False)
    world.start("west", APP["queue"])
    world.elapse(60)
    _sweep_twice(simulation)
    assert simulation.removed == []


def test_a_pod_is_not_mistaken_for_the_holder_of_its_address_in_another_cluster():
    simulation, world = _quiet(("east", "west"), overlapping=True)
    world.start("east", APP["billing"], address="10.1.0.7", address_listed_at=0)
    pod = world.start("west", APP["mail"], address="10.1.0.7", address_listed_at=world.now + 9)
    world.run_checks(share=1)
    simulation.sweep()
    world.stop(world.running("east")[-1])
    pod.healthy = False
    world.elapse(60)
    _sweep_twice(simulation)
    assert pod.entries[0].target in world.catalog.entries


def test_critical_for_does_not_take_a_new_pod_whose_address_is_listed_late():
    simulation, world = _quiet(("east",), pod_networks=False, critical_for=0)
    world.start("east", APP["mail"], address="10.1.0.6")
    world.elapse(60)
    world.start("east", APP["mail"], address="10.1.0.7", address_listed_at=world.now + 9)
    _sweep_twice(simulation)
    assert simulation.removed == []


def test_a_silent_agent_does_not_let_other_weak_removals_under_the_cap():
    simulation, world = _quiet(("east",), kubernetes=(), critical_for=0)
    world.start("east", APP["orders"])
    for host in world.hosts["east"] * 3:
        world.start("east", APP["orders"], host=host, running=False, listed="")
    world.elapse(60)
    assert "past the cap" in simulation.sweep().message
    simulation.witnesses.faults = {("an agent is silent", world.hosts["east"][0].address): True}
    simulation.sweep()
    assert simulation.removed == []
