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
