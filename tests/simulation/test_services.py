import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fleetmend.core.listing import Listing
from fleetmend.core.state import Pause
from fleetmend.fixes.consul.zombies import fix as zombies
from lab.simulation.services.apis import LATE_ADDRESS, WITNESS_FAULTS, draw_fault
from lab.simulation.services.registrars import APPS, POD_APPS
from lab.simulation.services.run import CALL_FAULTS, Simulation, simulate
from lab.simulation.services.setup import Setup
from lab.simulation.services.world import EVENTS, World
from tests.clusters.zombies import meanwhile

APP = {app.name: app for app in POD_APPS}


def test_nothing_alive_goes_every_proven_zombie_does_and_knowing_less_removes_no_more():
    tally = simulate(range(60), 120) + simulate(range(60, 100), 60, Setup(kubernetes=()))
    registrars = {app.registrar for app in APPS}
    exercised = [f"fault: {fault}" for fault in (*CALL_FAULTS, *WITNESS_FAULTS, LATE_ADDRESS)]
    exercised += [f"event: {event.__name__}" for event in EVENTS]
    exercised += [f"kept alive: {registrar}" for registrar in registrars]
    exercised += [f"removed: {registrar}" for registrar in registrars - {"Vault", "consul-esm"}]
    exercised += [f"row {row}: keep" for row in (3, 5)]
    exercised += [f"row {row}: proof" for row in (1, 2, 4, 6, 7, 8)]
    exercised += [f"row {row}: weak" for row in (2, 7, 8, 9)]
    exercised += [f"due by row {row}" for row in (1, 2, 4, 6, 7, 8)]
    exercised += ["remove-node: done", "remove-service: kept", "knowing less removed less"]
    assert [what for what in exercised if not tally[what]] == []


@pytest.mark.parametrize("fault", WITNESS_FAULTS)
@seed(0)
@settings(max_examples=8, deadline=None)
@given(world_seed=st.integers(0, 10**6), history=st.integers(0, 40), unswept=st.integers(5, 30))
def test_making_a_witness_fail_never_adds_a_removal(fault, world_seed, history, unswept):
    simulation = Simulation(world_seed)
    simulation.play(history)
    simulation.move(unswept)
    simulation.know_less(draw_fault(fault, simulation.random, simulation.world))


def test_a_seed_decides_a_run():
    assert simulate([7], 100) == simulate([7], 100)


def test_another_seed_gives_another_run():
    assert simulate([7], 100) != simulate([8], 100)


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
    assert "need your approval" in simulation.sweep().message
    simulation.witnesses.faults = {("an agent is silent", world.hosts["east"][0].address): True}
    simulation.sweep()
    assert simulation.removed == []


def _a_sick_pod_has_gone():
    """It leaves a critical entry, whose id a pod of its StatefulSet will use again. One look has found it absent."""
    simulation, world = _quiet(("east",))
    pod = world.start("east", APP["db"], healthy=False)
    world.elapse(60)
    pod.running, pod.listed = False, ""
    simulation.sweep()
    world.now += 10
    return simulation, world, pod


def _outcome(result, pod):
    return next(action.outcome for action in result.actions if action.target == pod.entries[0].target)


def test_an_entry_that_no_new_pod_takes_goes_at_the_second_look():
    simulation, _, pod = _a_sick_pod_has_gone()
    assert _outcome(simulation.sweep(), pod) == "done"


def test_an_entry_that_a_new_pod_registers_again_after_the_plan_stays(monkeypatch):
    simulation, world, pod = _a_sick_pod_has_gone()
    meanwhile(monkeypatch, lambda: world.start("east", APP["db"], host=pod.host, address=pod.address))
    assert _outcome(simulation.sweep(), pod) == "kept"
    assert simulation.removed == []


def _slow(simulation, listings):
    simulation.world.now += 11
    return listings, ""


def _paused(simulation, listings):
    Pause(simulation.store).set("a freeze", since="today")
    return listings, ""


LAST_LISTINGS = {
    "it fails": (lambda _, listings: ([], "no evidence from Kubernetes"), "failed"),
    "it is empty": (
        lambda _, listings: ([Listing(found.source, [], found.networks) for found in listings], ""),
        "waiting",
    ),
    "it is another cluster's": (
        lambda _, listings: ([*listings, Listing("another", [], listings[0].networks)], ""),
        "waiting",
    ),
    "it is slow": (_slow, "failed"),
    "a pause begins during it": (_paused, "refused"),
}


def _spoil_the_last_listing(monkeypatch, simulation, spoil):
    read = zombies.read_listings

    def spoilt(*arguments):
        return spoil(simulation, read(*arguments)[0])

    meanwhile(monkeypatch, lambda: monkeypatch.setattr(zombies, "read_listings", spoilt))


@pytest.mark.parametrize(("spoil", "outcome"), LAST_LISTINGS.values(), ids=LAST_LISTINGS.keys())
def test_an_entry_stays_if_the_last_listing_is_of_no_use(monkeypatch, spoil, outcome):
    simulation, _, pod = _a_sick_pod_has_gone()
    _spoil_the_last_listing(monkeypatch, simulation, spoil)
    result = simulation.sweep()
    assert _outcome(result, pod) == outcome
    assert result.status == outcome
    assert simulation.removed == []


def test_a_slow_listing_is_not_repeated(monkeypatch):
    simulation, world, pod = _a_sick_pod_has_gone()
    read, began = zombies.read_listings, world.now

    def slowly(*arguments):
        world.now += 11
        return read(*arguments)

    monkeypatch.setattr(zombies, "read_listings", slowly)
    assert _outcome(simulation.sweep(), pod) == "done"
    assert world.now == began + 11
