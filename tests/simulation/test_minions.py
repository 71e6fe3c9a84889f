import random

from fleetmend.core.config import Config
from lab.simulation.minions.run import MASTER_FAULTS, harm_by_fault, simulate
from lab.simulation.minions.world import Ec2, World


def test_no_live_key_goes_no_connected_minion_is_restarted_and_every_dead_key_goes():
    tally = simulate(range(16), runs=8)
    exercised = [f"fault: {fault}" for fault in (*Ec2.FAULTS, *MASTER_FAULTS, "empty key files", "store", "crash")]
    exercised += ["a moved key", "a reused name", "a reused address", "a missed ping", "kept for a master's sake"]
    exercised += ["woke_after_retry", "answered_elsewhere", "restart-minion (weak): done"]
    exercised += ["delete-key: done", "delete-key (weak): done", "delete-key (weak): refused"]
    exercised += ["delete-key with a denied key", "a wake-up for a termination"]
    exercised += ["a pause", "a cancel in the middle of a pass"]
    exercised += [f"a cancel while {phase}" for phase in ("settling", "unreachable", "pinging", "acting")]
    assert [what for what in exercised if not tally[what]] == []


def test_a_seed_decides_what_happens_to_the_minions():
    assert simulate([5], runs=3) == simulate([5], runs=3)
    assert simulate([5], runs=3) != simulate([9], runs=3)


def test_the_callers_clocks_change_nothing():
    assert simulate([1, 2], runs=5) == simulate([1, 2], runs=5, skews=[0])


def test_a_failing_witness_never_adds_a_deletion_or_a_restart():
    added = {}
    prevented = set()
    for seed in range(12):
        harms = harm_by_fault(seed, runs=3)
        usual = harms.pop(None)
        added |= {(seed, fault): harm - usual for fault, harm in harms.items() if harm - usual}
        prevented |= {(fault[0] == "EC2", kind) for fault, harm in harms.items() for kind, *_ in usual - harm}
    assert added == {}
    # Faults of EC2 and of masters have each prevented both kinds, so there was something to add to.
    assert prevented == {(of_ec2, kind) for of_ec2 in (True, False) for kind in ("delete", "restart")}


def test_no_stored_item_outgrows_its_limit_with_ten_thousand_minions():
    world, chance = World(), random.Random(0)
    for _ in range(10_000):
        minion = world.add(chance.randbytes(60).hex())
        minion.grain = [".".join(map(str, chance.randbytes(4))) for _ in range(20)]
    world.wake(Config(salt=[{"rate": 1e9, "deadline": 0, "batch": 1000, "delete_keys": True}]))
    assert len(world.answered) == 10_000
    assert max(len(item) for space in world.store.spaces.values() for item in space.values()) < 350_000
